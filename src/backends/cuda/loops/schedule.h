// How the points of a loop program are dealt out to threads. Axes are numbered as in loop::Offset::strides.
//
// A pack is `lanes` consecutive points along `lane_axis`. Each output pack belongs to one thread or, in a reduction,
// to a team of threads that share the reduced points.
#pragma once

#include <cstdint>
#include <vector>

#include "backends/cuda/device/launch_shape.h"
#include "plan/loop_program.h"

namespace keel::cuda {

constexpr int64_t kMostLoopThreads = 256;

// One digit of a flat index: it adds digit * step to the position on its axis.
struct Digit {
  size_t axis = 0;
  Dim radix;
  int64_t step = 1;
};

enum class Teamwork : std::uint8_t {
  None,     // no reduction, or one so short that it is unrolled
  Rows,     // a reduced axis is contiguous: teams lie along threadIdx.x
  Columns,  // an output axis is contiguous: teams lie along threadIdx.y
};

struct Schedule {
  size_t lane_axis = 0;
  int64_t lanes = 1;
  std::vector<Digit> output_digits;   // fastest first
  std::vector<Digit> reduced_digits;  // fastest first
  std::vector<size_t> overhanging;    // axes whose digits can exceed their extent; only without teamwork
  Teamwork teamwork = Teamwork::None;
  int64_t batch = 1;       // packs that a thread has in flight: reduced ones in a team, else outputs
  bool may_split = false;  // whether several blocks can share an output, with a second launch to merge them

  [[nodiscard]] int64_t output_lanes() const { return teamwork == Teamwork::Rows ? 1 : lanes; }
};

Schedule choose_schedule(const loop::Program& program);

// The number of values that the digits can spell.
Dim count_of(const std::vector<Digit>& digits);

// blocks.y is the number of parts that each reduction is split into.
LaunchShape choose_shape(const Schedule& schedule, int64_t output_packs, int64_t reduced_packs, int multiprocessors);

}  // namespace keel::cuda
