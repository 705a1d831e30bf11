#include "backends/cpu/ops/gemm.h"

#include <algorithm>

#include "backends/cpu/device/weight_pool.h"
#include "os/mapped_file.h"
#include "os/memory.h"

namespace keel::cpu {
namespace {

constexpr int64_t kShallowDepth = 64;
constexpr int64_t kLongRow = 8192;
constexpr int64_t kStripsTogether = 8;
constexpr int64_t kMaxDepthBlock = 768;
static_assert(kMaxDepthBlock * sizeof(float) <= kZeroBytes);

}  // namespace

WeightBlocking weight_blocking(const Machine& machine, int64_t columns, int64_t depth) {
  const int64_t panel = machine.kernels->panel_columns;
  const int64_t block_depth = even_part(depth, kMaxDepthBlock, 4);
  // A fifth of the cache each for this block and the next leaves room for the input and the output.
  const int64_t block_floats = machine.level2_bytes / 5 / int64_t{sizeof(float)};
  const int64_t panels = std::max<int64_t>(block_floats / block_depth / panel, 1);
  return {.depth = block_depth, .columns = even_part(columns, panels * panel, panel)};
}

std::shared_ptr<float> pack_weights(const Machine& machine, const WeightView& weights, int64_t batch, int64_t columns,
                                    int64_t depth) {
  if (weights.data == nullptr) return nullptr;
  const int64_t size = packed_size(machine, columns, depth);
  const int64_t bytes = checked_mul(checked_mul(batch, size), sizeof(float));
  const auto packed = std::static_pointer_cast<float>(os::allocate(bytes));
  const int64_t panel = machine.kernels->panel_columns;
  const int64_t panels = ceil_div(columns, panel);
  // A band is a stretch of the axis that is outermost in memory.
  const int64_t bands = ceil_div(bytes, kPackingBandBytes);
  const bool is_by_depth = weights.depth_stride > weights.column_stride;
  for (int64_t band = 0; band < bands; ++band) {
    const auto stretch = [&](int64_t total, bool is_cut) {
      const int64_t first = total * band / bands;
      return is_cut ? Interval{first, (total * (band + 1) / bands) - first} : Interval{0, total};
    };
    const Interval depths = stretch(depth, is_by_depth);
    const Interval tasks = stretch(batch * panels, !is_by_depth);
    const Split split(machine, tasks.count, static_cast<double>(panel * depths.count));
    ThreadTeam team(split.threads());
    split.run(team, [&](int64_t first, int64_t end, int /*seat*/) {
      for (int64_t index = tasks.first + first; index < tasks.first + end; ++index) {
        const int64_t matrix = index / panels;
        const Interval part = part_of(columns, panel, index % panels);
        WeightView view = weights;
        view.data +=
            (matrix * columns * depth) + (part.first * view.column_stride) + (depths.first * view.depth_stride);
        float* to = packed.get() + (matrix * size) + (part.first * depth);
        machine.kernels->pack(view, part.count, depths.count, to + packed_size(machine, part.count, depths.first));
      }
    });
    os::evict_mapped({reinterpret_cast<const char*>(weights.data), batch * columns * depth * sizeof(float)});
  }
  return std::static_pointer_cast<float>(machine.weights->share(packed, bytes));
}

void TaskGrid::share(int threads, int64_t strip, int64_t panel) {
  const int64_t least_rows = std::max<int64_t>(strip, 24);
  while (threads > 1 && tasks() < int64_t{16} * threads) {
    if (tasks() % threads == 0 && tasks() >= int64_t{6} * threads) break;
    if (block_columns > panel && (block_columns >= block_rows || block_rows <= 2 * least_rows)) {
      block_columns = even_part(columns, round_up(block_columns / 2, panel), panel);
    } else if (block_rows > least_rows) {
      block_rows = even_part(rows, round_up(block_rows / 2, strip), strip);
    } else {
      break;
    }
  }
}

TaskGrid::Task TaskGrid::task(int64_t index) const {
  if (is_one_block()) return {index, {0, rows}, {0, columns}};
  const int64_t across = ceil_div(columns, block_columns);
  const int64_t down = ceil_div(rows, block_rows);
  // A thread takes neighbouring tasks, so those share the larger operand and it is read only once.
  const bool by_columns = columns > rows;
  return {index / across / down, part_of(rows, block_rows, (by_columns ? index : index / across) % down),
          part_of(columns, block_columns, (by_columns ? index / down : index) % across)};
}

void multiply_block(const KernelTable& kernels, const BlockProduct& product, WeightSource weights, PieceSource input) {
  constexpr int64_t kFloat = sizeof(float);
  constexpr int64_t kCacheLine = 64;
  const int64_t strips = std::max<int64_t>(ceil_div(product.rows, kStripRows), 1);
  const int64_t blocks = product.depth <= product.depth_block ? 1 : ceil_div(product.depth, product.depth_block);
  const int64_t prefetch_step =
      strips == 1 ? kCacheLine : std::min(ceil_div(4 * kernels.panel_columns * kFloat, strips), kCacheLine);
  // So few terms are bound by writing, and long rows are written fastest a few at a time.
  const bool streams = product.depth <= kShallowDepth / 2 && product.output_stride >= kLongRow;
  for (int64_t index = 0; index < blocks; ++index) {
    const Interval depth = part_of(product.depth, product.depth_block, index);
    const WeightBlock block = weights(depth);
    Strip strip{.columns = product.columns,
                .weights = block.panels,
                .output_stride = product.output_stride,
                .finish = product.finish,
                .prefetch_distance = block.floats_to_next * kFloat,
                .prefetch_step = block.floats_to_next != 0 ? prefetch_step : 0,
                .next_input_bytes = kStripRows * product.input_stride * kFloat,
                .are_weights_cached = product.are_weights_cached};
    // Later blocks add to what the first one stored, and only the last activates.
    if (index > 0) {
      strip.finish.bias = nullptr;
      strip.finish.addend = product.output;
      strip.finish.addend_stride = product.output_stride;
    }
    if (index + 1 < blocks) strip.finish.activation = {};
    const float* addend = strip.finish.addend;
    // Strips go through a panel together if it stays in the first-level cache, or is the only one.
    const int64_t together =
        product.columns <= kernels.panel_columns || (depth.count <= kShallowDepth && !streams) ? kStripsTogether : 1;
    for (int64_t row = 0; row < product.rows; row += strip.rows * strip.repeats) {
      const int64_t left = product.rows - row;
      strip.rows = next_strip_rows(left);
      strip.repeats = std::clamp<int64_t>((left / kStripRows) - 1, 1, together);
      strip.first_depth = block.first_depth;
      input(row, depth, strip);
      strip.output = product.output + (row * product.output_stride);
      strip.finish.addend = advanced(addend, row * strip.finish.addend_stride);
      kernels.multiply(strip);
      strip.prefetch_distance += strip.repeats * strip.prefetch_step * depth.count / 4;
    }
  }
}

}  // namespace keel::cpu
