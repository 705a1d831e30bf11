#include "runtime/outputs.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "base/cancel.h"

namespace keel::runtime {
namespace {

template <class Items, class Key>
void keep_sorted(Items& items, Key key) {
  if (!std::ranges::is_sorted(items, {}, key)) std::ranges::sort(items, {}, key);
}

}  // namespace

Outputs::Outputs(RunState& state) : state_(state) {
  const Plan& plan = state.model.plan;
  for (const Port& port : plan.outputs) {
    Output& output = outputs_.emplace_back();
    for (const Dim& dim : port.type.shape) output.shape.push_back(dims_.add(dim));
    output.bytes = dims_.add(plan.buffers[port.buffer].bytes);
  }
  values_.resize(dims_.size());
}

void Outputs::begin(Request& request, bool is_queued) {
  request_ = &request;
  is_queued_ = is_queued;
  final_step_ = Binding::kNoStep;
}

void Outputs::resolve(const Plan& plan, std::span<char* const> addresses) {
  for (int dim = 0; dim < dims_.size(); ++dim) values_[dim] = dims_[dim].evaluate(state_.symbols);
  bool may_overlap = false;
  for (size_t index = 0; index < outputs_.size(); ++index) {
    Output& output = outputs_[index];
    output.is_state = false;
    output.is_wanted = request_->wants_output(index);
    if (!output.is_wanted) continue;
    shape_.clear();
    for (const int dim : output.shape) shape_.push_back(values_[dim]);
    output.to = request_->output(index, state_.model.plan.outputs[index].type.dtype, shape_);
    may_overlap = may_overlap || !output.to.is_new;
  }
  has_state_ = false;
  if (may_overlap) find_state();
  if (!has_state_) return;

  prelude_ = {.may_have_fault = !state_.model.faults.empty() && state_.model.plan.segments.size() > 1,
              .may_have_read = &plan != &state_.model.plan,
              .is_queued = is_queued_};
  addresses_ = addresses;
  if (std::exchange(plan_, &plan) != &plan) {
    externals_.clear();
    for (BufferId id = 0; id < std::ssize(plan.buffers); ++id) {
      if (plan.buffers[id].kind == Buffer::Kind::External) externals_.push_back(id);
    }
  }
  keep_sorted(externals_, [&](BufferId id) { return addresses[id]; });
}

void Outputs::find_state() {
  const size_t first_input = outputs_.size();
  const size_t count = first_input + request_->callers_input_count();
  if (order_.size() != count) {
    extents_.resize(count);
    order_.resize(count);
    std::iota(order_.begin(), order_.end(), 0);
  }
  for (size_t index = 0; index < count; ++index) {
    std::span<const char> memory;
    if (index >= first_input) {
      memory = request_->callers_input(index - first_input);
    } else if (const Output& output = outputs_[index]; output.is_wanted) {
      memory = {static_cast<const char*>(output.to.data), static_cast<size_t>(values_[output.bytes])};
    }
    const auto start = reinterpret_cast<uintptr_t>(memory.data());
    extents_[index] = {start, start + memory.size()};
  }
  keep_sorted(order_, [&](size_t index) { return std::pair(extents_[index].start, index); });

  const auto refuse_partial = [&](size_t output) {
    fail(ErrorCode::InvalidArgument,
         "the buffer of the output \"{}\" overlaps an input in part; to update an input, it must start where that does",
         request_->output_name(output));
  };
  uintptr_t inputs_end = 0;
  std::optional<size_t> latest;  // output
  for (const size_t index : order_) {
    const auto [start, end] = extents_[index];
    if (start == end) continue;
    const bool is_in_output = latest && start < extents_[*latest].end;
    if (index < first_input) {
      if (is_in_output) {
        fail(ErrorCode::InvalidArgument, "the output \"{}\" is given the same buffer as another",
             request_->output_name(index));
      }
      if (start < inputs_end) refuse_partial(index);
      latest = index;
      continue;
    }
    inputs_end = std::max(inputs_end, end);
    if (!is_in_output) continue;
    if (start != extents_[*latest].start) refuse_partial(*latest);
    Output& output = outputs_[*latest];
    output.is_whole = (!output.is_state || output.is_whole) && end == extents_[*latest].end;
    has_state_ = output.is_state = true;
  }
}

char* Outputs::place(int index, BufferId buffer, Binding& binding) {
  const Output& output = outputs_[index];
  if (!output.is_wanted || !state_.kernels_can_use(output.to, state_.model.plan.outputs[index].type.dtype))
    return nullptr;
  char* const address = static_cast<char*>(output.to.data);
  if (!output.is_state) return address;
  // Profiles and probes repeat steps.
  if (state_.timings != nullptr || state_.probe != nullptr || !request_->has_callers_inputs()) return nullptr;

  const InPlaceRules& rules = binding.in_place_rules();
  const auto inputs = std::ranges::equal_range(externals_, address, {}, [&](BufferId id) { return addresses_[id]; });
  Overwrite worst = inputs.empty() ? rules.judge(buffer, kNoBuffer, false, prelude_) : Overwrite::Repeatable;
  for (const BufferId input : inputs) worst = std::max(worst, rules.judge(buffer, input, output.is_whole, prelude_));
  if (worst == Overwrite::Final) final_step_ = std::min(final_step_, rules.first_step(buffer));
  return worst == Overwrite::Unsafe ? nullptr : address;
}

bool Outputs::lies_in_input(const char* address) const {
  const auto place = reinterpret_cast<uintptr_t>(address);
  return std::ranges::any_of(std::span(extents_).subspan(outputs_.size()),
                             [&](const Extent& input) { return input.start <= place && place < input.end; });
}

void Outputs::copy(const Output& output) {
  const int64_t bytes = values_[output.bytes];
  output.to.on_device ? state_.stream->copy(output.to.data, output.from, bytes)
                      : state_.stream->download(output.to.data, output.from, bytes);
}

void Outputs::deliver(std::span<char* const> addresses) {
  const Plan& plan = state_.model.plan;
  bool copies_state = false;
  for (size_t index = 0; index < outputs_.size(); ++index) {
    Output& output = outputs_[index];
    output.from = addresses[plan.outputs[index].buffer];
    output.is_wanted = output.is_wanted && values_[output.bytes] > 0 && output.from != output.to.data;
    copies_state = copies_state || (output.is_wanted && output.is_state);
  }
  std::optional<CancelScope> to_the_end;
  if (has_state_) to_the_end.emplace(nullptr, nullptr);
  // The state is copied last, since an output may be the old value of an input.
  for (Output& output : outputs_) {
    if (!output.is_wanted) continue;
    if (!output.is_state) {
      copy(output);
    } else if (lies_in_input(output.from)) {
      char* spare = state_.reserve(output.spare, values_[output.bytes]);
      state_.stream->copy(spare, std::exchange(output.from, spare), values_[output.bytes]);
    }
  }
  if (!copies_state) return;
  if (!is_queued_ && !state_.model.faults.empty()) {
    state_.stream->synchronize();
    state_.check_faults();
  }
  for (const Output& output : outputs_) {
    if (output.is_wanted && output.is_state) copy(output);
  }
}

}  // namespace keel::runtime
