// Many rows times packed weights, on TMA and wgmma. The weights are the operand in registers, so the product is
// computed transposed: each of two warpgroups unpacks 64 rows of them, and multiplies those by all the rows of x in the
// tile. The first thread keeps a ring of stages filled, each with two panels of x and then the fields.
#include "backends/cuda/kernels/gemv/weights.cuh"
#include "backends/cuda/kernels/product/activation.cuh"
#include "backends/cuda/kernels/product/ring.cuh"
#include "backends/cuda/kernels/product/wgmma.cuh"

namespace keel::cuda::gemv {
namespace {

using product::Barrier;
namespace gmma = product::gmma;

constexpr int kPanelDepth = kWgmmaDepth / 2;

struct WgmmaBarriers {
  uint64_t full[kWgmmaMostStages];
  uint64_t empty[kWgmmaMostStages];
};

template <class T, int kRows>
struct Atom;

#define KEEL_DEFINE_ATOM(type, rows, resident) \
  template <>                                  \
  struct Atom<type, rows> : gmma::MMA_64x##rows##x16_F32##type##type##_RS<gmma::Major::K, gmma::Major::K> {};
KEEL_UNPACK_WGMMA_TILES(KEEL_DEFINE_ATOM, F16)
KEEL_UNPACK_WGMMA_TILES(KEEL_DEFINE_ATOM, BF16)

// A field of 8 bits is wider than the mantissa of bfloat16, and passes through float32.
template <class T, int kBits>
constexpr bool kFitsMantissa = std::is_same_v<T, F16> || kBits < 8;
template <class T, int kBits>
constexpr uint32_t kNegatedPowers = std::is_same_v<T, F16>    ? 0xe400e400
                                    : kFitsMantissa<T, kBits> ? 0xc300c300
                                                              : 0;

// `fields` has one at the bottom of each half. `offset` is the pair that takes away the power of two, whose last digits
// they become, and the zero point.
template <class T, int kBits>
KEEL_DEVICE uint32_t unpacked(uint32_t fields, uint32_t offset, uint32_t scale) {
  constexpr bool kIsF16 = std::is_same_v<T, F16>;
  if constexpr (kFitsMantissa<T, kBits>) {
    const uint32_t biased = with_exponent(fields, ((1 << kBits) - 1) * 0x10001, kIsF16 ? 0x64006400 : 0x43004300);
    return fma_pairs<T>(fma_pairs<T>(biased, kIsF16 ? 0x3c003c00 : 0x3f803f80, offset), scale, 0);
  } else {
    const float centre = field_of(offset, 8, 0);
    return fma_pairs<T>(product::pack<T>(field_of(fields, 8, 0) - centre, field_of(fields, 8, 2) - centre), scale, 0);
  }
}

// The fields of a quad's row for one part of 32 weights. Of each eight, the instruction gives lane i the i-th two.
template <int kBits>
KEEL_DEVICE void load_fields(uint32_t (&fields)[4], const char* rows, int row, int step, int part) {
  const int quarter = threadIdx.x % 4;
  const int pair = threadIdx.x / 4;
  // TMA swizzles the pieces of 16 bytes.
  const auto piece = [&](int index) {
    return rows + row * wgmma_field_bytes(kBits) + 16 * (index ^ (kBits == 8 ? pair % 4 * 2 + row : pair % 4));
  };
  if constexpr (kBits == 8) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint4 words = *reinterpret_cast<const uint4*>(piece(2 * part + i));
      fields[2 * i] = __byte_perm(words.x, words.y, 0x100 + 0x202 * quarter);
      fields[2 * i + 1] = __byte_perm(words.z, words.w, 0x100 + 0x202 * quarter);
    }
  } else if constexpr (kBits == 4) {
    const uint4 words = *reinterpret_cast<const uint4*>(piece(part));
    const uint32_t all[4] = {words.x, words.y, words.z, words.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) fields[i] = __byte_perm(all[i], all[i] >> 4, 0x400 + 0x101 * quarter);
  } else {
    const uint2 words = reinterpret_cast<const uint2*>(piece(step % 2 * 2 + part / 2))[part % 2];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t word = (i < 2 ? words.x : words.y) >> 4 * quarter;
      fields[i] = __byte_perm(word, word >> 2, i % 2 == 0 ? 0x400 : 0x602);
    }
  }
}

template <class T, int kBits, int kRows>
class WgmmaBlock {
  static constexpr int kFieldRowBytes = wgmma_field_bytes(kBits);
  static constexpr int kPanelBytes = kRows * product::kBlockBytes;

 public:
  KEEL_DEVICE WgmmaBlock(const WgmmaParams& p, char* shared) : p_(p), shared_(shared) {}

  KEEL_DEVICE void run() {
    if (threadIdx.x == 0) {
      product::prefetch_map(p_.x);
      product::prefetch_map(p_.fields);
      for (int stage = 0; stage < p_.stages; ++stage) {
        Barrier::init(barriers().full + stage, 1);
        Barrier::init(barriers().empty + stage, kWgmmaThreads / 32);
      }
      cutlass::arch::fence_barrier_init();
    }
    __syncthreads();
    begin_kernel();
    if (is_first_warp_ && cute::elect_one_sync()) {
#pragma unroll 1
      for (int step = 0; step < min(p_.steps, p_.stages); ++step) fill(step, step);
    }
    __syncwarp();
    multiply();
  }

 private:
  KEEL_DEVICE WgmmaBarriers& barriers() const { return *reinterpret_cast<WgmmaBarriers*>(shared_); }
  KEEL_DEVICE char* panel(int stage, int index) const {
    return shared_ + kWgmmaBarrierBytes + stage * wgmma_stage_bytes(kRows, kBits) + index * kPanelBytes;
  }

  KEEL_DEVICE void fill(int stage, int step) const {
    uint64_t* full = barriers().full + stage;
    Barrier::arrive_and_expect_tx(full, wgmma_stage_bytes(kRows, kBits));
    cute::SM90_TMA_LOAD_2D::copy(&p_.fields, full, product::kCacheHint, panel(stage, 2),
                                 (kBits == 2 ? step / 2 : step) * kFieldRowBytes, blockIdx.y * kWgmmaColumns);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      cute::SM90_TMA_LOAD_2D::copy(&p_.x, full, product::kCacheHint, panel(stage, i),
                                   step * kWgmmaDepth + i * kPanelDepth, blockIdx.x * kRows);
    }
  }

  // A quad has two neighbouring rows of the weights, and each of its lanes loads their scales for a quarter of a stage.
  KEEL_DEVICE void multiply() const {
    const int quarter = threadIdx.x % 4;
    const int pair = threadIdx.x / 4;
    const int column = blockIdx.y * kWgmmaColumns + 2 * pair;
    const Weights upper = from_row<T>(p_.matrix.weights, p_.storage, min(column, p_.matrix.n - 2));
    BlockParameters<T, true> parameters[2];
    int block = 0;
    const auto load_parameters = [&](int step) {
      block = min(divide(4 * step + quarter, p_.parts_per_block).quotient, p_.storage.blocks - 1);
      parameters[0].load(upper, p_.storage, block);
      parameters[1].load(from_row<T>(upper, p_.storage, 1), p_.storage, block);
    };
    load_parameters(0);

    float sums[1][kRows / 2] = {};
    product::Cursor cursor;
    product::Cursor last;
#pragma unroll 1
    for (int step = 0; step < p_.steps; ++step, cursor.advance(p_.stages)) {
      const uint32_t scales = __byte_perm(parameters[0].scale, parameters[1].scale, 0x5410);
      const uint32_t offsets = kNegatedPowers<T, kBits> + parameters[0].centre(p_.storage, kBits, block) +
                               (parameters[1].centre(p_.storage, kBits, block) << 16);
      load_parameters(step + 1);
      const char* fields = panel(cursor.stage, 2) + 2 * pair * kFieldRowBytes;
      const uint64_t x = product::describe(panel(cursor.stage, 0));
      Barrier::wait(barriers().full + cursor.stage, cursor.phase);
#pragma unroll
      for (int part = 0; part < 4; ++part) {
        const uint32_t scale = __shfl_sync(~0U, scales, part, 4);
        const uint32_t offset = __shfl_sync(~0U, offsets, part, 4);
        uint32_t weights[2][4];
#pragma unroll
        for (int row = 0; row < 2; ++row) {
          uint32_t own[4];
          load_fields<kBits>(own, fields, row, step, part);
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            weights[i / 2][i % 2 * 2 + row] =
                unpacked<T, kBits>(own[i], __byte_perm(offset, 0, row == 0 ? 0x1010 : 0x3232),
                                   __byte_perm(scale, 0, row == 0 ? 0x1010 : 0x3232));
          }
        }
        cute::warpgroup_arrive();
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          product::spread_sums<Atom<T, kRows>>(std::make_index_sequence<kRows / 2>{}, sums[0], true, weights[i][0],
                                               weights[i][1], weights[i][2], weights[i][3],
                                               product::moved(x, part / 2 * kPanelBytes / 16 + part % 2 * 4 + i * 2));
        }
        cute::warpgroup_commit_batch();
        cute::warpgroup_wait<1>();
        // The last stage is free now. Its refill waits a part longer, by when the other warps have said so too.
        if (step == 0 || step - 1 + p_.stages >= p_.steps) continue;
        if (part == 0 && threadIdx.x % 32 == 0) Barrier::arrive(barriers().empty + last.stage);
        if (part == 1 && is_first_warp_ && cute::elect_one_sync()) {
          Barrier::wait(barriers().empty + last.stage, last.phase);
          fill(last.stage, step - 1 + p_.stages);
        }
        __syncwarp();
      }
      last = cursor;
    }
    cute::warpgroup_wait<0>();
    product::pin(sums);
    if (column < p_.matrix.n) store(sums[0], column, quarter);
  }

  KEEL_DEVICE void store(const float* sums, int column, int quarter) const {
    constexpr int kBatch = 8;  // rows of x
    const Matrix& matrix = p_.matrix;
    const float2 bias = matrix.bias != nullptr ? *reinterpret_cast<const float2*>(matrix.bias + column) : float2{};
#pragma unroll
    for (int first = 0; first < kRows / 4; first += kBatch) {
      const auto row_of = [&](int i) { return blockIdx.x * kRows + (first + i) / 2 * 8 + 2 * quarter + i % 2; };
      const auto offset_of = [&](int i) { return (row_of(i) * matrix.n + column) / 2; };
      float values[2 * kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const bool adds = matrix.residual != nullptr && row_of(i) < p_.rows;
        const float2 residual =
            product::unpack<T>(adds ? static_cast<const uint32_t*>(matrix.residual)[offset_of(i)] : 0);
        const float* sum = sums + (first + i) / 2 * 4 + i % 2;
        values[2 * i] = fmaf(matrix.scale, sum[0], bias.x) + residual.x;
        values[2 * i + 1] = fmaf(matrix.scale, sum[2], bias.y) + residual.y;
      }
      product::activate<T>(matrix.activation, values);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (row_of(i) < p_.rows)
          static_cast<uint32_t*>(matrix.y)[offset_of(i)] = product::pack<T>(values[2 * i], values[2 * i + 1]);
      }
    }
  }

  const WgmmaParams& p_;
  char* shared_;
  bool is_first_warp_ = product::warp_index() == 0;
};

}  // namespace

#define KEEL_DEFINE_WIDTH(bits, type, rows, resident)                                                    \
  extern "C" __global__ void __launch_bounds__(                                                          \
      kWgmmaThreads, resident) int##bits##_##type##_##rows(const __grid_constant__ WgmmaParams params) { \
    extern __shared__ __align__(1024) char shared[];                                                     \
    WgmmaBlock<type, bits, rows>(params, shared).run();                                                  \
  }
#define KEEL_DEFINE(...) \
  KEEL_DEFINE_WIDTH(2, __VA_ARGS__) KEEL_DEFINE_WIDTH(4, __VA_ARGS__) KEEL_DEFINE_WIDTH(8, __VA_ARGS__)
KEEL_UNPACK_WGMMA_TILES(KEEL_DEFINE, F16)
KEEL_UNPACK_WGMMA_TILES(KEEL_DEFINE, BF16)

}  // namespace keel::cuda::gemv
