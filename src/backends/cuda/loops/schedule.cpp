#include "backends/cuda/loops/schedule.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <span>

#include "backends/cuda/loops/value.h"
#include "base/checked.h"

namespace keel::cuda {
namespace {

constexpr int64_t kLongestUnrolledReduction = 16;
// The same where neighbouring outputs read neighbouring elements, as in a pool, whose windows then share their loads.
constexpr int64_t kLongestUnrolledColumn = 32;
constexpr int64_t kShortestSplitReduction = 1024;  // in packs
// Of one thread, over all reductions and lanes. It bounds a team's shared memory.
constexpr int64_t kMostTotals = 16;
// Instructions times the points that they are written out for. It bounds registers and the driver's compile time.
constexpr int64_t kCodeBudget = 2048;

int64_t power_of_two_above(int64_t n) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(n))); }

bool is_unit(const Dim& stride) { return stride == 1 || stride == -1; }

Dim product_of(const std::vector<Dim>& factors) {
  Dim product = 1;
  for (const Dim& factor : factors) product = product * factor;
  return product;
}

// For each register, whether its value depends on the position along an axis.
std::vector<bool> varying_along(const loop::Program& program, size_t axis) {
  std::vector<bool> varies;
  for (const loop::Instruction& instruction : program.code) {
    const loop::Offset* offset = loop::offset_of(instruction);
    varies.push_back((offset != nullptr && offset->strides[axis] != 0) ||
                     std::ranges::any_of(loop::operands_of(instruction), [&](loop::Register r) { return varies[r]; }));
  }
  return varies;
}

class Scheduler {
 public:
  explicit Scheduler(const loop::Program& program) : program_(program), extents_(program.extents) {
    extents_.insert(extents_.end(), program.reduced_extents.begin(), program.reduced_extents.end());
    for (const loop::Instruction& instruction : program.code) {
      if (const auto* load = std::get_if<loop::Load>(&instruction.op)) loads_.push_back(load);
    }
    for (size_t axis = 0; axis < extents_.size(); ++axis) varies_.push_back(varying_along(program, axis));
  }

  [[nodiscard]] Schedule choose() const {
    const Dim reduced = product_of(program_.reduced_extents);
    const loop::Load* load = widest_load();
    const bool is_column = load != nullptr && contiguous_axis(*load, output_rank() - 1, output_rank());
    const int64_t longest = is_column ? kLongestUnrolledColumn : kLongestUnrolledReduction;
    const bool unrolled = reduced.is_constant() && reduced.value() <= longest &&
                          (reduced.value() <= 1 || reduced.value() * code_size() <= kCodeBudget);
    return unrolled ? for_single_threads(reduced.value()) : for_teams();
  }

 private:
  [[nodiscard]] size_t output_rank() const { return program_.extents.size(); }
  [[nodiscard]] int64_t code_size() const { return std::ssize(program_.code); }
  [[nodiscard]] int64_t batch_for(int64_t lanes) const { return 4 * lanes * code_size() <= kCodeBudget ? 4 : 1; }

  [[nodiscard]] Schedule for_single_threads(int64_t reduced_points) const {
    Schedule schedule = with_lanes(output_rank() - 1, reduced_points);
    // In a transposition, threads that are close together must cover whole cache lines of both sides.
    for (const loop::Load* load : loads_) {
      const std::optional<size_t> axis = local_axis(*load, schedule.lane_axis);
      if (!axis || !jumps_along(*load, schedule.lane_axis)) continue;
      interleave(schedule, *axis);
      break;
    }
    // Threads that move a few bytes each end faster than the GPU can start them.
    const bool is_narrow = reduced_points == 1 && schedule.lanes == 1 && schedule.overhanging.empty();
    if (is_narrow) schedule.batch = batch_for(1);
    return schedule;
  }

  [[nodiscard]] Schedule for_teams() const {
    size_t axis = output_rank() - 1;
    if (const loop::Load* load = widest_load(); load != nullptr && !contiguous_axis(*load, axis, output_rank())) {
      axis = contiguous_axis(*load, 0, extents_.size()).value_or(axis);
    }
    Schedule schedule = with_lanes(axis, 1);
    schedule.teamwork = axis < output_rank() ? Teamwork::Columns : Teamwork::Rows;
    schedule.batch = batch_for(schedule.lanes);
    schedule.may_split = count_of(schedule.reduced_digits).range().high >= kShortestSplitReduction;
    return schedule;
  }

  // The last axis in [begin, end) along which the load reads neighbouring elements.
  [[nodiscard]] std::optional<size_t> contiguous_axis(const loop::Load& load, size_t begin, size_t end) const {
    for (size_t axis = end; axis-- > begin;) {
      if (is_unit(load.offset.strides[axis]) && extents_[axis] != 1) return axis;
    }
    return std::nullopt;
  }

  // Whether neighbouring points read elements that are far apart, by a stride or because each gathers another row.
  [[nodiscard]] bool jumps_along(const loop::Load& load, size_t axis) const {
    const Dim& stride = load.offset.strides[axis];
    if (stride != 0) return !is_unit(stride);
    return std::ranges::any_of(
        load.offset.terms, [&](const loop::Term& term) { return !is_unit(term.stride) && varies_[axis][term.value]; });
  }

  // An axis before `end` along which the load reads neighbouring elements, or else gathers within one row.
  [[nodiscard]] std::optional<size_t> local_axis(const loop::Load& load, size_t end) const {
    if (const std::optional<size_t> axis = contiguous_axis(load, 0, end)) return axis;
    for (size_t axis = end; axis-- > 0;) {
      const auto picks = [&](const loop::Term& term) { return is_unit(term.stride) && varies_[axis][term.value]; };
      if (load.offset.strides[axis] == 0 && extents_[axis] != 1 && std::ranges::any_of(load.offset.terms, picks) &&
          !jumps_along(load, axis))
        return axis;
    }
    return std::nullopt;
  }

  // The load that moves along the most axes, reduced ones counting double: most likely the largest.
  [[nodiscard]] const loop::Load* widest_load() const {
    const auto breadth = [this](const loop::Load* load) {
      int total = 0;
      for (size_t axis = 0; axis < extents_.size(); ++axis) {
        if (load->offset.strides[axis] != 0) total += axis < output_rank() ? 1 : 2;
      }
      return total;
    };
    return loads_.empty() ? nullptr : *std::ranges::max_element(loads_, {}, breadth);
  }

  // Enough for the narrowest contiguous operand to fill a vector, unless the widest would then need more than two.
  [[nodiscard]] int64_t choose_lanes(size_t axis, int64_t copies) const {
    std::vector<int64_t> sizes;
    for (const loop::Output& output : program_.outputs) {
      if (is_unit(output.store.strides[axis])) sizes.push_back(size_of(output.dtype));
    }
    for (const loop::Load* load : loads_) {
      if (is_unit(load->offset.strides[axis])) sizes.push_back(size_of(program_.inputs[load->input]));
    }
    if (sizes.empty()) return 1;
    const auto [narrowest, widest] = std::ranges::minmax(sizes);
    int64_t lanes = std::min(kVectorBytes / narrowest, 2 * kVectorBytes / widest);
    while (axis < output_rank() && lanes > 1 && lanes * std::ssize(reductions_of(program_)) > kMostTotals) lanes /= 2;
    while (lanes > 1 && (!extents_[axis].divisible_by(lanes) || lanes * copies * code_size() > kCodeBudget)) lanes /= 2;
    return lanes;
  }

  [[nodiscard]] Schedule with_lanes(size_t lane_axis, int64_t copies) const {
    Schedule schedule{.lane_axis = lane_axis, .lanes = choose_lanes(lane_axis, copies)};
    const auto add = [&](size_t axis, int64_t step) {
      const Dim radix = floor_div(extents_[axis], step);
      auto& digits = axis < output_rank() ? schedule.output_digits : schedule.reduced_digits;
      if (radix != 1) digits.push_back({.axis = axis, .radix = radix, .step = step});
    };
    add(lane_axis, schedule.lanes);
    for (size_t axis = extents_.size(); axis-- > 0;) {
      if (axis != lane_axis) add(axis, 1);
    }
    return schedule;
  }

  // Moves the digit of `axis` forward, to just after the first few packs of the output.
  static void interleave(Schedule& schedule, size_t axis) {
    constexpr int64_t kPacksPerLine = 8;
    std::vector<Digit>& digits = schedule.output_digits;
    int64_t covered = 1;
    auto next = digits.begin();
    for (; next->axis != axis && next->radix.is_constant() && covered * next->radix.value() <= kPacksPerLine; ++next) {
      covered *= std::max<int64_t>(next->radix.value(), 1);
    }
    if (next->axis == axis) return;
    if (const int64_t inner = kPacksPerLine / covered; inner > 1) {
      const Digit whole = *next;
      if (!whole.radix.divisible_by(inner)) schedule.overhanging.push_back(whole.axis);
      *next = {.axis = whole.axis, .radix = ceil_div(whole.radix, inner), .step = whole.step * inner};
      next = digits.insert(next, {.axis = whole.axis, .radix = inner, .step = whole.step}) + 1;
    }
    const auto moved = std::ranges::find(digits, axis, &Digit::axis);
    std::rotate(next, moved, moved + 1);
  }

  const loop::Program& program_;
  std::vector<Dim> extents_;
  std::vector<const loop::Load*> loads_;
  std::vector<std::vector<bool>> varies_;  // by axis and register
};

}  // namespace

Schedule choose_schedule(const loop::Program& program) { return Scheduler(program).choose(); }

Dim count_of(const std::vector<Digit>& digits) {
  Dim count = 1;
  for (const Digit& digit : digits) count = count * digit.radix;
  return count;
}

LaunchShape choose_shape(const Schedule& schedule, int64_t output_packs, int64_t reduced_packs, int multiprocessors) {
  if (schedule.teamwork == Teamwork::None) {
    // Small blocks spread a small launch over more multiprocessors.
    const int64_t in_all = ceil_div(output_packs, schedule.batch);
    const int64_t threads = in_all < 2 * kMostLoopThreads * multiprocessors ? 128 : kMostLoopThreads;
    return {.blocks = {ceil_div(in_all, threads)}, .threads = {threads}};
  }

  // Teams grow until the GPU is full or each thread has one batch. Along a row, a warp reads best as one team.
  const bool rows = schedule.teamwork == Teamwork::Rows;
  const int64_t batches = std::max<int64_t>(ceil_div(reduced_packs, schedule.batch), 1);
  const int64_t to_fill = ceil_div(int64_t{1024} * multiprocessors, std::max<int64_t>(output_packs, 1));
  const int64_t wanted = power_of_two_above(std::min(batches, std::max<int64_t>(to_fill, rows ? 32 : 1)));

  const int64_t most_teams = power_of_two_above(output_packs);
  const int64_t least_teams = rows ? 1 : std::min(most_teams, std::max<int64_t>(32 / schedule.lanes, 8));
  const int64_t team = std::min(wanted, kMostLoopThreads / least_teams);
  const int64_t teams = std::min(most_teams, kMostLoopThreads / team);

  // A second launch costs about as much as eight batches in a row.
  const int64_t rounds = batches / team;
  const bool splits = schedule.may_split && rounds >= 8;
  const int64_t parts = splits ? std::min(wanted / team, rounds / 2) : 1;
  return {.blocks = {ceil_div(output_packs, teams), parts},
          .threads = rows ? Extent3{team, teams} : Extent3{teams, team}};
}

}  // namespace keel::cuda
