#include "backends/cuda/ops/product_tactics.h"

#include <algorithm>
#include <array>

#include "backends/cuda/kernels/product/variants.h"
#include "backends/cuda/ops/product_maps.h"

namespace keel::cuda::product {
namespace {

#define KEEL_ROW(prefix, family, type, rows, columns, ...) \
  Variant{prefix "_" #type "_" #rows "x" #columns, Family::family, DType::type, rows, columns, __VA_ARGS__},
#define KEEL_FMA(type, rows, columns, down, across) KEEL_ROW("fma", Fma, type, rows, columns, down* across)
#define KEEL_TRIPLE(type, rows, columns, down, across) \
  KEEL_ROW("triple", Triple, type, rows, columns, 32 * down * across)
#define KEEL_TURING(type, rows, columns, down, across) \
  KEEL_ROW("turing", Turing, type, rows, columns, 32 * down * across)
#define KEEL_MMA(type, rows, columns, down, across) KEEL_ROW("mma", Mma, type, rows, columns, 32 * down * across)
#define KEEL_SPLIT(type, rows, columns) KEEL_ROW("split", Split, type, rows, columns, split_threads(rows), rows / 64)
#define KEEL_STREAMING(prefix, family, type, rows, columns, warpgroups, teams, chunk)                                \
  KEEL_ROW(prefix #teams, family, type, rows, columns, stream_threads(rows* columns, warpgroups, teams), warpgroups, \
           teams, chunk)
#define KEEL_STREAM(...) KEEL_STREAMING("stream", Stream, __VA_ARGS__)
#define KEEL_PATCH(...) KEEL_STREAMING("patch", Patch, __VA_ARGS__)

// clang-format off
constexpr auto kVariants = std::to_array({
    KEEL_FMA_VARIANTS(KEEL_FMA)
    KEEL_TURING_VARIANTS(KEEL_TURING)
    KEEL_MMA_VARIANTS(KEEL_MMA)
    KEEL_MMA_BYTE_VARIANTS(KEEL_MMA)
    KEEL_TRIPLE_VARIANTS(KEEL_TRIPLE)
    KEEL_SPLIT_VARIANTS(KEEL_SPLIT)
    KEEL_SPLIT_BYTE_VARIANTS(KEEL_SPLIT)
    KEEL_STREAM_TF32_VARIANTS(KEEL_STREAM)
    KEEL_STREAM_BYTE_VARIANTS(KEEL_STREAM)
    KEEL_PATCH_TF32_VARIANTS(KEEL_PATCH)
    KEEL_PATCH_BYTE_VARIANTS(KEEL_PATCH)
    KEEL_STREAM_TILES(KEEL_STREAM, F16)
    KEEL_STREAM_TILES(KEEL_STREAM, BF16)
    KEEL_PATCH_TILES(KEEL_PATCH, F16)
    KEEL_PATCH_TILES(KEEL_PATCH, BF16)});
// clang-format on

constexpr std::array<int64_t, 10> kPartCounts{1, 2, 3, 4, 6, 8, 12, 16, 24, 32};

Family tiled_family(const Machine& machine, DType dtype) {
  if (dtype == DType::F32 && machine.precision != Precision::Tf32) {
    return has_fast_tf32(machine) ? Family::Triple : Family::Fma;
  }
  if (machine.tier >= Tier::Mma) return Family::Mma;
  return machine.tier == Tier::Mma75 && (dtype == DType::F16 || dtype == DType::I8) ? Family::Turing : Family::Fma;
}

int64_t rows_of(const Variant& variant, const Problem& problem) {
  if (variant.family != Family::Patch) return problem.m();
  return problem.images * problem.height.patches() * problem.width.patches() * kPatchSide * kPatchSide;
}

// Fills in the tiles and the blocks of k.
Tactic tiled_over(Tactic tactic, const Problem& problem) {
  const Variant& variant = *tactic.variant;
  tactic.row_tiles = ceil_div(rows_of(variant, problem), variant.rows * (tactic.sharing == Sharing::Weights ? 2 : 1));
  tactic.column_tiles = ceil_div(problem.n, variant.columns * (tactic.sharing == Sharing::Input ? 2 : 1));
  tactic.tiles = problem.groups * tactic.row_tiles * tactic.column_tiles;
  // TMA cannot put the ends of two taps in one block.
  tactic.blocks_of_k = variant.is_hopper() ? problem.taps() * ceil_div(problem.channels, problem.block_depth())
                                           : ceil_div(problem.k() * size_of(problem.dtype), kBlockBytes);
  return tactic;
}

Tactic in_parts(Tactic tiled, int64_t parts) {
  tiled.parts = parts;
  tiled.thread_blocks = tiled.tiles * parts;
  return tiled;
}

// Splitting pays only while it fills idle multiprocessors with whole blocks of k.
bool splits_usefully(const Tactic& tactic, const GpuProperties& gpu) {
  return tactic.parts == 1 || (tactic.thread_blocks <= 3 * gpu.multiprocessors &&
                               (tactic.parts - 1) * tactic.blocks_per_part() < tactic.blocks_of_k);
}

int64_t sum_bytes(const Variant& variant) { return int64_t{variant.rows} * variant.columns * 4; }

// Two steps of the main loop, and at least one stage to load ahead.
int64_t least_stages(const Variant& variant) { return 2 + blocks_per_step(variant.rows, variant.columns); }

int64_t ring_budget(const Tactic& tactic, const GpuProperties& gpu) {
  return (tactic.compact ? (gpu.shared_bytes_per_multiprocessor / 2) - kReservedBytes : gpu.shared_bytes_per_block) -
         kBarrierBytes;
}

void add_tiled(std::vector<Tactic>& tactics, const Variant& variant, const Problem& problem, const GpuProperties& gpu) {
  const Tactic tiled = tiled_over({.variant = &variant}, problem);
  for (const int64_t parts : kPartCounts) {
    Tactic tactic = in_parts(tiled, parts);
    if (!splits_usefully(tactic, gpu)) continue;
    tactic.stages =
        std::min<int64_t>(variant.family >= Family::Mma ? kAsyncStages : kRegisterStages, tactic.blocks_per_part());
    tactic.shared_bytes = std::max(tactic.stages * variant.stage_bytes(), sum_bytes(variant));
    if (tactic.shared_bytes <= gpu.shared_bytes_per_block) tactics.push_back(tactic);
  }
}

void add_split(std::vector<Tactic>& tactics, const Variant& variant, const Problem& problem, const GpuProperties& gpu) {
  const Tactic tiled = tiled_over({.variant = &variant}, problem);
  for (const int64_t parts : kPartCounts) {
    for (const bool compact : {true, false}) {
      Tactic tactic = in_parts(tiled, parts);
      tactic.compact = compact;
      if (parts > kMaxClusterParts || !splits_usefully(tactic, gpu)) break;
      const int64_t inbox = parts == 1 ? 0 : round_up(variant.rows, parts) * variant.columns * size_of(DType::F32);
      const int64_t room = ring_budget(tactic, gpu) - inbox;
      tactic.stages = std::min(tactic.blocks_per_part(), room / variant.stage_bytes());
      if (room < sum_bytes(variant) || tactic.stages < std::min(least_stages(variant), tactic.blocks_per_part()))
        continue;
      tactic.shared_bytes = kBarrierBytes + std::max(tactic.stages * variant.stage_bytes(), sum_bytes(variant)) + inbox;
      tactics.push_back(tactic);
      if (tactic.stages == tactic.blocks_per_part() || tactic.thread_blocks > gpu.multiprocessors) break;
    }
  }
}

// Divides the shared memory between the rings and the epilogue's slots. The slots get all that they can use, as long as
// enough stages remain to hide the latency of the loads. Empty if too few remain in any case.
std::optional<Tactic> streamed(Tactic tactic, const Problem& problem, const GpuProperties& gpu) {
  const Variant& variant = *tactic.variant;
  const int64_t cluster = tactic.sharing == Sharing::None ? 1 : 2;
  int64_t clusters = std::clamp<int64_t>(gpu.multiprocessors * (tactic.compact ? 2 : 1) / cluster, 1, tactic.tiles);
  // To keep its weights, a block must stay in one column of tiles, and the ring must hold whole tiles.
  const int64_t unit = tactic.keeps_weights ? tactic.blocks_of_k : 1;
  if (tactic.keeps_weights) {
    clusters -= clusters % tactic.column_tiles;
    if (clusters == 0 || clusters == tactic.tiles || unit > kMaxStages) return std::nullopt;
  }
  tactic.thread_blocks = clusters * cluster;
  const int64_t loads = ceil_div(tactic.tiles, clusters) * tactic.blocks_of_k;
  int64_t enough = std::min<int64_t>(tactic.blocks_of_k == 1 && variant.stage_bytes() > (16 << 10) ? 3 : 4, loads);

  const int64_t slab_bytes = variant.rows / 64 * problem.slab_spacing();
  if (variant.family == Family::Patch) {
    const bool has_room = 3 * slab_bytes <= ring_budget(tactic, gpu) / 2;
    tactic.slabs = std::min<int64_t>(has_room ? 3 : 2, loads / problem.taps());
    enough = std::min<int64_t>(variant.columns <= 128 ? 6 : 4, loads);
  }
  const int64_t chunks = variant.chunks();
  const int64_t warps = int64_t{4} * variant.warpgroups * variant.teams;
  const int64_t slot_bytes = warps * 16 * variant.chunk * size_of(variant.dtype);
  const int64_t tables = warps * table_bytes(static_cast<int>(size_of(variant.dtype)), variant.columns);
  int64_t other_bytes = 0;
  for (int64_t rounds = 1; rounds <= chunks && tactic.stages < enough; ++rounds) {
    tactic.slots = ceil_div(chunks, rounds);
    other_bytes = (tactic.slots * slot_bytes) + (tactic.slabs * slab_bytes) + tables;
    tactic.stages =
        std::min({loads, int64_t{kMaxStages}, (ring_budget(tactic, gpu) - other_bytes) / variant.stage_bytes()}) /
        unit * unit;
  }
  if (tactic.stages < std::min(least_stages(variant), loads)) return std::nullopt;
  tactic.shared_bytes = kBarrierBytes + (tactic.stages * variant.stage_bytes()) + other_bytes;
  return tactic;
}

void add_streamed(std::vector<Tactic>& tactics, const Variant& variant, const Problem& problem,
                  const GpuProperties& gpu) {
  if (!maps_output(problem)) return;
  const auto add = [&](const Tactic& tiled) {
    if (const std::optional<Tactic> tactic = streamed(tiled, problem, gpu)) tactics.push_back(*tactic);
  };
  const bool small = stream_residents(variant.rows * variant.columns, variant.teams) > 1;
  for (const Sharing sharing : {Sharing::None, Sharing::Input, Sharing::Weights}) {
    if (sharing == Sharing::Input && (problem.n <= variant.columns || variant.family == Family::Patch)) continue;
    if (sharing == Sharing::Weights && rows_of(variant, problem) <= variant.rows) continue;
    Tactic tiled = tiled_over({.variant = &variant, .sharing = sharing}, problem);
    for (const bool compact : {false, true}) {
      if (compact && !small) continue;
      tiled.compact = compact;
      tiled.keeps_weights = false;
      add(tiled);
      tiled.keeps_weights = true;
      if (sharing == Sharing::None && problem.groups == 1) add(tiled);
    }
  }
}

}  // namespace

std::vector<const Variant*> variants_for(const Machine& machine, DType dtype) {
  const Family tiled = tiled_family(machine, dtype);
  const bool has_hopper = tiled == Family::Mma && machine.tier == Tier::Hopper;
  std::vector<const Variant*> variants;
  for (const Variant& variant : kVariants) {
    if (variant.dtype == dtype && (variant.is_hopper() ? has_hopper : variant.family == tiled)) {
      variants.push_back(&variant);
    }
  }
  return variants;
}

std::string to_string(const Tactic& tactic) {
  std::string name = tactic.variant->function;
  if (tactic.parts > 1) name += formatted("/k{}", tactic.parts);
  if (tactic.sharing != Sharing::None) name += tactic.sharing == Sharing::Input ? "/share-input" : "/share-weights";
  if (tactic.keeps_weights) name += "/keep-weights";
  return tactic.compact ? name + "/compact" : name;
}

void add_tactics(std::vector<Tactic>& tactics, const Variant& variant, const Problem& problem,
                 const GpuProperties& gpu) {
  if (problem.sums_rows && variant.columns < kRowSumColumns) return;
  if (!variant.is_hopper()) {
    add_tiled(tactics, variant, problem, gpu);
  } else if (variant.family == Family::Patch ? maps_patches(problem) : maps_inputs(problem)) {
    (variant.family == Family::Split ? add_split : add_streamed)(tactics, variant, problem, gpu);
  }
}

}  // namespace keel::cuda::product
