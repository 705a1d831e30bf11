#include "runtime/engine.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <utility>

#include "runtime/frame.h"

namespace keel::runtime {

// Serves one request at a time.
class Context {
 public:
  Context(const ModelPlan& model, Device& device)
      : plan_(model.plan),
        state_{model, device, device.make_stream(), std::vector<int64_t>(model.symbol_count)},
        frame_(model.plan, in_order(plan_.outputs.size())),
        selections_(model.plan),
        outputs_(state_),
        staged_inputs_(plan_.inputs.size()) {
    std::vector<bool> is_defined(model.symbol_count);
    for (size_t index = 0; index < given_inputs(); ++index) {
      for (const Dim& dim : plan_.inputs[index].type.shape) {
        const SymbolId symbol = dim.is_constant() ? -1 : dim.symbol()->id;
        input_axes_.push_back({dim.is_constant() ? dim.value() : 0, symbol, symbol >= 0 && !is_defined[symbol]});
        if (symbol >= 0) is_defined[symbol] = true;
      }
    }
  }

  bool run(Request& request, int64_t run_number, std::vector<StepTiming>* timings) {
    if (!bind_symbols(request)) return false;
    state_.timings = timings;
    state_.probe = request.probe();
    const StreamScope scope(*state_.stream);
    try {
      const bool ran = execute(request, run_number, false);
      state_.stream->synchronize();
      state_.check_faults();
      if (!ran) request.refute(*state_.refuted);
      return ran;
    } catch (const Error& error) {
      // Nothing may still be writing the caller's memory, nor leave a fault for the next request.
      if (error.code() != ErrorCode::DeviceFailure) state_.stream->synchronize();
      state_.stream->take_fault();
      throw;
    }
  }

  bool enqueue(Request& request, const CallersStream& stream) {
    if (!bind_symbols(request)) return false;
    state_.timings = nullptr;
    state_.probe = nullptr;
    const StreamScope scope(*state_.stream, stream);
    return execute(request, 0, true);
  }

  [[nodiscard]] Stream& stream() const { return *state_.stream; }
  WorkingMemory& working_memory() { return state_.working_memory; }

 private:
  struct InputAxis {
    int64_t size = 0;  // unless it is a symbol
    SymbolId symbol = -1;
    bool defines = false;  // it is the first with that symbol
  };

  static std::vector<int> in_order(size_t count) {
    std::vector<int> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
  }

  [[nodiscard]] size_t given_inputs() const { return plan_.inputs.size() - (state_.model.counts_runs ? 1 : 0); }

  bool bind_symbols(const Request& request) {
    const InputAxis* axis = input_axes_.data();
    for (size_t index = 0; index < given_inputs(); ++index) {
      const std::span<const int64_t> given = request.input_shape(index);
      if (plan_.inputs[index].type.shape.size() != given.size()) return false;
      for (const int64_t size : given) {
        if (axis->defines) state_.symbols[axis->symbol] = size;
        if (size != (axis->symbol >= 0 ? state_.symbols[axis->symbol] : axis->size)) return false;
        ++axis;
      }
    }
    return true;
  }

  [[nodiscard]] int64_t bytes_of(const Port& port) const {
    return plan_.buffers[port.buffer].bytes.evaluate(state_.symbols);
  }

  char* on_device(const Memory& given, size_t index) {
    if (state_.kernels_can_use(given, plan_.inputs[index].type.dtype)) return static_cast<char*>(given.data);
    const int64_t bytes = bytes_of(plan_.inputs[index]);
    char* staged = state_.reserve(staged_inputs_[index], bytes);
    if (bytes > 0)
      given.on_device ? state_.stream->copy(staged, given.data, bytes)
                      : state_.stream->upload(staged, given.data, bytes);
    return staged;
  }

  bool run_frame(Request& request) {
    // A probe expects to see every step.
    OutputSelection* selection = state_.probe == nullptr ? selections_.find(request) : nullptr;
    const auto run_all = [&] { return frame_.run(state_, &outputs_, [] {}, selection); };
    RunTimes* times = request.times();
    if (times == nullptr) return run_all();
    bool ran = false;
    times->device_seconds = state_.stream->time([&] {
      const auto start = std::chrono::steady_clock::now();
      ran = run_all();
      times->submit_seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    });
    return ran;
  }

  bool execute(Request& request, int64_t run_number, bool is_queued) {
    for (size_t index = 0; index < plan_.inputs.size(); ++index) {
      frame_.set_input(index, on_device(index < given_inputs() ? request.input(index) : Memory{&run_number}, index));
    }
    outputs_.begin(request, is_queued);
    const bool ran = run_frame(request);
    if (ran) outputs_.deliver(frame_.addresses());
    if (!state_.host_results.empty()) state_.host_results.clear();
    return ran;
  }

  const Plan& plan_;
  RunState state_;
  Frame frame_;                  // after the state, so that its recordings go before their stream
  OutputSelections selections_;  // likewise
  Outputs outputs_;
  std::vector<Block> staged_inputs_;
  std::vector<InputAxis> input_axes_;
};

namespace {

bool holds_much(Context& context) { return context.working_memory().held_bytes() >= WorkingMemory::kLeastSurplus; }

}  // namespace

Engine::Engine(ModelPlan model, std::shared_ptr<Device> device) : device_(std::move(device)), model_(std::move(model)) {
  give_back(std::make_unique<Context>(model_, *device_));
}

Engine::~Engine() {
  for (const Queued& queued : queued_) queued.context->stream().finish();
  delete first_idle_.load();
}

void Engine::forget_bindings() {
  finish_queued_runs();
  delete first_idle_.exchange(nullptr);
  {
    const std::scoped_lock lock(mutex_);
    idle_.clear();
  }
  give_back(std::make_unique<Context>(model_, *device_));
}

std::unique_ptr<Context> Engine::borrow() {
  if (Context* context = first_idle_.exchange(nullptr)) return std::unique_ptr<Context>(context);
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    std::unique_ptr<Context> context = std::move(idle_.back());
    idle_.pop_back();
    return context;
  }
  if (std::unique_ptr<Context> context = take_finished()) return context;
  return std::make_unique<Context>(model_, *device_);
}

void Engine::give_back(std::unique_ptr<Context> context) {
  std::unique_ptr<Context> displaced(first_idle_.exchange(context.release()));
  if (!displaced) return;
  const std::scoped_lock lock(mutex_);
  if (holds_much(*displaced)) idle_hold_much_ = true;
  idle_.push_back(std::move(displaced));
}

// Contexts that a burst of callers left behind may never be borrowed again, so the others' runs count for them too.
void Engine::end_run(std::unique_ptr<Context> context) {
  context->working_memory().end_run();
  kept_bytes_.store(context->working_memory().held_bytes(), std::memory_order_relaxed);
  if (idle_hold_much_.load(std::memory_order_relaxed)) {
    const std::scoped_lock lock(mutex_);
    for (const auto& idle : idle_) idle->working_memory().end_run();
    idle_hold_much_ = std::ranges::any_of(idle_, [](const auto& idle) { return holds_much(*idle); });
  }
  give_back(std::move(context));
}

void Engine::release_memory() {
  while (std::unique_ptr<Context> finished = take_finished()) give_back(std::move(finished));
  if (std::unique_ptr<Context> first{first_idle_.exchange(nullptr)}) {
    first->working_memory().release();
    give_back(std::move(first));
  }
  const std::scoped_lock lock(mutex_);
  for (const auto& idle : idle_) idle->working_memory().release();
}

bool Engine::run(Request& request, std::vector<StepTiming>* timings) {
  std::unique_ptr<Context> context = borrow();
  try {
    const bool ran = context->run(request, model_.counts_runs ? runs_++ : 0, timings);
    end_run(std::move(context));
    return ran;
  } catch (const Error& error) {
    // After any other failure the context is dropped, and its memory with it.
    const ErrorCode code = error.code();
    if (code == ErrorCode::InvalidArgument || code == ErrorCode::Cancelled || code == ErrorCode::OperatorFailed)
      end_run(std::move(context));
    throw;
  }
}

Engine::Queued& Engine::borrow_for(const CallersStream& stream) {
  if (!stream.is_capturing) {
    const std::scoped_lock lock(mutex_);
    for (Queued& queued : queued_) {
      if (!queued.stream.is_capturing && queued.stream.id == stream.id && !std::exchange(queued.is_in_use, true))
        return queued;
    }
  }
  // A new context has no memory to replace and no recording to replay, neither of which a capture allows.
  std::unique_ptr<Context> context = stream.is_capturing ? std::make_unique<Context>(model_, *device_) : borrow();
  const std::scoped_lock lock(mutex_);
  return queued_.emplace_back(std::move(context), stream);
}

// The context stays with the stream after a failure too, since a part of the run may have been queued.
bool Engine::enqueue(Request& request, const CallersStream& stream) {
  const auto stop_using = [this](Queued* queued) {
    const std::scoped_lock lock(mutex_);
    queued->is_in_use = false;
  };
  const std::unique_ptr<Queued, decltype(stop_using)> queued(&borrow_for(stream), stop_using);
  return queued->context->enqueue(request, stream);
}

void Engine::keep_fault(const Queued& queued, uint64_t stream_id) {
  if (const uint32_t fault = queued.context->stream().take_fault(); fault != 0)
    unreported_faults_.try_emplace(stream_id, fault);
}

std::unique_ptr<Context> Engine::take_finished() {
  const std::scoped_lock lock(mutex_);
  const auto finished = std::ranges::find_if(queued_, [](const Queued& queued) {
    return !queued.is_in_use && !queued.stream.is_capturing && queued.context->stream().has_finished();
  });
  if (finished == queued_.end()) return nullptr;
  keep_fault(*finished, finished->stream.id);
  std::unique_ptr<Context> context = std::move(finished->context);
  queued_.erase(finished);
  return context;
}

void Engine::check_queued_runs(const CallersStream& stream) {
  // A surplus of memory is given back here, and never while queueing, since freeing it waits for the device.
  while (std::unique_ptr<Context> finished = take_finished()) end_run(std::move(finished));
  const std::scoped_lock lock(mutex_);
  for (const Queued& queued : queued_) {
    if (queued.stream.is_capturing || queued.stream.id == stream.id) keep_fault(queued, stream.id);
  }
  if (const auto fault = unreported_faults_.extract(stream.id))
    throw Error(ErrorCode::InvalidArgument, model_.faults.at(fault.mapped() - 1), true);
}

void Engine::finish_queued_runs() {
  {
    const std::scoped_lock lock(mutex_);
    for (const Queued& queued : queued_) {
      if (!queued.is_in_use && !queued.stream.is_capturing) queued.context->stream().finish();
    }
  }
  while (std::unique_ptr<Context> finished = take_finished()) give_back(std::move(finished));
}

void Engine::release_captures() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(queued_, [](const Queued& queued) {
    if (queued.is_in_use || !queued.stream.is_capturing) return false;
    queued.context->stream().finish();
    return true;
  });
}

}  // namespace keel::runtime
