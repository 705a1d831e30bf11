// A plan on a device, ready for requests from any number of threads. Each request borrows a context, which has a
// stream and working memory of its own; contexts are made as they are needed, and kept.
//
// A run that is queued on a caller's stream leaves its context with that stream, whose next run may use it at once.
// Other runs get it only when its work has finished. A captured run keeps its context, since it may be replayed at any
// time.
#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "plan/plan.h"
#include "runtime/binding.h"
#include "runtime/request.h"

namespace keel::runtime {

class Context;

class Engine {
 public:
  Engine(ModelPlan model, std::shared_ptr<Device> device);
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  [[nodiscard]] const Plan& plan() const { return model_.plan; }
  [[nodiscard]] bool counts_runs() const { return model_.counts_runs; }

  // Returns false, having given no output, if the plan is not for inputs of these shapes. With `timings`, each step is
  // also timed.
  [[nodiscard]] bool run(Request& request, std::vector<StepTiming>* timings = nullptr);
  // As run(), but on the caller's stream, and without waiting unless working memory has to grow. The plan must be one
  // segment that does not count runs, and the request's tensors must be on the device.
  [[nodiscard]] bool enqueue(Request& request, const CallersStream& stream);
  // Call it after waiting for the stream. Throws if a run that was queued on it, or a captured run, met a bad index.
  void check_queued_runs(const CallersStream& stream);
  // Waits for the queued runs of every stream. Their faults are kept for check_queued_runs().
  void finish_queued_runs();
  // Drops the contexts of the captured runs.
  void release_captures();
  // Drops the idle contexts with their bindings and memory, so that kernels are chosen anew.
  void forget_bindings();
  // Gives back the working memory of the idle contexts. Runs may be in progress.
  void release_memory();
  // The working memory that the context of the latest run kept.
  [[nodiscard]] int64_t kept_bytes() const { return kept_bytes_.load(std::memory_order_relaxed); }

 private:
  struct Queued {
    std::unique_ptr<Context> context;
    CallersStream stream;
    bool is_in_use = true;  // by a thread that is queueing a run
  };

  std::unique_ptr<Context> borrow();
  Queued& borrow_for(const CallersStream& stream);
  // Null if no stream's context has finished its work.
  std::unique_ptr<Context> take_finished();
  // Needs the mutex.
  void keep_fault(const Queued& queued, uint64_t stream_id);
  void give_back(std::unique_ptr<Context> context);
  void end_run(std::unique_ptr<Context> context);

  std::shared_ptr<Device> device_;
  ModelPlan model_;
  std::atomic<int64_t> runs_ = 0;
  std::atomic<int64_t> kept_bytes_ = 0;
  std::atomic<Context*> first_idle_ = nullptr;  // owned; with one caller at a time, no lock is taken
  std::atomic<bool> idle_hold_much_ = false;    // whether one of `idle_` may have memory to give back
  std::mutex mutex_;
  std::vector<std::unique_ptr<Context>> idle_;
  std::list<Queued> queued_;
  std::map<uint64_t, uint32_t> unreported_faults_;  // the first of each stream, by its id
};

}  // namespace keel::runtime
