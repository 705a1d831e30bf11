// One loaded version of a model: its queue, its instances and its statistics. Thread-safe.
#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "tools/server/models/lane.h"
#include "tools/server/models/queue.h"

namespace keelrt::server {

// The instances on one device, which share the weights.
struct Placement {
  Engine engine;
  int instances = 1;
};

// Told of a fault after which the GPU is of no more use to this process.
using FatalHandler = std::function<void(const std::string& cause)>;

class Model {
 public:
  // Returns once every lane has warmed up.
  Model(ModelSpec spec, std::vector<Placement> placements, FatalHandler on_fatal);
  ~Model();

  [[nodiscard]] const ModelSpec& spec() const { return spec_; }
  [[nodiscard]] Statistics statistics() const;

  // Queues the job, or fails with why it is refused. False if the model has been retired.
  bool submit(const std::shared_ptr<Job>& job, const Regions& regions);
  // Takes no more requests, and stops waiting for batches to fill.
  void close() { queue_.close(); }
  // Closes it, serves the requests that it has, and frees the engines. One thread at a time calls it.
  void retire();

 private:
  void warm_up(Lane& lane) const;
  void work(Lane& lane);
  RunTimes run(Lane& lane, std::span<const std::shared_ptr<Job>> jobs);
  void serve(Lane& lane, std::span<const std::shared_ptr<Job>> jobs);
  void succeed(std::span<const std::shared_ptr<Job>> jobs, const RunTimes& times);
  // For a job that is no longer awaited, or whose run took too long.
  void drop(Job& job);
  void count_failure(const Job& job, Failing failing);
  void fail(Job& job, Failing failing, const Refusal& refusal);

  ModelSpec spec_;
  FatalHandler on_fatal_;
  mutable std::mutex statistics_mutex_;
  Statistics statistics_;
  std::vector<Placement> placements_;
  std::deque<std::mutex> turns_;  // one for each instance
  std::deque<Lane> lanes_;
  Queue queue_;
  std::vector<std::jthread> workers_;
};

}  // namespace keelrt::server
