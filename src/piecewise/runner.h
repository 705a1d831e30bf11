// Runs a model for which no single plan will do, because its data decides ranks, axes or the sizes of weights. Each
// graph is cut before such nodes, and each piece is compiled when a run first reaches it with values of those ranks.
// Thread-safe.
#pragma once

#include <atomic>
#include <mutex>

#include "piecewise/host.h"
#include "piecewise/kept_memory.h"

namespace keel::piecewise {

class Body;
class Workspace;

class Runner final : public PieceRunner {
 public:
  explicit Runner(Host host);
  ~Runner() override;
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  bool run(runtime::Request& request, std::vector<runtime::StepTiming>* timings,
           const PieceInspector* inspector) override;
  void forget_bindings() override;
  void release_memory() override;
  void forget_pieces() override;

 private:
  std::shared_ptr<Body> main_body();
  std::unique_ptr<Workspace> borrow();

  Host host_;
  std::atomic<int64_t> run_numbers_ = 0;
  KeptMemory kept_memory_;
  std::mutex mutex_;
  std::shared_ptr<Body> body_;  // made by the first run, since most models never need it
  std::atomic<int64_t> model_nodes_ = 0;
  std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace keel::piecewise
