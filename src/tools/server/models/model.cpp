#include "tools/server/models/model.h"

#include <future>

#include "tools/server/log.h"

namespace keelrt::server {
namespace {

// Whether the exception that is being handled has left the lane's GPU unusable. Not every failure of one does.
bool is_fatal_for(const Lane& lane) {
  try {
    throw;
  } catch (const Error& error) {
    return error.status() == KEELRT_DEVICE_FAILURE && !lane.device_answers();
  } catch (const std::exception&) {
    return false;
  }
}

// Whether the exception that is being handled ended a run that no one awaited.
bool was_cancelled() {
  try {
    throw;
  } catch (const Error& error) {
    return error.status() == KEELRT_CANCELLED;
  } catch (const std::exception&) {
    return false;
  }
}

// Clients choose the sizes of batches, so those past the usual ones get only so many lines of statistics.
constexpr size_t kMostBatchSizes = 256;

}  // namespace

Model::Model(ModelSpec spec, std::vector<Placement> placements, FatalHandler on_fatal)
    : spec_(std::move(spec)),
      on_fatal_(std::move(on_fatal)),
      placements_(std::move(placements)),
      queue_(spec_.batching, [this](Job& job) {
        const std::chrono::duration<double, std::milli> allowed = job.deadline - job.arrived;
        fail(job, Failing::Rejected,
             {Fault::Expired, formatted("the request timed out after {:g} ms in the queue of the model \"{}\"",
                                        allowed.count(), spec_.name)});
      }) {
  for (const Placement& placement : placements_) {
    for (int instance = 0; instance < placement.instances; ++instance) {
      std::mutex& turn = turns_.emplace_back();
      for (int lane = 0; lane < (is_on_gpu(placement.engine) ? 2 : 1); ++lane)
        lanes_.emplace_back(spec_, placement.engine, turn);
    }
  }
  // The lanes warm up at the same time, so that the engines make a context for each instance.
  std::vector<std::future<void>> warmed;
  for (Lane& lane : lanes_) warmed.push_back(std::async(std::launch::async, [&] { warm_up(lane); }));
  for (std::future<void>& each : warmed) each.get();
  for (Lane& lane : lanes_) lane.keep_present_buffers();
  spec_.warm_ups.clear();
  try {
    for (Lane& lane : lanes_) workers_.emplace_back([this, &lane] { work(lane); });
  } catch (const std::system_error&) {
    retire();
    throw;
  }
}

Model::~Model() { retire(); }

void Model::retire() {
  close();
  workers_.clear();
  lanes_.clear();
  placements_.clear();
}

void Model::warm_up(Lane& lane) const {
  for (const WarmUp& sample : spec_.warm_ups) {
    try {
      const auto job = std::make_shared<Job>();
      job->request.inputs = sample.inputs;
      admit(*job, spec_, Regions());
      for (uint32_t run = 0; run < sample.count; ++run) lane.run({&job, 1});
      if (job->failure) throw Refusal(*job->failure);
    } catch (const std::exception& error) {
      const bool is_fatal = is_fatal_for(lane);
      if (is_fatal) on_fatal_(error.what());
      if (!sample.may_fail || is_fatal) reject("the warm-up \"{}\" failed: {}", sample.name, error.what());
      advise(spec_.name + ": it does not run on zeros", "give it a model_warmup if first requests are slow");
      return;
    }
  }
}

bool Model::submit(const std::shared_ptr<Job>& job, const Regions& regions) {
  try {
    admit(*job, spec_, regions);
    return queue_.push(job);
  } catch (const Refusal& refusal) {
    count_failure(*job, refusal.fault() == Fault::Unavailable ? Failing::Rejected : Failing::Other);
    throw;
  }
}

void Model::work(Lane& lane) {
  while (true) {
    Batch batch = queue_.take();
    if (batch.jobs.empty()) return;
    Jobs wanted;
    for (std::shared_ptr<Job>& job : batch.jobs) {
      if (job->is_awaited()) {
        wanted.push_back(std::move(job));
      } else {
        drop(*job);
      }
    }
    if (wanted.empty()) continue;
    const bool is_one_run = wanted.size() == 1 || lane.may_merge(wanted);
    {
      const std::scoped_lock lock(statistics_mutex_);
      statistics_.closings[static_cast<size_t>(is_one_run ? batch.closing : Closing::Unbatched)] +=
          is_one_run ? 1 : wanted.size();
    }
    const size_t step = is_one_run ? wanted.size() : 1;
    for (size_t first = 0; first < wanted.size(); first += step) {
      serve(lane, std::span(wanted).subspan(first, step));
      lane.release_surplus();
    }
  }
}

RunTimes Model::run(Lane& lane, std::span<const std::shared_ptr<Job>> jobs) {
  try {
    return lane.run(jobs, spec_.run_seconds);
  } catch (const Error& error) {
    if (error.status() != KEELRT_OUT_OF_MEMORY) throw;
  }
  // The buffers count against the GPU memory limit, and those of earlier batches must not fail one that fits alone.
  for (Lane& each : lanes_) each.release_if_idle();
  return lane.run(jobs, spec_.run_seconds);
}

void Model::serve(Lane& lane, std::span<const std::shared_ptr<Job>> jobs) {
  std::optional<Refusal> refusal;
  bool is_fatal = false;
  RunTimes times;
  try {
    times = run(lane, jobs);
  } catch (const std::exception&) {
    // A batch that is past the server's limit may have parts that are within it.
    if (was_cancelled() && (jobs.size() == 1 || std::ranges::none_of(jobs, &Job::is_awaited))) {
      for (const auto& job : jobs) drop(*job);
      return;
    }
    refusal = current_refusal();
    is_fatal = is_fatal_for(lane);
  }
  if (is_fatal) on_fatal_(refusal->what());
  if (!refusal) {
    succeed(jobs, times);
  } else if (is_fatal || jobs.size() == 1) {
    for (const auto& job : jobs) fail(*job, Failing::Backend, *refusal);
  } else {
    // The cause is a value that only the model can object to, such as an index out of range. Halving the batch finds
    // its request.
    serve(lane, jobs.first(jobs.size() / 2));
    serve(lane, jobs.subspan(jobs.size() / 2));
  }
}

void Model::succeed(std::span<const std::shared_ptr<Job>> jobs, const RunTimes& times) {
  const Clock::time_point now = Clock::now();
  const auto since_1970 = std::chrono::system_clock::now().time_since_epoch();
  {
    const std::scoped_lock lock(statistics_mutex_);
    int64_t rows = 0;
    for (const auto& job : jobs) {
      rows += job->rows;
      if (job->failure) continue;
      statistics_.rows += job->rows;
      statistics_.success.add(now - job->arrived);
      // The wait for the instance's other lane counts as time in the queue.
      statistics_.queue.add(now - job->arrived - times.input - times.infer - times.output);
      statistics_.compute.add(times);
    }
    ++statistics_.runs;
    auto& sizes = statistics_.by_batch_size;
    if (rows <= spec_.batching.most_rows || sizes.size() < kMostBatchSizes || sizes.contains(rows))
      sizes[rows].add(times);
    statistics_.last_inference_ms = std::chrono::duration_cast<std::chrono::milliseconds>(since_1970).count();
  }
  for (const auto& job : jobs) {
    if (job->failure) count_failure(*job, Failing::Backend);
    job->request.version = spec_.version;
    job->finish();
  }
}

void Model::drop(Job& job) {
  if (job.is_abandoned()) return fail(job, Failing::Cancelled, {Fault::Cancelled, "the client cancelled the request"});
  const bool is_own_limit = Clock::now() >= job.answer_by;
  fail(job, Failing::Rejected,
       {Fault::Expired, is_own_limit
                            ? formatted("the request timed out after {:g} ms, before the model \"{}\" had answered",
                                        static_cast<double>(job.request.timeout_microseconds) / 1e3, spec_.name)
                            : formatted("the run timed out after {:g} s, which is the server's --run-timeout-secs",
                                        spec_.run_seconds)});
}

void Model::count_failure(const Job& job, Failing failing) {
  const std::scoped_lock lock(statistics_mutex_);
  statistics_.failure.add(Clock::now() - job.arrived);
  ++statistics_.failings[static_cast<size_t>(failing)];
}

void Model::fail(Job& job, Failing failing, const Refusal& refusal) {
  count_failure(job, failing);
  job.failure = refusal;
  job.finish();
}

Statistics Model::statistics() const {
  const size_t waiting = queue_.size();
  const std::scoped_lock lock(statistics_mutex_);
  Statistics now = statistics_;
  now.waiting = waiting;
  return now;
}

}  // namespace keelrt::server
