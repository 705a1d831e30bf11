// The inputs that have a default. Defaults are compiled in as constants, so a run that gives some of them is served by
// another session, in whose model those are ordinary inputs. Thread-safe.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "session/io/signature.h"
#include "session/options.h"
#include "source/source.h"

namespace keel::session {

class Session;

class Defaults {
 public:
  // Both must outlive it.
  Defaults(const Source& source, const Options& options)
      : source_(source), options_(options), declared_(source.signature().overridable, "input") {}

  [[nodiscard]] const Declarations& declared() const { return declared_; }

  // The indices, in declared(), of the defaults that the inputs replace.
  [[nodiscard]] std::vector<size_t> replaced_by(std::span<const KeelrtTensor> inputs) const;
  // Null if the inputs replace no default.
  std::shared_ptr<Session> session_for(std::span<const KeelrtTensor> inputs);
  void release_memory();
  // A session that a run is using lasts until that ends.
  void forget_sessions();

 private:
  [[nodiscard]] std::shared_ptr<Session> compile(const std::vector<size_t>& replaced) const;

  const Source& source_;
  const Options& options_;
  Declarations declared_;
  std::mutex mutex_;
  std::vector<std::pair<std::vector<size_t>, std::shared_ptr<Session>>> sessions_;  // the oldest first
};

}  // namespace keel::session
