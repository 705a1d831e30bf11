// The GEMV kernel, for any arithmetic; params.h has the terms. A warp loads each segment into registers while it
// multiplies the one before, and its first before it waits for the kernel ahead, so memory stays busy between the two.
// The lone kernel has registers for only one segment, but that is twice as long.
#pragma once

#include "backends/cuda/kernels/gemv/input.cuh"
#include "backends/cuda/kernels/product/activation.cuh"

namespace keel::cuda::gemv {

// The next kernel may start when a warp has this many segments left. Its first loads then fall where memory would be
// idle, and do not compete with this kernel's.
constexpr int kLeadSegments = 2;

template <class Math>
class Block {
  using F = typename Math::Format;
  using T = typename F::T;
  static constexpr bool kIsLone = F::kSteps == kLoneSteps;

 public:
  KEEL_DEVICE Block(const Params& p, char* shared)
      : p_(p),
        shared_(shared),
        matrix_(p.matrices[(blockIdx.y >= p.matrices[1].first_block) + (blockIdx.y >= p.matrices[2].first_block)]),
        lower_(p.gated ? p.matrices[1] : matrix_),
        tile_shift_(p.gated ? 3 : 4),
        first_row_(blockIdx.x * p.group_rows),
        rows_(min(p.group_rows, p.rows - first_row_)) {
    const int index = blockIdx.y - matrix_.first_block;
    first_column_ = index * matrix_.columns + min(index, matrix_.longer_blocks);
    columns_ = matrix_.columns + (index < matrix_.longer_blocks ? 1 : 0);
    // Reading the thread's index again in each turn of the loop would be slow.
    asm volatile("" : "+r"(quarter_));
  }

  KEEL_DEVICE void run() {
    const int warp = product::warp_index();
    const int tiles = ((columns_ - 1) >> tile_shift_) + 1;
    const int count = min(p_.run.value, tiles * p_.segments.value - warp * p_.run.value);
    const auto [first_tile, first_segment] = divide(warp * p_.run.value, p_.segments);
    Input<F, Math::kInterleaves> input(p_, shared_, first_row_, rows_);
    Math math(p_, shared_ + quarter_ * kVectorBytes, rows_);
    Result result;
    if (!p_.constant_operands) wait_for_earlier_kernels();

    for (int chunk = 0; chunk < p_.chunks; ++chunk) {
      Place used{first_tile, first_segment};
      Source loaded{used};
      Segment next;
      enter_tile(loaded);
      if (count > 0) load(next, chunk, loaded);
      input.prepare(chunk);
      if (chunk == 0) result = locate(threadIdx.x);
      wait_for_earlier_kernels();
      input.start(chunk);
      const int signal_at = chunk == p_.chunks - 1 && !kIsLone ? kLeadSegments : -1;
      if (kIsLone || (signal_at >= 0 && count <= signal_at)) let_next_kernel_start();
      if (chunk == 0) load_residual(result);
      if (kIsLone && chunk == 0) prefetch(warp);
      input.finish(chunk);
#pragma unroll 1
      for (int left = count; left > 0; --left) {
        const Segment segment = next;
        if (!kIsLone && left == signal_at) let_next_kernel_start();
        if (!kIsLone && left > 1) load(next, chunk, loaded);
#pragma unroll
        for (int step = 0; step < F::kSteps; ++step)
          math.add_step(p_, segment.pieces[step], used.segment * F::kSteps + step,
                        block_of(piece_at(chunk, used, step)));
        if (kIsLone && left > 1) load(next, chunk, loaded);
        const int tile = used.tile;
        if (advance(used) || left == 1) math.flush(sums() + slot(tile, warp), chunk == 0);
      }
      __syncthreads();
    }

#pragma unroll 1
    for (int index = threadIdx.x + kThreads;; index += kThreads) {
      if (result.parts > 0) finish(result);
      if (index >= (tiles * p_.group_rows) << tile_shift_) break;
      result = locate(index);
      load_residual(result);
    }
  }

 private:
  struct Segment {
    Piece<F> pieces[F::kSteps][2];  // of each half of the tile
  };

  struct Place {
    int tile, segment;
  };

  struct Source : Place {
    Weights rows[2];  // this lane's, in each half of the tile
  };

  // What finishing one element of y needs. A thread works out its first while it has nothing else to do.
  struct Result {
    int parts = 0;  // 0 if there is no such element
    int first_part = 0;
    int offset = 0;
    float bias = 0;
    uint32_t other = 0;  // the bits of the residual, or of the second matrix's bias
  };

  // Returns whether a new tile begins.
  KEEL_DEVICE bool advance(Place& place) const {
    if (++place.segment != p_.segments.value) return false;
    place = {place.tile + 1, 0};
    return true;
  }

  KEEL_DEVICE int piece_at(int chunk, const Place& place, int step) const {
    return ((chunk * p_.segments.value + place.segment) * F::kSteps + step) * 4 + quarter_;
  }

  KEEL_DEVICE int block_of(int piece) const { return __umulhi(2 * min(piece, p_.pieces - 1), p_.block_multiplier); }

  // The block's last row stands in for those past the end.
  KEEL_DEVICE int weight_row(int tile, int half, int within) const {
    return first_column_ + min((tile << tile_shift_) + (p_.gated ? 0 : 8 * half) + within, columns_ - 1);
  }

  KEEL_DEVICE void enter_tile(Source& source) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      source.rows[half] = from_row<T>((half == 0 ? matrix_ : lower_).weights, p_.storage,
                                      weight_row(source.tile, half, threadIdx.x % 32 / 4));
    }
  }

  KEEL_DEVICE void load(Segment& segment, int chunk, Source& source) const {
#pragma unroll
    for (int i = 0; i < 2 * F::kSteps; ++i) {
      const Weights& row = source.rows[i / F::kSteps];
      Piece<F>& piece = segment.pieces[i % F::kSteps][i / F::kSteps];
      const int index = piece_at(chunk, source, i % F::kSteps);
      // Past the end of a row x is zeros. Packed weights repeat their last piece there, since fields are finite.
      if constexpr (F::kBits == 0) {
        piece = {};
        if (index < p_.pieces) piece.load(row.bytes, index);
      } else {
        piece.load(row.bytes, min(index, p_.pieces - 1));
        piece.parameters.load(row, p_.storage, block_of(index));
      }
    }
    if (advance(source)) enter_tile(source);
  }

  // The rows are spread over all the tiles, so that memory still has work while they are read from the L2 cache.
  KEEL_DEVICE void prefetch(int warp) const {
#pragma unroll 1
    for (int i = warp; i < p_.prefetched.value; i += kWarps) {
      const int row = first_column_ + (i * columns_ >> p_.prefetched.shift);
      prefetch_run(from_row<T>(matrix_.weights, p_.storage, row).bytes, p_.storage.row_bytes);
      if (p_.gated) prefetch_run(from_row<T>(lower_.weights, p_.storage, row).bytes, p_.storage.row_bytes);
    }
  }

  KEEL_DEVICE float* sums() const { return reinterpret_cast<float*>(shared_ + p_.sums_offset); }

  // Both numbers only grow along the block's segments, so their sum tells the slots apart.
  KEEL_DEVICE int slot(int tile, int warp) const { return (tile + warp) * p_.group_rows * kTileRows; }

  KEEL_DEVICE Result locate(int index) const {
    const int within = index & ((1 << tile_shift_) - 1);
    const int row = index >> tile_shift_ & (p_.group_rows - 1);
    const int tile = index >> tile_shift_ >> (31 - __clz(p_.group_rows));
    const int column = first_column_ + (tile << tile_shift_) + within;
    const int first_warp = divide(tile * p_.segments.value, p_.run).quotient;
    Result result{.first_part = slot(tile, first_warp) + row * kTileRows + within,
                  .offset = (first_row_ + row) * matrix_.n + column};
    if (row < rows_ && column < first_column_ + columns_) {
      result.parts = divide((tile + 1) * p_.segments.value - 1, p_.run).quotient - first_warp + 1;
      if (matrix_.bias != nullptr) result.bias = matrix_.bias[column];
      if (p_.gated && lower_.bias != nullptr) result.other = load_bits<float>(lower_.bias, column);
    }
    // This keeps the compiler from putting the work off.
    asm volatile("" : "+r"(result.parts), "+r"(result.first_part), "+r"(result.offset));
    return result;
  }

  KEEL_DEVICE void load_residual(Result& result) const {
    if (result.parts > 0 && matrix_.residual != nullptr) result.other = load_bits<T>(matrix_.residual, result.offset);
  }

  KEEL_DEVICE void finish(const Result& result) const {
    float totals[2] = {};
#pragma unroll
    for (int i = 0; i < kWarps; ++i) {
      const float* part = sums() + result.first_part + slot(0, i);
      totals[0] += i < result.parts ? part[0] : 0;
      totals[1] += i < result.parts && p_.gated ? part[8] : 0;
    }
    float value[] = {fmaf(matrix_.scale, totals[0], result.bias) + (p_.gated ? 0 : from_bits<T>(result.other))};
    product::activate<T>(matrix_.activation, value);
    if (p_.gated) value[0] *= fmaf(lower_.scale, totals[1], from_bits<float>(result.other));
    static_cast<T*>(matrix_.y)[result.offset] = static_cast<T>(value[0]);
  }

  const Params& p_;
  char* shared_;
  const Matrix& matrix_;
  const Matrix& lower_;  // has the lower half of each tile
  int tile_shift_;       // log2 of the results that a tile gives for each row of x
  int first_row_, rows_;
  int first_column_, columns_;
  int quarter_ = threadIdx.x % 4;  // which piece of a step this lane has
};

}  // namespace keel::cuda::gemv

#define KEEL_DEFINE_GEMV_AS(name, resident, ...)                                          \
  extern "C" __global__ void __launch_bounds__(kThreads, resident) name(const Params p) { \
    extern __shared__ uint4 shared[];                                                     \
    Block<__VA_ARGS__>(p, reinterpret_cast<char*>(shared)).run();                         \
  }

// Two blocks fit a multiprocessor: this kernel's, and the next one's.
#define KEEL_DEFINE_GEMV(Math, type, bits, piece, zero_points) \
  KEEL_DEFINE_GEMV_AS(gemv_##type##_##bits##_##piece##_##zero_points, 2, Math<Format<type, bits, piece, zero_points>>)
