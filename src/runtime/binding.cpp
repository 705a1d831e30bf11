#include "runtime/binding.h"

#include <algorithm>
#include <limits>
#include <unordered_map>

#include "base/cancel.h"
#include "os/trace.h"
#include "runtime/arena.h"

namespace keel::runtime {
namespace {

constexpr int kScratchBase = 1;
constexpr int kFirstBufferBase = 2;

// One launch on a GPU is too short to time, so several are recorded together.
double time_launch(Stream& stream, bool records, FunctionRef<void()> launch) {
  const int repeats = records ? 8 : 1;
  const auto launch_all = [&] {
    for (int i = 0; i < repeats; ++i) launch();
  };
  const std::unique_ptr<Recording> recording = records ? stream.record(launch_all) : nullptr;
  double best = std::numeric_limits<double>::infinity();
  for (int round = 0; round < 3; ++round)
    best = std::min(best, stream.time([&] { records ? recording->replay() : launch_all(); }));
  return best / repeats;
}

}  // namespace

Binding::Binding(const Plan& plan, const Segment& segment, SymbolValues symbols)
    : segment_(segment), names_steps_(os::wants_trace_ranges()) {
  for (const SymbolId symbol : segment.symbols) key_.push_back(symbols[symbol]);
  for (const auto& [guard, node] : segment.guards) {
    if (guard.condition.evaluate(symbols) != 0) continue;
    if (!guard.is_assumption()) throw Error(ErrorCode::InvalidArgument, guard.explain(symbols)).at_node(node);
    refuted_ = &guard;
    return;
  }
  bind_steps(plan, symbols);
  bases_.resize(kFirstBufferBase + base_buffers_.size());
  for (Replay& replay : replays_) replay.bases.reserve(bases_.size());
}

void Binding::bind_steps(const Plan& plan, SymbolValues symbols) {
  std::vector<ArenaBlock> blocks;
  std::unordered_map<BufferId, size_t> block_of;
  for (const BufferId id : segment_.buffers) {
    const Buffer& buffer = plan.buffers[id];
    const int64_t bytes = buffer.bytes.evaluate(symbols);
    ensure(bytes >= 0, "a buffer has a negative size");
    if (buffer.kind == Buffer::Kind::Kept) {
      kept_.push_back({id, bytes});
    } else {
      block_of[id] = blocks.size();
      blocks.push_back({bytes, buffer.first_step, buffer.last_step});
    }
  }
  const size_t first_workspace = blocks.size();
  for (int index = 0; index < std::ssize(segment_.steps); ++index) {
    const Step& step = segment_.steps[index];
    if (step.results.evaluate(symbols) == 0) continue;
    try {
      steps_.push_back({&step, step.kernel->bind(symbols), {}, {}});
    } catch (const Error& error) {
      throw error.at_node(nodes_text(step.origins));
    }
    blocks.push_back({steps_.back().launch->workspace_bytes(), index, index});
  }
  scratch_bytes_ = lay_out(blocks);

  std::unordered_map<BufferId, int> base_of;
  const auto place_of = [&](const StepOperand& operand) -> Place {
    if (operand.buffer == kNoBuffer) return {};
    const int64_t offset = operand.offset.evaluate(symbols);
    if (const auto block = block_of.find(operand.buffer); block != block_of.end())
      return {kScratchBase, blocks[block->second].offset + offset};
    const auto [base, is_new] = base_of.try_emplace(operand.buffer, kFirstBufferBase + base_buffers_.size());
    if (is_new) base_buffers_.push_back(operand.buffer);
    return {base->second, offset};
  };
  for (size_t index = 0; index < steps_.size(); ++index) {
    BoundStep& bound = steps_[index];
    std::ranges::transform(bound.step->operands, std::back_inserter(bound.operands), place_of);
    bound.workspace = {kScratchBase, blocks[first_workspace + index].offset};
    pointers_.resize(std::max(pointers_.size(), bound.operands.size()));
  }
}

bool Binding::is_for(SymbolValues symbols) const {
  return std::ranges::equal(segment_.symbols, key_, {}, [&](SymbolId symbol) { return symbols[symbol]; });
}

const std::vector<char*>& Binding::set_bases(std::span<char* const> addresses, char* scratch) {
  bases_[kScratchBase] = scratch;
  std::ranges::transform(base_buffers_, bases_.begin() + kFirstBufferBase, [&](BufferId id) { return addresses[id]; });
  return bases_;
}

void Binding::launch(Stream& stream, BoundStep& bound) {
  const auto address = [&](const Place& place) { return bases_[place.base] + place.offset; };
  std::ranges::transform(bound.operands, pointers_.begin(), address);
  bound.launch->run(stream, std::span(pointers_).first(bound.operands.size()), address(bound.workspace));
}

// Without a recording, since a profiler ties a kernel to the range in which it was launched.
void Binding::run_in_ranges(Stream& stream) {
  for (BoundStep& bound : steps_) {
    check_cancelled();
    const os::TraceRange range(formatted("{}: {}", bound.launch->name(), nodes_text(bound.step->origins)));
    launch(stream, bound);
  }
}

void Binding::run(Stream& stream, std::span<char* const> addresses, char* scratch, bool records) {
  set_bases(addresses, scratch);
  if (names_steps_) return run_in_ranges(stream);
  const auto launch_all = [&] {
    for (BoundStep& bound : steps_) {
      if (!records) check_cancelled();
      launch(stream, bound);
    }
  };
  if (!records || steps_.size() < 2) {
    launch_all();
    return;
  }
  auto* replay = std::ranges::find(replays_, bases_, &Replay::bases);
  const bool seen = replay != replays_.end();
  if (!seen) {
    replay = std::ranges::min_element(replays_, {}, &Replay::last_used);
    replay->recording = nullptr;
    replay->bases = bases_;
  }
  // The second run records even at new addresses, since later segments of the first one may have moved the scratch.
  if (seen || runs_ == 1) {
    if (!replay->recording) replay->recording = stream.record(launch_all);
    replay->recording->replay();
  } else {
    launch_all();
  }
  replay->last_used = ++runs_;
}

void Binding::profile(Stream& stream, std::span<char* const> addresses, char* scratch, bool records,
                      SymbolValues symbols, std::vector<StepTiming>& timings) {
  set_bases(addresses, scratch);
  for (BoundStep& bound : steps_) {
    const Step& step = *bound.step;
    timings.push_back({bound.launch->name(), step.origins, static_cast<double>(step.flops.evaluate(symbols)),
                       static_cast<double>(step.bytes.evaluate(symbols)),
                       time_launch(stream, records, [&] { launch(stream, bound); })});
  }
}

}  // namespace keel::runtime
