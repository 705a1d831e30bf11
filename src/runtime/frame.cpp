#include "runtime/frame.h"

#include <algorithm>
#include <chrono>

#include "base/cancel.h"
#include "base/checked.h"

namespace keel::runtime {
namespace {

// Bounds the memory that a stream of ever new sizes can take.
constexpr size_t kMostBindings = 128;

}  // namespace

void RunState::check_faults() const {
  if (const uint32_t fault = stream->take_fault(); fault != 0)
    throw Error(ErrorCode::InvalidArgument, model.faults.at(fault - 1), true);
}

Frame::Frame(const Plan& plan) : plan_(plan), kept_(plan.buffers.size()), segments_(plan.segments.size()) {
  for (const Buffer& buffer : plan.buffers) addresses_.push_back(static_cast<char*>(buffer.constant.get()));
  for (size_t index = 0; index < segments_.size(); ++index) {
    const auto& ending = plan.segments[index].ending;
    SegmentState& memory = segments_[index];
    if (const auto* read = std::get_if<ReadSymbols>(&ending)) memory.numbers.resize(read->symbols.size());
    if (const auto* branch = std::get_if<Branch>(&ending)) {
      memory.nested.emplace_back(*branch->then_plan);
      memory.nested.emplace_back(*branch->else_plan);
    }
    if (const auto* repeat = std::get_if<Repeat>(&ending)) {
      memory.nested.emplace_back(*repeat->body);
      memory.numbers.resize(repeat->control.sizes.size());
      memory.results.resize(repeat->results.size());
    }
  }
}

Binding& Frame::bound(RunState& state, size_t segment) {
  auto& bindings = segments_[segment].bindings;
  auto found = std::ranges::find_if(bindings, [&](const auto& binding) { return binding->is_for(state.symbols); });
  if (found == bindings.end()) {
    if (bindings.size() == kMostBindings) {
      state.stream->synchronize();
      bindings.pop_back();
    }
    bindings.push_back(std::make_unique<Binding>(plan_, plan_.segments[segment], state.symbols));
    found = bindings.end() - 1;
  }
  std::rotate(bindings.begin(), found, found + 1);
  return *bindings.front();
}

bool Frame::run(RunState& state, OutputPlacer place_output) {
  const bool records = state.device.info().records;
  for (size_t index = 0; index < segments_.size(); ++index) {
    check_cancelled();
    Binding& binding = bound(state, index);
    state.refuted = binding.refuted();
    if (state.refuted != nullptr) return false;
    for (const auto& [id, bytes] : binding.kept()) {
      char* placed = plan_.buffers[id].output >= 0 ? place_output(plan_.buffers[id].output) : nullptr;
      addresses_[id] = placed != nullptr ? placed : state.reserve(kept_[id], bytes);
    }
    if (state.probe != nullptr)
      state.probe->visit(plan_, plan_.segments[index], state.symbols, addresses_, *state.stream);
    char* scratch = state.reserve(state.scratch, binding.scratch_bytes());
    if (state.timings != nullptr) {
      binding.profile(*state.stream, addresses_, scratch, records, state.symbols, *state.timings);
    } else if (state.probe == nullptr ||
               !state.probe->run(binding, addresses_, scratch, state.symbols, *state.stream)) {
      binding.run(*state.stream, addresses_, scratch, records);
    }
    if (!std::visit([&](const auto& ending) { return this->finish(state, ending, segments_[index]); },
                    plan_.segments[index].ending))
      return false;
  }
  return true;
}

bool Frame::run_nested(RunState& state) {
  return run(state, [](int) { return nullptr; });
}

bool Frame::finish(RunState& /*state*/, std::monostate /*ending*/, SegmentState& /*memory*/) { return true; }

bool Frame::finish(RunState& state, const ReadSymbols& read, SegmentState& memory) {
  state.stream->download(memory.numbers.data(), addresses_[read.buffer],
                         std::ssize(memory.numbers) * size_of(DType::I64));
  state.check_faults();
  for (size_t i = 0; i < read.symbols.size(); ++i)
    state.symbols[read.symbols[i]] = std::clamp(memory.numbers[i], -kDimLimit, kDimLimit);
  return true;
}

bool Frame::finish(RunState& state, const Branch& branch, SegmentState& memory) {
  const bool taken = branch.condition.evaluate(state.symbols) != 0;
  Frame& chosen = memory.nested[taken ? 0 : 1];
  for (size_t i = 0; i < branch.inputs.size(); ++i) chosen.set_input(i, addresses_[branch.inputs[i]]);
  if (!chosen.run_nested(state)) return false;
  for (size_t i = 0; i < branch.results.size(); ++i) addresses_[branch.results[i]] = chosen.output(i);
  for (const SymbolChoice& size : branch.sizes)
    state.symbols[size.symbol] = (taken ? size.first : size.second).evaluate(state.symbols);
  return true;
}

bool Frame::finish(RunState& state, const Repeat& repeat, SegmentState& memory) {
  const LoopControl& control = repeat.control;
  Frame& body = memory.nested[0];
  for (size_t i = 0; i < repeat.inputs.size(); ++i) body.set_input(i + 1, addresses_[repeat.inputs[i]]);
  for (int i = 0; i < std::ssize(repeat.results); ++i) {
    addresses_[repeat.results[i]] =
        i < control.carried ? addresses_[repeat.inputs[i]] : state.reserve(memory.results[i][0], 0);
  }
  control.start(state.symbols);

  const int64_t most_trips = control.most_trips.evaluate(state.symbols);
  int64_t trips = 0;
  for (bool going = control.enters.evaluate(state.symbols) != 0; going && trips < most_trips; ++trips) {
    if (repeat.counts) {
      body.set_input(0, state.reserve(memory.iteration, sizeof(trips)));
      state.stream->upload(memory.iteration.data(), &trips, sizeof(trips));
    }
    if (!body.run_nested(state)) return false;
    going = control.continues.evaluate(state.symbols) != 0;
    control.settle_stacked_sizes(trips, state.symbols);
    keep_iteration(state, repeat, memory, trips);
  }
  state.symbols[control.trips] = trips;
  return true;
}

bool Frame::finish(RunState& state, const HostCall& call, SegmentState& memory) {
  std::vector<Tensor> inputs;
  StepTiming timing{.kernel = "host " + call.function->name, .origins = call.origins, .on_host = true};
  const auto start = std::chrono::steady_clock::now();
  for (const auto& [buffer, type] : call.inputs) {
    const Tensor& input = inputs.emplace_back(type.dtype, evaluate(type.shape, state.symbols));
    if (input.size() > 0) state.stream->download(input.data(), addresses_[buffer], std::ssize(input.bytes()));
    timing.bytes += static_cast<double>(input.bytes().size());
  }
  state.check_faults();
  memory.numbers.resize(call.symbols.size());
  std::vector<Tensor> results;
  try {
    results = call.function->run(inputs, memory.numbers);
  } catch (const Error& error) {
    throw error.at_node(nodes_text(call.origins));
  }
  for (size_t i = 0; i < call.symbols.size(); ++i) state.symbols[call.symbols[i]] = memory.numbers[i];
  memory.results.resize(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const int64_t bytes = plan_.buffers[call.results[i]].bytes.evaluate(state.symbols);
    ensure(bytes == std::ssize(results[i].bytes()), "a host step's result has the wrong size");
    addresses_[call.results[i]] = state.reserve(memory.results[i][0], bytes);
    if (bytes > 0) state.stream->upload(addresses_[call.results[i]], results[i].data(), bytes);
    timing.bytes += static_cast<double>(bytes);
  }
  timing.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  if (state.timings != nullptr) state.timings->push_back(std::move(timing));
  return true;
}

void Frame::keep_iteration(RunState& state, const Repeat& repeat, SegmentState& memory, int64_t iteration) {
  Frame& body = memory.nested[0];
  const LoopControl& control = repeat.control;
  for (int i = 0; i < std::ssize(repeat.results); ++i) {
    const int64_t bytes = repeat.body->buffers[repeat.body->outputs[i].buffer].bytes.evaluate(state.symbols);
    const bool carried = i < control.carried;
    const int64_t start = carried ? 0 : checked_mul(iteration, bytes);
    char* result = state.extend(memory.results[i].at(carried ? iteration % 2 : 0), start, start + bytes);
    if (bytes > 0) state.stream->copy(result + start, body.output(i), bytes);
    addresses_[repeat.results[i]] = result;
  }
  // Only now, since an output of the body may be one of its inputs, and a new size may be computed from another's old
  // one.
  for (int i = 0; i < control.carried; ++i) body.set_input(i + 1, addresses_[repeat.results[i]]);
  for (size_t i = 0; i < control.sizes.size(); ++i) memory.numbers[i] = control.sizes[i].second.evaluate(state.symbols);
  for (size_t i = 0; i < control.sizes.size(); ++i) state.symbols[control.sizes[i].symbol] = memory.numbers[i];
}

}  // namespace keel::runtime
