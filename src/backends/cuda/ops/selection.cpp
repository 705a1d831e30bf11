// Launches the kernels of kernels/selection.h for Sort, CumSum, NonZero, Scatter and NMS.
#include "backends/cuda/kernels/selection.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <numeric>
#include <optional>
#include <utility>

#include "backends/cuda/ops/makers.h"
#include "backends/cuda/ops/simple_kernel.h"
#include "base/checked.h"

namespace keel::cuda {
namespace {

FunctionSlot typed(KernelLoader& loader, const std::string& family, std::string_view name, DType dtype) {
  return loader.precompiled(family, Tier::Fma, formatted("{}_{}", name, type_tag(dtype)));
}

// The product of the sizes, which must fit a kernel's index.
template <class... Sizes>
uint32_t elements(Sizes... sizes) {
  return index_sized(checked_product(std::array<int64_t, sizeof...(Sizes)>{sizes...}), "elements");
}

template <class Params>
void launch_flat(CudaStream& stream, const FunctionSlot& function, const Params& params) {
  stream.launch(*function, {.blocks = {ceil_div(params.threads, kSelectionThreads)}, .threads = {kSelectionThreads}},
                params);
}

int64_t padded(int64_t bytes) { return round_up(bytes, 64); }
void* after(void* memory, int64_t bytes) { return static_cast<std::byte*>(memory) + padded(bytes); }

class Sorter {
 public:
  Sorter(KernelLoader& loader, DType dtype, bool descending)
      : counting_(typed(loader, "sort", "sort_counting", dtype)),
        tiles_(typed(loader, "sort", "sort_tiles", dtype)),
        picking_(typed(loader, "sort", "sort_picking", dtype)),
        best_(typed(loader, "sort", "sort_best", dtype)),
        best_items_(loader.precompiled("sort", Tier::Fma, "sort_best_items")),
        merge_(loader.precompiled("sort", Tier::Fma, "sort_merge")),
        multiprocessors_(loader.machine().gpu.multiprocessors),
        descending_(descending) {}

  // Two arrays of items, which the merges pass between.
  static int64_t workspace_bytes(int64_t rows, int64_t columns) {
    return columns <= kSortTile ? 0 : 2 * int64_t{sizeof(SortItem)} * elements(rows, columns);
  }

  void run(CudaStream& stream, uint32_t rows, uint32_t columns, const void* keys, void* order, void* workspace) const {
    SortParams params{.from = keys,
                      .order = static_cast<int64_t*>(order),
                      .threads = rows * columns,
                      .rows = rows,
                      .columns = columns,
                      .run = std::min<uint32_t>(std::bit_ceil(columns), kSortTile),
                      .descending = descending_};
    if (is_quicker_counted(rows, columns)) {
      return stream.launch(
          *counting_, {.blocks = {rows * ceil_div(columns, kCountedKeys)}, .threads = {kSelectionThreads}}, params);
    }
    auto* const items = static_cast<SortItem*>(workspace);
    params.to = params.run >= columns ? nullptr : items;
    const int64_t tiles = ceil_div(rows * round_up(columns, params.run), kSortTile);
    stream.launch(*tiles_, {.blocks = {tiles}, .threads = {kSortTile / 2}}, params);
    for (; params.run < columns; params.run *= 2) {
      SortItem* const spare = params.to == items ? items + params.threads : items;
      params.from = std::exchange(params.to, 2 * params.run >= columns ? nullptr : spare);
      launch_flat(stream, merge_, params);
    }
  }

  // Writes at least the first `keep` of each row's order, where 0 < keep <= columns.
  void run_first(CudaStream& stream, uint32_t rows, uint32_t columns, uint32_t keep, const void* keys, void* order,
                 void* workspace) const {
    constexpr int64_t kWarp = 32;
    constexpr int64_t kMostPicked = 16;
    constexpr int64_t kMostPickingSteps = 256;
    SortParams params{.from = keys,
                      .order = static_cast<int64_t*>(order),
                      .rows = rows,
                      .columns = columns,
                      .keep = keep,
                      .order_columns = columns,
                      .descending = descending_};
    // With few rows, picking is bound by latency and other ways use more of the GPU.
    const int64_t steps = keep * ceil_div(columns, kWarp) * (rows < multiprocessors_ / 4 ? 4 : 1);
    if (keep <= kMostPicked && steps <= kMostPickingSteps && columns >= kWarp / 2 * keep) {
      return stream.launch(
          *picking_, {.blocks = {ceil_div(rows, kSelectionThreads / kWarp)}, .threads = {kSelectionThreads}}, params);
    }
    if (columns <= kSortTile || keep > kSortTile / 4 || is_quicker_counted(rows, columns))
      return run(stream, rows, columns, keys, order, workspace);
    // Each round leaves at most half of its items.
    auto* const items = static_cast<SortItem*>(workspace);
    for (const FunctionSlot* function = &best_; params.from != nullptr; function = &best_items_) {
      params.run = std::min<uint32_t>(std::bit_ceil(params.columns), kSortTile);
      const auto runs = static_cast<uint32_t>(ceil_div(params.columns, params.run));
      SortItem* const spare = params.to == items ? items + (size_t{rows} * columns) : items;
      params.to = runs > 1 ? spare : nullptr;
      const int64_t tiles = ceil_div(int64_t{rows} * runs * params.run, kSortTile);
      stream.launch(**function, {.blocks = {tiles}, .threads = {kSortTile / 2}}, params);
      params.from = params.to;
      params.columns = runs * keep;
    }
  }

 private:
  // Counting compares all pairs, but on the whole GPU and in one step.
  [[nodiscard]] bool is_quicker_counted(int64_t rows, int64_t columns) const {
    constexpr int64_t kPairsPerMultiprocessor = 200'000;
    constexpr int64_t kPairsToStart = 2048;  // what a key costs besides its comparisons
    return columns >= kSelectionThreads &&
           rows * columns * (columns + kPairsToStart) <= kPairsPerMultiprocessor * multiprocessors_;
  }

  FunctionSlot counting_;
  FunctionSlot tiles_;
  FunctionSlot picking_;
  FunctionSlot best_;
  FunctionSlot best_items_;
  FunctionSlot merge_;
  int64_t multiprocessors_;
  bool descending_;
};

// How x[outer, length, inner] is cut. One chunk is enough when the other axes give the GPU enough threads, or when
// walking it takes less than the two further launches.
ScanParams cut_into_chunks(uint32_t lines, uint32_t length, uint32_t inner) {
  constexpr uint32_t kChunk = 16;
  constexpr uint32_t kEnoughLines = 1 << 15;
  const uint32_t chunk = lines >= kEnoughLines || length <= 4 * kChunk ? length : kChunk;
  const auto chunks = static_cast<uint32_t>(length == 0 ? 1 : ceil_div(length, chunk));
  return {.threads = lines * chunks, .length = length, .inner = inner, .chunk = chunk, .chunks = chunks};
}

// Totals each chunk, scans those totals in the same way, and then finishes each chunk from where the one before ends.
class Scanner {
 public:
  struct Passes {
    FunctionSlot totals, finish;
  };

  Scanner(KernelLoader& loader, DType dtype)
      : sums_{.totals = typed(loader, "scan", "chunk_totals", dtype),
              .finish = typed(loader, "scan", "chunk_scan", dtype)},
        line_(typed(loader, "scan", "line_scan", dtype)),
        element_bytes_(size_of(dtype)) {}

  [[nodiscard]] int64_t workspace_bytes(const ScanParams& params) const {
    return params.chunks == 1 ? 0 : (2 * padded(params.threads * element_bytes_)) + workspace_bytes(of_totals(params));
  }

  void run(CudaStream& stream, const ScanParams& params, void* workspace) const {
    if (params.inner != 1 || params.chunks == 1 || params.chunks > kSelectionThreads)
      return run(stream, sums_, params, workspace);
    stream.launch(*line_, {.blocks = {params.threads / params.chunks}, .threads = {round_up(params.chunks, 32)}},
                  params);
  }

  void run(CudaStream& stream, const Passes& passes, ScanParams params, void* workspace) const {
    if (params.chunks > 1) {
      ScanParams totalling = params;
      totalling.y = workspace;
      launch_flat(stream, passes.totals, totalling);
      ScanParams upper = of_totals(params);
      upper.x = workspace;
      upper.y = after(workspace, params.threads * element_bytes_);
      run(stream, upper, after(upper.y, params.threads * element_bytes_));
      params.earlier = upper.y;
    }
    launch_flat(stream, passes.finish, params);
  }

 private:
  static ScanParams of_totals(const ScanParams& params) {
    return cut_into_chunks(params.threads / params.chunks, params.chunks, params.inner);
  }

  Passes sums_;
  FunctionSlot line_;
  int64_t element_bytes_;
};

ScatterParams scatter_sizes(const operation::Scatter& scatter, SymbolValues symbols) {
  const int64_t rows = scatter.rows.evaluate(symbols);
  const int64_t columns = scatter.columns.evaluate(symbols);
  const int64_t updates = scatter.updates.evaluate(symbols);
  elements(std::max(rows, updates), columns);
  // Rows that are only copied move in the widest units that divide them.
  const int64_t row_bytes = columns * size_of(scatter.dtype);
  const int64_t unit_bytes = scatter.combine ? size_of(scatter.dtype) : std::gcd(row_bytes, 16);
  return {.rows = static_cast<uint32_t>(rows),
          .units = static_cast<uint32_t>(row_bytes / unit_bytes),
          .unit_bytes = static_cast<uint32_t>(unit_bytes),
          .update_count = static_cast<uint32_t>(updates),
          .combine = scatter.combine.value_or(ReduceOp::Sum)};
}

// The workspace starts with the word for `halted`.
ScatterParams with_operands(ScatterParams params, const CudaStream& stream, Addresses operands, void* workspace) {
  params.data = operands[0];
  params.indices = static_cast<const int64_t*>(operands[1]);
  params.updates = operands[2];
  params.y = operands[3];
  params.fault = std::bit_cast<const uint32_t*>(stream.fault_address());
  params.halted = params.y == params.data ? static_cast<uint32_t*>(workspace) : nullptr;
  return params;
}

std::unique_ptr<Kernel> make_replacing(KernelLoader& loader, const operation::Scatter& scatter) {
  const FunctionSlot prepare = loader.precompiled("scatter", Tier::Fma, "scatter_prepare");
  const FunctionSlot claim = loader.precompiled("scatter", Tier::Fma, "scatter_claim");
  const FunctionSlot replace = loader.precompiled("scatter", Tier::Fma, "scatter_replace");
  const FunctionSlot update = loader.precompiled("scatter", Tier::Fma, "scatter_update");
  const FunctionSlot update_few = loader.precompiled("scatter", Tier::Fma, "scatter_few");
  return simple_kernel([=](SymbolValues symbols) -> BoundWork {
    const ScatterParams sizes = scatter_sizes(scatter, symbols);
    const int64_t claim_bytes = sizes.rows * int64_t{sizeof(uint32_t)};
    return {"scatter", padded(sizeof(uint32_t)) + claim_bytes,
            [=](CudaStream& stream, Addresses operands, void* workspace) {
              ScatterParams params = with_operands(sizes, stream, operands, workspace);
              const bool is_in_place = params.halted != nullptr;
              params.threads = params.update_count * params.units;
              // Each thread of this kernel reads the later indices, and each warp reads the host's memory.
              if (is_in_place && params.update_count <= 64 && params.threads <= 4096)
                return launch_flat(stream, update_few, params);
              params.claims = static_cast<uint32_t*>(after(workspace, sizeof(uint32_t)));
              params.threads = params.update_count;
              is_in_place ? launch_flat(stream, prepare, params) : stream.zero_fill(params.claims, claim_bytes);
              launch_flat(stream, claim, params);
              params.threads = (is_in_place ? params.update_count : params.rows) * params.units;
              launch_flat(stream, is_in_place ? update : replace, params);
            }};
  });
}

class FixedPointSums {
 public:
  explicit FixedPointSums(KernelLoader& loader)
      : clear_(loader.precompiled("scatter", Tier::Fma, "scatter_sum_clear")),
        scale_(loader.precompiled("scatter", Tier::Fma, "scatter_sum_scale")),
        add_(loader.precompiled("scatter", Tier::Fma, "scatter_sum_add")),
        finish_(loader.precompiled("scatter", Tier::Fma, "scatter_sum_finish")) {}

  // These passes visit all of y, and a sort costs little beside the additions if rows are long.
  static bool beats_sorting(const ScatterParams& sizes) {
    constexpr int64_t kLongestRow = 16;
    constexpr int64_t kElementsPerUpdate = 16;
    return sizes.update_count > kSortTile && sizes.units <= kLongestRow &&
           int64_t{sizes.rows} * sizes.units <= kElementsPerUpdate * sizes.update_count;
  }

  [[nodiscard]] BoundWork bind(const ScatterParams& sizes) const {
    const uint32_t count = sizes.rows * sizes.units;
    const int64_t largest_bytes = count * int64_t{sizeof(uint32_t)};
    return {"scatter sums", padded(sizeof(uint32_t)) + padded(largest_bytes) + (count * int64_t{sizeof(uint64_t)}),
            [=, *this](CudaStream& stream, Addresses operands, void* workspace) {
              ScatterSumParams params{with_operands(sizes, stream, operands, workspace)};
              params.largest = static_cast<uint32_t*>(after(workspace, sizeof(uint32_t)));
              params.sums = static_cast<unsigned long long*>(after(params.largest, largest_bytes));
              params.bits = 63 - static_cast<int>(std::bit_width(sizes.update_count));
              const auto launch = [&](const FunctionSlot& function, uint32_t threads) {
                params.threads = threads;
                launch_flat(stream, function, params);
              };
              launch(clear_, count);
              launch(scale_, sizes.update_count * sizes.units);
              launch(add_, sizes.update_count * sizes.units);
              launch(finish_, count);
            }};
  }

 private:
  FunctionSlot clear_, scale_, add_, finish_;
};

std::unique_ptr<Kernel> make_combining(KernelLoader& loader, const operation::Scatter& scatter) {
  const Sorter sorter(loader, DType::I64, false);
  const FunctionSlot prepare = loader.precompiled("scatter", Tier::Fma, "scatter_prepare");
  const FunctionSlot combine = typed(loader, "scatter", "scatter_combine", scatter.dtype);
  std::optional<FixedPointSums> sums;
  if (scatter.dtype == DType::F32 && scatter.combine == ReduceOp::Sum) sums.emplace(loader);
  return simple_kernel([=](SymbolValues symbols) -> BoundWork {
    const ScatterParams sizes = scatter_sizes(scatter, symbols);
    if (sums && FixedPointSums::beats_sorting(sizes)) return sums->bind(sizes);
    const int64_t order_bytes = sizes.update_count * int64_t{sizeof(int64_t)};
    return {"scatter sorted",
            padded(sizeof(uint32_t)) + padded(order_bytes) + Sorter::workspace_bytes(1, sizes.update_count),
            [=](CudaStream& stream, Addresses operands, void* workspace) {
              ScatterParams params = with_operands(sizes, stream, operands, workspace);
              if (params.halted != nullptr) {
                params.threads = std::min(params.update_count, 1U);
                launch_flat(stream, prepare, params);
              } else {
                stream.copy(params.y, params.data, int64_t{params.rows} * params.units * params.unit_bytes);
              }
              void* const order = after(workspace, sizeof(uint32_t));
              sorter.run(stream, 1, params.update_count, params.indices, order, after(order, order_bytes));
              params.order = static_cast<const int64_t*>(order);
              params.threads = params.update_count * params.units;
              launch_flat(stream, combine, params);
            }};
  });
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::Sort& sort) {
  const Sorter sorter(loader, sort.dtype, sort.descending);
  return simple_kernel([=](SymbolValues symbols) -> BoundWork {
    const uint32_t rows = elements(sort.rows.evaluate(symbols));
    const uint32_t columns = elements(sort.columns.evaluate(symbols));
    elements(rows, columns);
    const auto keep =
        static_cast<uint32_t>(std::clamp<int64_t>(sort.keep ? sort.keep->evaluate(symbols) : columns, 0, columns));
    return {"sort", Sorter::workspace_bytes(rows, columns),
            [=](CudaStream& stream, Addresses operands, void* workspace) {
              if (keep > 0) sorter.run_first(stream, rows, columns, keep, operands[0], operands[1], workspace);
            }};
  });
}

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::CumSum& sum) {
  const Scanner scanner(loader, sum.dtype);
  return simple_kernel([=](SymbolValues symbols) -> BoundWork {
    const uint32_t inner = elements(sum.inner.evaluate(symbols));
    const uint32_t length = elements(sum.length.evaluate(symbols));
    const uint32_t lines = elements(sum.outer.evaluate(symbols), inner, length) / length;
    ScanParams params = cut_into_chunks(lines, length, inner);
    return {"cumsum", scanner.workspace_bytes(params),
            [=](CudaStream& stream, Addresses operands, void* workspace) mutable {
              params.x = operands[0];
              params.y = operands[1];
              scanner.run(stream, params, workspace);
            }};
  });
}

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::NonZero& nonzero) {
  const Scanner scanner(loader, DType::I32);
  const Scanner::Passes passes{.totals = loader.precompiled("scan", Tier::Fma, "chunk_totals_Bool"),
                               .finish = loader.precompiled("scan", Tier::Fma, "chunk_nonzero")};
  return simple_kernel([=](SymbolValues symbols) -> BoundWork {
    ScanParams params = cut_into_chunks(1, elements(nonzero.size.evaluate(symbols)), 1);
    return {"nonzero", scanner.workspace_bytes(params),
            [=](CudaStream& stream, Addresses operands, void* workspace) mutable {
              params.x = operands[0];
              params.y = operands[1];
              params.count = static_cast<int64_t*>(operands[2]);
              scanner.run(stream, passes, params, workspace);
            }};
  });
}

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::Scatter& scatter) {
  return scatter.combine ? make_combining(loader, scatter) : make_replacing(loader, scatter);
}

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::NonMaxSuppression& nms) {
  const FunctionSlot function = loader.precompiled("nms", Tier::Fma, "nms");
  return simple_kernel([=](SymbolValues symbols) -> BoundWork {
    const int64_t rows = nms.rows.evaluate(symbols);
    const int64_t boxes = elements(nms.boxes.evaluate(symbols));
    const int64_t limit = std::clamp<int64_t>(nms.limit.evaluate(symbols), 0, boxes);
    return {"nms", 4 * int64_t{sizeof(float)} * elements(rows, limit),
            [=](CudaStream& stream, Addresses operands, void* workspace) {
              stream.launch(*function, {.blocks = {rows}, .threads = {kNmsThreads}},
                            NmsParams{.boxes = operands[0],
                                      .candidates = static_cast<const uint8_t*>(operands[1]),
                                      .threshold = static_cast<const float*>(operands[2]),
                                      .kept = static_cast<uint8_t*>(operands[3]),
                                      .kept_boxes = workspace,
                                      .count = static_cast<uint32_t>(boxes),
                                      .limit = static_cast<uint32_t>(limit)});
            }};
  });
}

}  // namespace keel::cuda
