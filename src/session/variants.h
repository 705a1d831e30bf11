// The plans of a session for requests that its general plan cannot serve. Each is compiled by the first such request
// and kept for the next like it, until there are too many. Thread-safe.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "session/io/call.h"

namespace keel::session {

class Session;

class Variants {
 public:
  explicit Variants(Session& session) : session_(session) {}

  // Before the first run.
  void keep_at_most(size_t count) { most_ = count; }
  // False if no one plan can serve the call.
  [[nodiscard]] bool run(Call& call, std::vector<runtime::StepTiming>* timings);
  // No run may be in progress.
  void forget_bindings();
  void release_memory();
  // A plan that a run is using lasts until that ends.
  void forget_plans();

 private:
  struct Variant;
  using List = std::vector<std::shared_ptr<const Variant>>;

  // Runs the call if the variant is for it.
  bool serves(const Variant& variant, Call& call, std::vector<runtime::StepTiming>* timings);
  bool run_new(Call& call, bool fixes_all, std::vector<runtime::StepTiming>* timings);
  // Null if it takes more than that to be fixed.
  std::shared_ptr<const Variant> compile(const Call& call, bool fixes_all);
  void copy_input(const Call& call, size_t index, void* to, int64_t bytes);
  std::shared_ptr<const List> known();
  void remember(const std::shared_ptr<const Variant>& variant);

  Session& session_;
  size_t most_ = 8;  // each has working memory, and may need its weights in another form
  std::atomic<bool> compiles_more_ = true;
  std::mutex mutex_;
  std::shared_ptr<const List> newest_first_ = std::make_shared<const List>();
};

}  // namespace keel::session
