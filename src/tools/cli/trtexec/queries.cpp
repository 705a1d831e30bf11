#include "tools/cli/trtexec/queries.h"

#include <atomic>
#include <deque>
#include <exception>
#include <thread>

#include "os/threads.h"
#include "tools/cli/commands.h"

namespace keelrt::tools::cli::trtexec {
namespace {

// A CUDA graph is built on a shape's second run at each set of addresses, so times settle only after that.
constexpr int kSettlingRuns = 3;

void pause(double milliseconds) {
  if (milliseconds > 0) keel::os::sleep_seconds(milliseconds / 1e3);
}

struct StreamState {
  std::atomic_flag is_computing;
  std::atomic<int64_t> timed = 0;
};

// Holds a stream's turn to compute. Waking from a mutex would take longer than a small model does.
class Turn {
 public:
  explicit Turn(StreamState& stream) : stream_(stream) {
    while (stream.is_computing.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
  }
  ~Turn() { stream_.is_computing.clear(std::memory_order_release); }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

 private:
  StreamState& stream_;
};

Tensor pinned_copy(const Engine& engine, const TensorView& tensor) {
  KeelrtTensor raw = tensor.raw();
  detail::check(keelrt_tensor_allocate_pinned(engine.raw(), &raw));
  Tensor pinned(raw);
  engine.copy(tensor, pinned);
  return pinned;
}

class Lane {
 public:
  Lane(const Engine& engine, std::span<const TensorView> inputs, bool transfers) : engine_(engine) {
    for (const TensorView& input : inputs) {
      device_inputs_.push_back(engine.copy(input, Location::Device));
      if (transfers) host_inputs_.push_back(pinned_copy(engine, input));
    }
    input_views_.assign(device_inputs_.begin(), device_inputs_.end());
    device_outputs_ = engine.run(input_views_, {}, Location::Device);
    output_views_.assign(device_outputs_.begin(), device_outputs_.end());
    for (const Tensor& output : device_outputs_) {
      if (transfers) host_outputs_.push_back(pinned_copy(engine, output));
    }
    for (int run = 0; run < kSettlingRuns && engine.info().device != std::string_view("cpu"); ++run)
      engine.run_into(input_views_, output_views_);
  }

  Query query(StreamState& stream, const Stopwatch& clock) {
    Query query;
    query.upload = copy(clock, host_inputs_, device_inputs_, host_inputs_.size());
    KeelrtRunTimes times{};
    KeelrtRunOptions options{};
    options.struct_size = sizeof(options);
    options.times = &times;
    {
      const Turn turn(stream);
      const double start = clock.milliseconds();
      detail::check(keelrt_run_with(engine_.raw(), detail::raw(input_views_.data()), input_views_.size(),
                                    detail::raw(output_views_.data()), output_views_.size(), &options));
      query.enqueue = {start, start + (times.submit_seconds * 1e3)};
      query.compute = {start, start + (times.device_seconds * 1e3)};
    }
    query.download = copy(clock, device_outputs_, host_outputs_, host_outputs_.size());
    return query;
  }

  [[nodiscard]] std::vector<Tensor> outputs() const {
    std::vector<Tensor> copies;
    for (const TensorView& output : output_views_) copies.push_back(engine_.copy(output, Location::Host));
    return copies;
  }

  std::vector<Query> timed;
  size_t warm_up_queries = 0;
  std::exception_ptr failure;

 private:
  [[nodiscard]] Interval copy(const Stopwatch& clock, const std::vector<Tensor>& from, const std::vector<Tensor>& to,
                              size_t count) const {
    const double start = clock.milliseconds();
    for (size_t index = 0; index < count; ++index) engine_.copy(from[index], to[index]);
    return {start, count == 0 ? start : clock.milliseconds()};
  }

  const Engine& engine_;
  std::vector<Tensor> host_inputs_, device_inputs_, device_outputs_, host_outputs_;
  std::vector<TensorView> input_views_, output_views_;
};

void drive(Lane& lane, StreamState& stream, const Timing& timing, const Stopwatch& clock,
           std::atomic<bool>& has_failed) {
  const int64_t least = std::max<int64_t>(timing.iterations, 1);
  try {
    while (!has_failed) {
      const double now = clock.milliseconds();
      const bool is_timed = now >= timing.warm_up_ms && timing.seconds >= 0;
      if (is_timed && stream.timed++ >= least && now >= timing.warm_up_ms + (timing.seconds * 1e3)) return;
      const Query query = lane.query(stream, clock);
      if (is_timed) {
        lane.timed.push_back(query);
      } else {
        ++lane.warm_up_queries;
      }
      pause(timing.idle_ms);
    }
  } catch (...) {
    lane.failure = std::current_exception();
    has_failed = true;
  }
}

}  // namespace

Trace run_queries(const Engine& engine, std::span<const TensorView> inputs, const Timing& timing) {
  const size_t lanes_per_stream = timing.transfers && timing.overlaps && timing.idle_ms == 0 ? 2 : 1;
  std::deque<StreamState> streams(timing.streams);
  std::deque<Lane> lanes;
  for (size_t lane = 0; lane < streams.size() * lanes_per_stream; ++lane)
    lanes.emplace_back(engine, inputs, timing.transfers);
  pause(timing.sleep_ms);
  std::atomic<bool> has_failed = false;
  const Stopwatch clock;
  {
    std::vector<std::jthread> threads;
    for (size_t index = 0; index < lanes.size(); ++index)
      threads.emplace_back(
          [&, index] { drive(lanes[index], streams[index / lanes_per_stream], timing, clock, has_failed); });
  }
  Trace trace;
  for (const Lane& lane : lanes) {
    if (lane.failure) std::rethrow_exception(lane.failure);
    trace.warm_up_queries += lane.warm_up_queries;
    trace.queries.insert(trace.queries.end(), lane.timed.begin(), lane.timed.end());
  }
  std::ranges::sort(trace.queries, {}, [](const Query& query) { return query.compute.start; });
  trace.outputs = lanes.front().outputs();
  return trace;
}

}  // namespace keelrt::tools::cli::trtexec
