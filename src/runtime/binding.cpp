#include "runtime/binding.h"

#include <algorithm>

#include "base/cancel.h"
#include "os/trace.h"
#include "runtime/working_memory.h"

namespace keel::runtime {
namespace {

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

Binding::Binding(SegmentIndex& index, SymbolValues symbols)
    : index_(index),
      key_(index.segment.symbols.size()),
      launches_(index.steps.size()),
      step_revisions_(index.steps.size()),
      blocks_(workspace_of(index.steps.size())),
      places_(index.place_count),
      replays_(index),
      names_steps_(os::wants_trace_ranges()) {
  for (size_t block = 1; block < index.blocks.size(); ++block) {
    const Buffer& buffer = index.plan.buffers[index.blocks[block].id];
    blocks_[block] = {0, buffer.first_step, buffer.last_step};
  }
  active_.reserve(index.steps.size());
  for (int step = 0; step < std::ssize(index.steps); ++step) {
    blocks_[workspace_of(step)] = {0, step, step};
    if (index.values[index.steps[step].results] != 0) active_.push_back(step);
  }
  bind_steps(active_, symbols);
}

std::optional<double> Binding::share_to_bind() {
  const std::vector<int64_t>& values = index_.values;
  for (size_t step = 0; step < launches_.size(); ++step) {
    if ((values[index_.steps[step].results] != 0) != (launches_[step] != nullptr)) return std::nullopt;
  }
  // Blocks never shrink, so a binding that served much larger sizes would keep memory from being given back.
  double held = 0;
  double needed = 0;
  for (size_t block = 1; block < index_.blocks.size(); ++block) {
    held += static_cast<double>(blocks_[block].bytes);
    needed += static_cast<double>(values[index_.blocks[block].bytes]);
  }
  const auto [less, more] = std::minmax(held, needed);
  if (more > 2 * less && more - less >= WorkingMemory::kLeastSurplus) return std::nullopt;

  index_.changed.clear();
  for (size_t dim = 0; dim < values.size(); ++dim) {
    if (values[dim] == values_[dim]) continue;
    for (const int step : index_.steps_of_dim[dim]) {
      if (launches_[step]) index_.changed.insert(step);
    }
  }
  return static_cast<double>(index_.changed.size()) / static_cast<double>(std::max<size_t>(active_.size(), 1));
}

void Binding::move_to(SymbolValues symbols) {
  repeats_ = 0;
  bind_steps(index_.changed.members(), symbols);
}

void Binding::bind_steps(std::span<const int> steps, SymbolValues symbols) {
  std::ranges::transform(segment().symbols, key_.begin(), [&](SymbolId symbol) { return symbols[symbol]; });
  values_ = index_.values;
  bool fits = true;
  const auto make_room = [&](ArenaBlock& block, int64_t bytes) {
    if (bytes <= block.bytes) return;
    block.bytes = room_to_grow(block.bytes, bytes);
    fits = false;
  };
  for (const auto* buffers : {&index_.blocks, &index_.kept})
    ensure(std::ranges::all_of(*buffers, [&](const auto& each) { return bytes_of(each) >= 0; }),
           "a buffer has a negative size");
  for (size_t block = 1; block < index_.blocks.size(); ++block)
    make_room(blocks_[block], bytes_of(index_.blocks[block]));
  // Equal steps all let go of their launch first, so that it can be resized.
  for (const int step : steps) launches_[step] = nullptr;
  for (const int step : steps) {
    try {
      launches_[step] = index_.caches[index_.steps[step].cache].get(values_, symbols);
    } catch (const Error& error) {
      throw error.at_node(nodes_text(segment().steps[step].origins));
    }
    make_room(blocks_[workspace_of(step)], launches_[step]->workspace_bytes());
  }
  if (!fits) scratch_bytes_ = lay_out(blocks_);
  if (!fits || !steps.empty()) ++revision_;
  for (const int step : fits ? steps : active_) {
    step_revisions_[step] = revision_;
    find_places(step);
  }
}

void Binding::find_places(size_t step) {
  Place* place = &places_[index_.steps[step].first_place];
  for (const SegmentIndex::Operand& operand : index_.steps[step].operands)
    *place++ = {operand.base, blocks_[operand.block].offset + values_[operand.offset]};
  *place = {SegmentIndex::kScratchBase, blocks_[workspace_of(step)].offset};
}

// Sizes that come again only by chance, as the length of a prompt does, are not worth a recording until a third run.
void Binding::count_run(uint64_t number, bool repeats) {
  constexpr uint64_t kLongGap = 8;
  is_rare_ = repeats && repeats_ == 0 && !is_rare_ && last_run_ != 0 && number - last_run_ > kLongGap;
  if (repeats && !is_rare_) ++repeats_;
  last_run_ = number;
}

bool Binding::is_for(SymbolValues symbols) const {
  return std::ranges::equal(segment().symbols, key_, {}, [&](SymbolId symbol) { return symbols[symbol]; });
}

const InPlaceRules& Binding::in_place_rules() {
  return in_place_rules_ ? *in_place_rules_ : in_place_rules_.emplace(index_.plan, segment(), active_);
}

std::span<char* const> Binding::set_bases(std::span<char* const> addresses, char* scratch) {
  index_.set_bases(addresses, scratch);
  return index_.variable_bases();
}

void Binding::launch_step(Stream& stream, size_t step) {
  const size_t operands = index_.steps[step].operands.size();
  const std::span<void*> pointers = index_.pointers;
  std::ranges::transform(
      std::span(places_).subspan(index_.steps[step].first_place, operands + 1), pointers.begin(),
      [bases = index_.bases.data()](const Place& place) { return bases[place.base] + place.offset; });
  launches_[step]->run(stream, pointers.first(operands), pointers[operands]);
}

void Binding::run(Stream& stream, std::span<char* const> addresses, char* scratch, bool records, int final_step) {
  index_.set_bases(addresses, scratch);
  const auto launch_if_active = [&](size_t step) {
    if (launches_[step]) launch_step(stream, step);
  };
  // A profiler ties a kernel to the range in which it was launched, so named steps are not recorded.
  if (records && !names_steps_ && !is_rare_ && active_.size() > 1 &&
      replays_.run(stream, {index_, step_revisions_, revision_, active_.size(), is_first_repeat(), launch_if_active}))
    return;
  std::optional<CancelScope> to_the_end;
  for (const int step : active_) {
    if (!records) check_cancelled();
    if (step == final_step) to_the_end.emplace(nullptr, nullptr);
    std::optional<os::TraceRange> range;
    if (names_steps_)
      range.emplace(formatted("{}: {}", launches_[step]->name(), nodes_text(segment().steps[step].origins)));
    launch_step(stream, step);
  }
}

void Binding::profile(Stream& stream, std::span<char* const> addresses, char* scratch, bool records,
                      SymbolValues symbols, std::vector<StepTiming>& timings) {
  index_.set_bases(addresses, scratch);
  for (size_t index = 0; index < step_count(); ++index) {
    const Step& timed = step(index);
    timings.push_back({kernel_name(index), timed.origins, static_cast<double>(timed.flops.evaluate(symbols)),
                       static_cast<double>(timed.bytes.evaluate(symbols)),
                       time_launch(stream, records, [&] { launch(stream, index); })});
  }
}

}  // namespace keel::runtime
