#include "tuning/segment_replay.h"

#include <algorithm>
#include <map>

#include "base/checked.h"
#include "runtime/arena.h"

namespace keel::tuning {
namespace {

// A step is timed with this many neighbours on each side.
constexpr size_t kNeighbours = 1;
// A trial repeats its steps until it lasts about this long, which a GPU's timer resolves well.
constexpr double kTrialSeconds = 150e-6;
constexpr int kMostRepeats = 12;
// Weights above this are tables that are read in part, or exceed the cache by themselves.
constexpr int64_t kLargestCopiedWeight = int64_t{24} << 20;
constexpr int64_t kMostCopiedBytes = int64_t{128} << 20;
constexpr int64_t kAlignment = 256;

void lead_in_with_itself(Trial& trial) { trial.queue(); }

}  // namespace

char* ReusedBuffer::reserve(Device& device, Stream& stream, int64_t bytes) {
  if (memory_ == nullptr || bytes > capacity_) {
    stream.synchronize();
    // The old memory stays until then, so that a tactic which asks for too much can be passed over.
    memory_ = device.allocate(bytes);
    capacity_ = bytes;
  }
  return data();
}

SegmentReplay::SegmentReplay(Device& device, Stream& stream, ReplayMemory& replay_memory, const Plan& plan,
                             const Segment& segment, SymbolValues symbols, std::span<char* const> addresses)
    : device_(device),
      stream_(stream),
      replay_memory_(replay_memory),
      plan_(plan),
      segment_(segment),
      symbols_(symbols) {
  for (const Step& step : segment.steps) {
    launches_.push_back(step.results.evaluate(symbols) != 0 ? step.kernel->bind(symbols) : nullptr);
    if (launches_.back()) make_room(*launches_.back());
  }
  lay_out(addresses);
}

void SegmentReplay::lay_out(std::span<char* const> addresses) {
  std::vector<BufferId> scratch;
  std::vector<runtime::ArenaBlock> blocks;
  for (const BufferId id : segment_.buffers) {
    const Buffer& buffer = plan_.buffers[id];
    if (buffer.kind != Buffer::Kind::Scratch) continue;
    scratch.push_back(id);
    // What the first step in view reads must outlive the last one, or they could not be repeated.
    blocks.push_back({bytes_of(id), buffer.first_step, buffer.last_step + static_cast<int>(2 * kNeighbours)});
  }
  int64_t touched = runtime::lay_out(blocks);
  char* base = replay_memory_.scratch.reserve(device_, stream_, touched);
  addresses_.assign(addresses.begin(), addresses.end());
  for (size_t index = 0; index < blocks.size(); ++index) addresses_[scratch[index]] = base + blocks[index].offset;

  for (size_t index = 0; index < launches_.size(); ++index) {
    const Step& step = segment_.steps[index];
    Operands& operands = operands_.emplace_back();
    if (!launches_[index]) continue;
    for (const auto& [id, offset, is_whole] : step.operands) {
      operands.push_back(id == kNoBuffer ? nullptr : addresses_[id] + offset.evaluate(symbols_));
      if (id != kNoBuffer && plan_.buffers[id].kind == Buffer::Kind::Constant)
        touched += std::min(bytes_of(id), step.bytes.evaluate(symbols_));
    }
  }
  // A cache that is split between groups of processors holds shared data twice.
  is_cold_ = device_.info().cache_bytes > 0 && 2 * touched > device_.info().cache_bytes;
}

void SegmentReplay::make_room(const Launch& launch) {
  replay_memory_.workspace.reserve(device_, stream_, launch.workspace_bytes());
}

void SegmentReplay::run(size_t step, Launch& launch) {
  launch.run(stream_, operands_[step], replay_memory_.workspace.data());
}

std::vector<Written> SegmentReplay::written(size_t step) const {
  std::vector<Written> all;
  const std::vector<StepOperand>& operands = segment_.steps[step].operands;
  for (const StepOperand& operand : operands) {
    if (operand.buffer == kNoBuffer) continue;
    const Buffer& buffer = plan_.buffers[operand.buffer];
    const bool defines = buffer.first_step == static_cast<int>(step) &&
                         std::ranges::find(segment_.buffers, operand.buffer) != segment_.buffers.end();
    if (defines || &operand == &operands.back())
      all.push_back({addresses_[operand.buffer], bytes_of(operand.buffer), buffer.dtype});
  }
  return all;
}

void SegmentReplay::focus(size_t step, const StepLaunches& launches) {
  // On a CPU kernels do not overlap, and the neighbours would only add noise.
  const size_t neighbours = device_.info().is_host ? 0 : kNeighbours;
  focus_ = step;
  first_in_view_ = step - std::min(step, neighbours);
  const size_t end = std::min(step + neighbours + 1, launches.size());
  in_view_.assign(launches.begin() + first_in_view_, launches.begin() + end);
  repeats_.assign(1, {operands_.begin() + first_in_view_, operands_.begin() + end});
  if (is_cold_) replay_memory_.evictor.reserve(device_, stream_, 2 * device_.info().cache_bytes);

  Trial once = trial_of_step(launches[step]);
  once.sample();
  const double wanted = kTrialSeconds / std::max(once.seconds(), 1e-9);
  repeats_.resize(static_cast<size_t>(std::clamp<double>(wanted + 1, 1, kMostRepeats)), repeats_.front());
  if (is_cold_) copy_weights();
}

bool SegmentReplay::is_weight(BufferId id) const {
  return id != kNoBuffer && plan_.buffers[id].kind == Buffer::Kind::Constant && bytes_of(id) <= kLargestCopiedWeight;
}

// Each repeat after the first reads a copy of the weights that no other has brought into the cache.
void SegmentReplay::copy_weights() {
  std::map<BufferId, int64_t> places;
  int64_t bytes = 0;
  for (size_t seen = 0; seen < in_view_.size(); ++seen) {
    for (const StepOperand& operand : segment_.steps[first_in_view_ + seen].operands) {
      if (in_view_[seen] && is_weight(operand.buffer) && places.try_emplace(operand.buffer, bytes).second)
        bytes += round_up(bytes_of(operand.buffer), kAlignment);
    }
  }
  if (bytes == 0) return;
  repeats_.resize(std::min<size_t>(repeats_.size(), 1 + (kMostCopiedBytes / bytes)));
  char* copies = replay_memory_.weight_copies.reserve(device_, stream_, bytes * (std::ssize(repeats_) - 1));
  for (size_t repeat = 1; repeat < repeats_.size(); ++repeat, copies += bytes) {
    for (const auto& [id, place] : places) stream_.copy(copies + place, addresses_[id], bytes_of(id));
    for (size_t seen = 0; seen < in_view_.size(); ++seen) {
      Operands& operands = repeats_[repeat][seen];
      for (size_t index = 0; index < operands.size(); ++index) {
        const auto& [id, offset, is_whole] = segment_.steps[first_in_view_ + seen].operands[index];
        if (is_weight(id)) operands[index] = copies + places.at(id) + offset.evaluate(symbols_);
      }
    }
  }
}

Trial SegmentReplay::trial_of_step(const std::shared_ptr<Launch>& launch) {
  StepLaunches launches = in_view_;
  launches[focus_ - first_in_view_] = launch;
  const auto work = [this, launches] {
    for (const std::vector<Operands>& operands : repeats_) {
      for (size_t seen = 0; seen < launches.size(); ++seen) {
        if (launches[seen]) launches[seen]->run(stream_, operands[seen], replay_memory_.workspace.data());
      }
    }
  };
  const bool records = device_.info().records;
  Trial::LeadIn lead_in = records ? lead_in_with_itself : nullptr;
  if (is_cold_) {
    lead_in = [this, bytes = device_.info().cache_bytes](Trial& /*trial*/) {
      stream_.copy(replay_memory_.evictor.data() + bytes, replay_memory_.evictor.data(), bytes);
    };
  }
  return {stream_, records, work, static_cast<int>(repeats_.size()), lead_in};
}

Trial SegmentReplay::trial_of_segment(const StepLaunches& launches) {
  const auto work = [this, launches] {
    for (size_t step = 0; step < launches.size(); ++step) {
      if (launches[step]) run(step, *launches[step]);
    }
  };
  const bool records = device_.info().records;
  return {stream_, records, work, 1, records ? lead_in_with_itself : nullptr};
}

}  // namespace keel::tuning
