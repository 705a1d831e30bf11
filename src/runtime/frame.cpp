#include "runtime/frame.h"

#include <algorithm>
#include <chrono>

#include "base/cancel.h"
#include "base/checked.h"

namespace keel::runtime {
namespace {

constexpr int64_t kLeastUncopiedBytes = 4096;

// The If that nothing follows, if there is one and it gives all the plan's outputs.
const Branch* final_branch(const Plan& plan) {
  const Segment& last = plan.segments.back();
  if (plan.segments.size() < 2 || !last.steps.empty() || !last.guards.empty()) return nullptr;
  const auto* branch = std::get_if<Branch>(&(&last - 1)->ending);
  const auto is_result = [&](const Port& output) { return std::ranges::binary_search(branch->results, output.buffer); };
  return branch != nullptr && std::ranges::all_of(plan.outputs, is_result) ? branch : nullptr;
}

}  // namespace

Frame::Frame(const Plan& plan, std::span<const int> model_outputs)
    : plan_(plan),
      kept_(plan.buffers.size()),
      destinations_(plan.buffers.size()),
      model_output_of_(plan.buffers.size(), -1),
      segments_(plan.segments.size()) {
  for (const Buffer& buffer : plan.buffers) addresses_.push_back(static_cast<char*>(buffer.constant.get()));
  for (size_t index = 0; index < model_outputs.size(); ++index) {
    if (int& output = model_output_of_[plan.outputs[index].buffer]; output < 0) output = model_outputs[index];
  }
  const Branch* last_branch = model_outputs.empty() ? nullptr : final_branch(plan);
  ends_with_branch_ = last_branch != nullptr;
  for (size_t index = 0; index < segments_.size(); ++index) {
    const auto& ending = plan.segments[index].ending;
    SegmentState& memory = segments_[index];
    if (const auto* read = std::get_if<ReadSymbols>(&ending)) memory.numbers.resize(read->symbols.size());
    if (const auto* branch = std::get_if<Branch>(&ending)) {
      std::vector<int> outputs;
      for (size_t i = 0; branch == last_branch && i < branch->results.size(); ++i)
        outputs.push_back(model_output_of_[branch->results[i]]);
      memory.nested.emplace_back(*branch->then_plan, outputs);
      memory.nested.emplace_back(*branch->else_plan, outputs);
    }
    if (const auto* repeat = std::get_if<Repeat>(&ending)) {
      memory.nested.emplace_back(*repeat->body);
      memory.numbers.resize(repeat->control.sizes.size());
      memory.results.resize(repeat->results.size());
      memory.filled.resize(repeat->results.size());
      memory.updates = carried_updates(*repeat);
    }
  }
}

void Frame::place_kept(RunState& state, Binding& binding, Outputs* outputs) {
  for (const SegmentIndex::SizedBuffer& buffer : binding.kept()) {
    const int output = outputs != nullptr ? model_output_of_[buffer.id] : -1;
    char* placed = output >= 0 ? outputs->place(output, buffer.id, binding) : nullptr;
    const auto [block, old] = destinations_[buffer.id];
    const int64_t bytes = binding.bytes_of(buffer);
    if (old != kNoBuffer && plan_.buffers[old].bytes.evaluate(state.symbols) == bytes) placed = addresses_[old];
    addresses_[buffer.id] =
        placed != nullptr ? placed : state.reserve(block != nullptr ? *block : kept_[buffer.id], bytes);
  }
}

bool Frame::run(RunState& state, Outputs* outputs, FunctionRef<void()> define_sizes, OutputSelection* selection) {
  const bool records = state.device.info().records;
  for (size_t index = 0; index < segments_.size(); ++index) {
    check_cancelled();
    const Segment& segment = plan_.segments[index];
    SegmentState& memory = segments_[index];
    std::unique_ptr<BindingCache>& bindings = selection != nullptr ? selection->bindings[index] : memory.bindings;
    if (!bindings) {
      bindings = std::make_unique<BindingCache>(
          plan_, segment, records, selection != nullptr ? selection->is_skipped[index] : std::vector<bool>());
    }
    for (const BodyChoice& choice : segment.body_choices)
      state.symbols[choice.symbol] = choice.prefers_body && choice.prefers_body(state.symbols) ? 1 : 0;
    Binding* binding = bindings->find(state.symbols, state.refuted);
    if (binding == nullptr) return false;
    // Only in the last segment are the outputs' shapes known, and can no assumption fail any more.
    const bool places = outputs != nullptr && index + 1 == segments_.size();
    if (places) {
      define_sizes();
      outputs->resolve(plan_, addresses_);
    }
    place_kept(state, *binding, places ? outputs : nullptr);
    if (state.probe != nullptr) state.probe->visit(plan_, segment, state.symbols, addresses_, *state.stream);
    char* scratch = state.reserve(state.scratch, binding->scratch_bytes());
    if (state.timings != nullptr) {
      binding->profile(*state.stream, addresses_, scratch, records, state.symbols, *state.timings);
    } else if (state.probe == nullptr ||
               !state.probe->run(*binding, addresses_, scratch, state.symbols, *state.stream)) {
      binding->run(*state.stream, addresses_, scratch, records, places ? outputs->final_step() : Binding::kNoStep);
    }
    // A probe expects to see every segment.
    if (ends_with_branch_ && outputs != nullptr && index + 2 == segments_.size() && state.probe == nullptr)
      return take_branch(state, std::get<Branch>(segment.ending), memory, outputs, define_sizes);
    if (!std::visit([&](const auto& ending) { return this->finish(state, ending, memory); }, segment.ending))
      return false;
  }
  return true;
}

bool Frame::run_nested(RunState& state) {
  return run(state, nullptr, [] {});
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
  return take_branch(state, branch, memory, nullptr, [] {});
}

bool Frame::take_branch(RunState& state, const Branch& branch, SegmentState& memory, Outputs* outputs,
                        FunctionRef<void()> define_sizes) {
  const bool taken = branch.condition.evaluate(state.symbols) != 0;
  const auto define_own_sizes = [&] {
    for (const SymbolChoice& size : branch.sizes)
      state.symbols[size.symbol] = (taken ? size.first : size.second).evaluate(state.symbols);
    define_sizes();
  };
  Frame& chosen = memory.nested[taken ? 0 : 1];
  for (size_t i = 0; i < branch.inputs.size(); ++i) chosen.set_input(i, addresses_[branch.inputs[i]]);
  if (!chosen.run(state, outputs, define_own_sizes)) return false;
  for (size_t i = 0; i < branch.results.size(); ++i) addresses_[branch.results[i]] = chosen.output(i);
  if (outputs == nullptr) define_own_sizes();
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
    direct_iteration(state, repeat, memory, trips);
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
  inputs.reserve(call.inputs.size());
  StepTiming timing{.on_host = true};
  const auto start = std::chrono::steady_clock::now();
  for (const auto& [buffer, type] : call.inputs) {
    std::vector<int64_t> shape = evaluate(type.shape, state.symbols);
    const int64_t bytes = checked_product(shape) * size_of(type.dtype);
    timing.bytes += static_cast<double>(bytes);
    if (state.is_host && bytes > 0) {
      inputs.emplace_back(type.dtype, std::move(shape), SharedBytes{{addresses_[buffer], static_cast<size_t>(bytes)}});
      continue;
    }
    const Tensor& input = inputs.emplace_back(type.dtype, std::move(shape));
    if (bytes > 0) state.stream->download(input.data(), addresses_[buffer], bytes);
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
  bool keeps_results = false;
  for (size_t i = 0; i < results.size(); ++i) {
    const int64_t bytes = plan_.buffers[call.results[i]].bytes.evaluate(state.symbols);
    ensure(bytes == std::ssize(results[i].bytes()), "a host step's result has the wrong size");
    // One without an owner lies in an input, whose memory may be used again.
    const bool stays = bytes >= kLeastUncopiedBytes && results[i].storage().owner &&
                       state.kernels_can_use({results[i].data()}, results[i].dtype());
    addresses_[call.results[i]] = stays ? results[i].data() : state.reserve(memory.results[i][0], bytes);
    if (!stays && bytes > 0) state.stream->upload(addresses_[call.results[i]], results[i].data(), bytes);
    keeps_results = keeps_results || stays;
    timing.bytes += static_cast<double>(bytes);
  }
  if (keeps_results) state.host_results[&call] = std::move(results);
  if (state.timings == nullptr) return true;
  timing.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  timing.kernel = "host " + call.function->name;
  timing.origins = call.origins;
  state.timings->push_back(std::move(timing));
  return true;
}

void Frame::direct_iteration(const RunState& state, const Repeat& repeat, SegmentState& memory, int64_t iteration) {
  // The first values are not the loop's own, and profiles and probes repeat steps.
  const bool may_overwrite = iteration > 0 && state.timings == nullptr && state.probe == nullptr;
  for (size_t i = 0; i < memory.updates.size(); ++i) {
    const CarriedUpdate& update = memory.updates[i];
    if (!update.is_computed) continue;
    std::array<Block, 2>& blocks = memory.results[i];
    memory.nested[0].destinations_[repeat.body->outputs[i].buffer] = {
        &blocks.at(blocks[0].data() == addresses_[repeat.results[i]] ? 1 : 0),
        may_overwrite && update.is_tied ? repeat.body->inputs[i + 1].buffer : kNoBuffer};
  }
}

void Frame::keep_iteration(RunState& state, const Repeat& repeat, SegmentState& memory, int64_t iteration) {
  Frame& body = memory.nested[0];
  const LoopControl& control = repeat.control;
  for (int i = 0; i < std::ssize(repeat.results); ++i) {
    const bool carried = i < control.carried;
    if (carried && memory.updates[i].is_computed) {
      addresses_[repeat.results[i]] = body.output(i);
      continue;
    }
    const int64_t bytes = repeat.body->buffers[repeat.body->outputs[i].buffer].bytes.evaluate(state.symbols);
    const int64_t start = carried || iteration == 0 ? 0 : memory.filled[i];
    memory.filled[i] = checked_add(start, bytes);
    char* result = state.extend(memory.results[i].at(carried ? iteration % 2 : 0), start, memory.filled[i]);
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
