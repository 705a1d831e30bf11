#include "runtime/segment_index.h"

#include <algorithm>
#include <limits>
#include <unordered_map>

namespace keel::runtime {

SegmentIndex::SegmentIndex(const Plan& its_plan, const Segment& its_segment, const std::vector<bool>& is_skipped)
    : plan(its_plan), segment(its_segment), steps(segment.steps.size()), blocks(1), changed(steps.size()) {
  for (const NodeGuard& each : segment.guards) guards_.push_back(dims_.add(each.guard.condition));
  blocks[0].bytes = dims_.add(0);
  for (const BufferId id : segment.buffers) {
    const Buffer& buffer = plan.buffers[id];
    (buffer.kind == Buffer::Kind::Kept ? kept : blocks).push_back({id, dims_.add(buffer.bytes)});
  }
  index_operands();
  for (size_t index = 0; index < is_skipped.size(); ++index) {
    if (is_skipped[index]) steps[index].results = dims_.add(0);
  }
  index_kernels();
  values.resize(dims_.size());

  steps_of_dim.resize(dims_.size());
  for (int index = 0; index < std::ssize(steps); ++index) {
    const auto note = [&](std::vector<int>& users) {
      if (users.empty() || users.back() != index) users.push_back(index);
    };
    note(steps_of_base[kScratchBase]);  // for its workspace
    for (const int dim : caches[steps[index].cache].dims()) note(steps_of_dim[dim]);
    for (const Operand& operand : steps[index].operands) {
      if (!dims_[operand.offset].is_constant()) note(steps_of_dim[operand.offset]);
      if (operand.base > kScratchBase && operand.base < std::ssize(steps_of_base)) note(steps_of_base[operand.base]);
    }
  }
}

void SegmentIndex::index_operands() {
  std::unordered_map<BufferId, Operand> places{{kNoBuffer, {}}};
  for (int block = 1; block < std::ssize(blocks); ++block) places[blocks[block].id] = {kScratchBase, block};
  bases.resize(kScratchBase + 1);
  // The constants come last, so that a run need not look at them.
  for (const bool constants : {false, true}) {
    for (const Step& step : segment.steps) {
      for (const auto& [id, offset, is_whole] : step.operands) {
        if (places.contains(id) || (plan.buffers[id].kind == Buffer::Kind::Constant) != constants) continue;
        places[id] = {static_cast<int>(bases.size())};
        bases.push_back(static_cast<char*>(plan.buffers[id].constant.get()));
        if (!constants) base_buffers_.push_back(id);
      }
    }
    if (!constants) steps_of_base.resize(bases.size());
  }
  for (size_t index = 0; index < steps.size(); ++index) {
    const Step& step = segment.steps[index];
    steps[index].results = dims_.add(step.results);
    for (const auto& [id, offset, is_whole] : step.operands)
      steps[index].operands.emplace_back(places.at(id)).offset = dims_.add(offset);
    steps[index].first_place = place_count;
    place_count += static_cast<int>(step.operands.size()) + 1;
    pointers.resize(std::max(pointers.size(), step.operands.size() + 1));
  }
}

void SegmentIndex::index_kernels() {
  first_kernel_dim_ = dims_.size();
  for (size_t index = 0; index < steps.size(); ++index) {
    const Step& step = segment.steps[index];
    if (step.twin >= 0) {
      steps[index].cache = steps[step.twin].cache;
      continue;
    }
    std::vector<int> dims;
    for (const Dim& dim : step.dims) dims.push_back(dims_.add(dim));
    steps[index].cache = static_cast<int>(caches.size());
    caches.emplace_back(step, std::move(dims));
  }
}

const Guard* SegmentIndex::evaluate(SymbolValues symbols) {
  int dim = 0;
  // The sizes after a guard may have no value unless it holds.
  for (size_t index = 0; index < guards_.size(); ++index) {
    if (guards_[index] < dim) continue;
    values[dim] = dims_[dim].evaluate(symbols);
    if (values[dim++] != 0) continue;
    const auto& [guard, node] = segment.guards[index];
    if (guard.is_assumption()) return &guard;
    throw Error(ErrorCode::InvalidArgument, guard.explain(symbols)).at_node(node);
  }
  for (; dim < first_kernel_dim_; ++dim) values[dim] = dims_[dim].evaluate(symbols);
  for (; dim < dims_.size(); ++dim) {
    try {
      values[dim] = dims_[dim].evaluate(symbols);
    } catch (const Error&) {
      // Its step may be skipped. If not, its kernel meets the overflow too, and the error then names the node.
      values[dim] = std::numeric_limits<int64_t>::min();
    }
  }
  return nullptr;
}

void SegmentIndex::set_bases(std::span<char* const> addresses, char* scratch) {
  bases[kScratchBase] = scratch;
  std::ranges::transform(base_buffers_, bases.begin() + kScratchBase + 1, [&](BufferId id) { return addresses[id]; });
}

}  // namespace keel::runtime
