// The table of product kernels, and the ways in which each can run a problem.
#pragma once

#include <string>
#include <vector>

#include "backends/cuda/ops/machine.h"
#include "backends/cuda/ops/product_problem.h"

namespace keel::cuda::product {

// The driver takes this much shared memory for each block.
constexpr int64_t kReservedBytes = 1024;

// Fma, Turing, Mma and Triple are the tiled kernel of tiled.cuh. The others are Hopper's.
enum class Family : std::uint8_t { Fma, Turing, Mma, Triple, Split, Stream, Patch };

// One compiled kernel.
struct Variant {
  const char* function = nullptr;
  Family family = Family::Fma;
  DType dtype = DType::F32;
  int rows = 0;
  int columns = 0;
  int threads = 0;
  // Only for Hopper; variants.h explains them.
  int warpgroups = 1;
  int teams = 1;
  int chunk = 0;

  [[nodiscard]] bool is_hopper() const { return family >= Family::Split; }
  [[nodiscard]] bool is_streaming() const { return family >= Family::Stream; }
  // Of one warpgroup.
  [[nodiscard]] int bands() const { return rows / warpgroups / 64; }
  [[nodiscard]] int chunks() const { return bands() * (columns / chunk); }
  [[nodiscard]] int64_t stage_bytes() const {
    return int64_t{(family == Family::Patch ? 0 : rows) + columns} * kBlockBytes;
  }
};

// Those that the machine uses for the type.
std::vector<const Variant*> variants_for(const Machine& machine, DType dtype);

struct Tactic {
  const Variant* variant = nullptr;
  int64_t parts = 1;  // of k
  Sharing sharing = Sharing::None;
  bool compact = false;  // leaves half of the shared memory to a second block, of this kernel or the next

  bool keeps_weights = false;  // in shared memory, from tile to tile

  // What follows from those and the problem.
  int64_t row_tiles = 0;  // with sharing, these count pairs along one axis
  int64_t column_tiles = 0;
  int64_t tiles = 0;
  int64_t blocks_of_k = 0;
  int64_t thread_blocks = 0;
  int64_t stages = 0;
  int64_t slots = 0;
  int64_t slabs = 0;
  int64_t shared_bytes = 0;

  [[nodiscard]] TileGrid grid() const { return {make_divisor(row_tiles), make_divisor(column_tiles)}; }
  [[nodiscard]] int64_t blocks_per_part() const { return ceil_div(blocks_of_k, parts); }
};

// As "stream2_F16_128x128/share-weights".
std::string to_string(const Tactic& tactic);

// Appends the variant's tactics for the problem. Each machine has a variant that takes every problem.
void add_tactics(std::vector<Tactic>& tactics, const Variant& variant, const Problem& problem,
                 const GpuProperties& gpu);

// A model of the tactic's time, good only for comparing it with others.
double estimate_microseconds(const Tactic& tactic, const Problem& problem, const GpuProperties& gpu);

}  // namespace keel::cuda::product
