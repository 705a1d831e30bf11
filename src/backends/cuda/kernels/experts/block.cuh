// The product with chosen experts, for any arithmetic; params.h has the terms. A warp loads each stage of weights into
// registers while it multiplies the one before, and the block copies each chunk of x while it uses the one before.
#pragma once

#include "backends/cuda/kernels/experts/params.h"
#include "backends/cuda/kernels/gemv/input.cuh"
#include "backends/cuda/kernels/product/activation.cuh"

namespace keel::cuda::experts {

using gemv::kTileRows;
using gemv::kVectorBytes;
using product::divide;

KEEL_DEVICE constexpr int log2_of(int power) { return power == 1 ? 0 : 1 + log2_of(power / 2); }

KEEL_DEVICE int log2_above(int count) { return 32 - __clz(count - 1); }

struct Member {
  int choice;
  int first_vector;  // of its row of x
};

// The part of a storage that decoding a zero point needs.
KEEL_DEVICE constexpr gemv::Storage byte_zero_points() { return {.zero_bits = 8}; }

// The upper half of a tile has the even rows of weights, so that a gate and what it gates end in one thread.
template <class Math>
class Block {
  using F = typename Math::Format;
  using X = typename Math::Input;
  static constexpr Tiling kTiling = Math::kTiling;
  static constexpr int kRows = kTiling.rows, kTiles = kTiling.tiles, kSteps = kTiling.steps;
  static constexpr int kColumns = kTiling.columns(), kSumsPitch = kTiling.sums_pitch();
  static constexpr int kPieceVectors = F::kPiece * sizeof(X) / kVectorBytes;  // of x
  static constexpr int kStepVectors = 4 * kPieceVectors;
  // Each warp then has rows of weights to itself, and a chunk is one stage.
  static constexpr bool kIsLarge = kTiles > 1;

 public:
  KEEL_DEVICE Block(const Params& p, char* shared, Member* members) : p_(p), shared_(shared), members_(members) {}

  KEEL_DEVICE void run() {
    const auto [group, column_block] = divide(blockIdx.x, p_.blocks_per_group);
    const int first_column = column_block * (kWarps * kColumns >> split_shift_);
    const int warp = product::warp_index();
    part_ = warp & ((1 << split_shift_) - 1);
    // Working these out again in each turn of the loop would be slow.
    asm volatile("" : "+r"(quarter_), "+r"(part_));
    wait_for_earlier_kernels();
    if (!find_group(group)) return;
    const int own_row = first_column + (warp >> split_shift_) * kColumns + threadIdx.x % 32 / 4 * 2;
    // The expert's last row stands in for those past it.
#pragma unroll
    for (int half = 0; half < 2 * kTiles; ++half)
      weight_rows_[half] = expert_ * p_.n + min(own_row + half / 2 * kTileRows + half % 2, p_.n - 1);
    Stage next;
    load(next, 0);

    // A thread finishes the same two columns of some rows.
    const int pair_shift = log2_of(kWarps * kColumns / 2) - split_shift_;
    const int own_column = 2 * (threadIdx.x & ((1 << pair_shift) - 1));
    float bias[2] = {};
#pragma unroll
    for (int i = 0; i < 2 && p_.bias != nullptr; ++i)
      bias[i] = p_.bias[expert_ * p_.n + min(first_column + own_column + i, p_.n - 1)];

    Math math(rows_);
    multiply(math, next);
    // Blocks of the next kernel that came earlier would crowd the multiprocessors that happen to have room.
    let_next_kernel_start();
    __syncthreads();
    math.store(sums() + warp * kColumns, kSumsPitch);
    __syncthreads();
#pragma unroll 1
    for (int row = threadIdx.x >> pair_shift; row < rows_ && first_column + own_column < p_.n;
         row += kThreads >> pair_shift) {
      const float* parts = sums() + row * kSumsPitch + (own_column / kColumns * kColumns << split_shift_);
      float2 total{bias[0], bias[1]};
#pragma unroll 1
      for (int part = 0; part < 1 << split_shift_; ++part) {
        const float2 sum = *reinterpret_cast<const float2*>(parts + part * kColumns + own_column % kColumns);
        total = {total.x + sum.x, total.y + sum.y};
      }
      finish(total, members_[row].choice, first_column + own_column);
    }
  }

 private:
  struct Stage {
    gemv::Piece<F> pieces[kSteps][kTiles][2];
  };

  KEEL_DEVICE void add_member(int place, int choice) const {
    members_[place] = {
        choice, static_cast<int>(static_cast<unsigned>(divide(choice, p_.choices_per_row).quotient) * p_.vectors)};
  }

  // Without a sort, the first choice of each group does its work. The members may be read after the next barrier.
  KEEL_DEVICE bool find_group(int index) {
    if (p_.groups != nullptr) {
      const Group group = p_.groups[index];
      if (threadIdx.x < kRows) add_member(threadIdx.x, p_.members[index * kRows + threadIdx.x]);
      expert_ = group.expert;
      rows_ = group.rows;
      return rows_ > 0;
    }
    const auto expert_of = [&](int choice) { return choice < p_.choices ? static_cast<int>(p_.chosen[choice]) : -1; };
    const int low = expert_of(threadIdx.x % 32);
    const int high = expert_of(threadIdx.x % 32 + 32);
    expert_ = expert_of(index);
    const uint64_t alike = __ballot_sync(~0U, low == expert_) | uint64_t{__ballot_sync(~0U, high == expert_)} << 32;
    const auto before = [&](int choice) { return __popcll(alike & ((uint64_t{1} << choice) - 1)); };
    if (before(index) % kRows != 0) return false;
    rows_ = min(__popcll(alike >> index), kRows);
    if (threadIdx.x < kMostUnsorted && (alike >> threadIdx.x & 1) != 0) {
      const unsigned place = before(threadIdx.x) - before(index);
      if (place < kRows) add_member(place, threadIdx.x);
    }
    return true;
  }

  KEEL_DEVICE int first_step(int stage) const { return ((stage << split_shift_) + part_) * kSteps; }

  // Past the end of a row x is zeros, so packed weights, which are finite, may repeat their last piece there.
  KEEL_DEVICE void load(Stage& stage, int index) const {
#pragma unroll
    for (int i = 0; i < 2 * kTiles * kSteps; ++i) {
      const unsigned row = weight_rows_[i / kSteps];
      gemv::Piece<F>& piece = stage.pieces[i % kSteps][i / kSteps / 2][i / kSteps % 2];
      const int own = 4 * (first_step(index) + i % kSteps) + quarter_;
      if constexpr (F::kBits == 0) {
        piece = {};
        if (own < p_.pieces) piece.load(p_.weights.bytes, row * p_.pieces + own);
      } else {
        const unsigned block = row * p_.blocks + divide(min(own, p_.pieces - 1), p_.pieces_per_block).quotient;
        piece.load(p_.weights.bytes, row * p_.pieces + min(own, p_.pieces - 1));
        piece.parameters.load(p_.weights, {}, block);
        piece.parameters.zero_point = 1 << (F::kBits - 1);
        if (F::kZeroPoints && p_.weights.zero_points != nullptr)
          piece.parameters.zero_point = static_cast<uint8_t>(p_.weights.zero_points[block]);
      }
    }
  }

  // Fewer rows leave room for longer chunks.
  KEEL_DEVICE void multiply(Math& math, Stage& next) {
    const int chunk_shift = kIsLarge ? 0 : min(log2_of(kRows) - log2_above(rows_), log2_above(p_.stages));
    vector_shift_ = chunk_shift + split_shift_ + log2_of(kSteps * kStepVectors);
    __syncthreads();
    start_chunk(0);
#pragma unroll 1
    for (int index = 0; index < p_.stages; ++index) {
      const Stage stage = next;
      const int chunk = index >> chunk_shift;
      const int within = index - (chunk << chunk_shift);
      // After the loads, this would wait for those too.
      if (within == 0) gemv::wait_for_copies();
      if (index + 1 < p_.stages) load(next, index + 1);
      if (within == 0) {
        finish_chunk(chunk);
        if (index + (1 << chunk_shift) < p_.stages) start_chunk(chunk + 1);
      }
      const char* x = buffer(chunk) + (first_step(within) * kStepVectors + quarter_) * kVectorBytes;
      if (kIsLarge || 4 * first_step(index) < p_.pieces) math.add_stage(stage.pieces, x, pitch());
    }
  }

  KEEL_DEVICE char* buffer(unsigned chunk) const { return shared_ + chunk % 2 * p_.buffer_bytes; }
  KEEL_DEVICE int pitch() const { return (kVectorBytes << vector_shift_) + kRowPadding; }
  KEEL_DEVICE float* sums() const { return reinterpret_cast<float*>(shared_); }

  // The rows of a chunk are laid out as gemv::Input's. Each thread has every kThreads-th of their vectors.
  KEEL_DEVICE uint4& place_of(int chunk, unsigned item) const {
    return *reinterpret_cast<uint4*>(buffer(chunk) + item * kVectorBytes + (item >> vector_shift_) * kRowPadding);
  }

  KEEL_DEVICE void start_vector(int chunk, unsigned item, unsigned first_vector) const {
    const unsigned within = item % kStepVectors;
    const unsigned vector = (chunk << vector_shift_) + (item & ((1 << vector_shift_) - kStepVectors)) +
                            within % 4 * kPieceVectors + within / 4;
    if (vector >= p_.vectors) {
      place_of(chunk, item) = {};
    } else if (item >> vector_shift_ < rows_) {
      gemv::start_copy(&place_of(chunk, item), static_cast<const uint4*>(p_.x) + (first_vector + vector));
    }
  }

  KEEL_DEVICE void start_chunk(int chunk) const {
    if constexpr (kIsLarge) {
      constexpr int kTurns = kRows * kSteps * kStepVectors / kThreads;
      const auto item = [](int turn) { return turn * kThreads + threadIdx.x % kThreads; };
      int sources[kTurns];
#pragma unroll
      for (int i = 0; i < kTurns; ++i) sources[i] = members_[item(i) >> vector_shift_].first_vector;
#pragma unroll
      for (int i = 0; i < kTurns; ++i) start_vector(chunk, item(i), sources[i]);
    } else {
#pragma unroll 1
      for (int item = threadIdx.x; item < rows_ << vector_shift_; item += kThreads)
        start_vector(chunk, item, members_[item >> vector_shift_].first_vector);
    }
  }

  KEEL_DEVICE void finish_chunk(int chunk) const {
#pragma unroll 1
    for (int item = threadIdx.x; Math::kInterleaves && item < rows_ << vector_shift_; item += kThreads)
      place_of(chunk, item) = gemv::interleaved(place_of(chunk, item));
    __syncthreads();
  }

  KEEL_DEVICE void finish(float2 sums, int choice, int column) const {
    if (p_.is_gated) {
      const auto& [alpha, beta, limit] = p_.swiglu;
      const float gate = product::at_most(sums.x, limit);
      const float factor = product::at_most(product::at_least(sums.y, -limit), limit) + beta;
      static_cast<X*>(p_.y)[choice * (p_.n / 2) + column / 2] =
          static_cast<X>(gate * product::sigmoid<sizeof(X) == 4>(alpha * gate) * factor);
      return;
    }
    float* y = static_cast<float*>(p_.y) + (choice * p_.n + column);
    y[0] = sums.x;
    if (column + 1 < p_.n) y[1] = sums.y;
  }

  const Params& p_;
  char* shared_;
  Member* members_;
  int expert_ = 0;
  int rows_ = 0;
  int weight_rows_[2 * kTiles];  // of this lane, among all the experts'
  int quarter_ = threadIdx.x % 4;
  int split_shift_ = kIsLarge ? 0 : p_.split_shift;
  int part_ = 0;
  int vector_shift_ = 0;  // log2 of the vectors that a chunk has of each row
};

}  // namespace keel::cuda::experts

// `code` is the bits of a weight, 0 for dense ones, or fp4. `large` is 1 for large groups.
#define KEEL_DEFINE_EXPERTS(Math, type, code, bits, piece, large)                                      \
  extern "C" __global__ void __launch_bounds__(kThreads, large ? 3 : 4)                                \
      experts_##type##_##code##_##piece##_##large(const Params p) {                                    \
    constexpr bool kIsFloat4 = #code[0] == 'f';                                                        \
    using Own = Math<gemv::Format<type, bits, piece, bits != 0 && !kIsFloat4>, kIsFloat4, large != 0>; \
    extern __shared__ uint4 shared[];                                                                  \
    __shared__ Member members[Own::kTiling.rows];                                                      \
    Block<Own>(p, reinterpret_cast<char*>(shared), members).run();                                     \
  }
