// RNN, GRU and LSTM. A block keeps the recurrent weights of its units in registers for all the rounds of a launch. In a
// round, each thread multiplies its slice for each row; then one thread for each unit and row adds the slices in a
// fixed order, applies the gates, and hands the result to every block of its team.
#include "backends/cuda/kernels/packs.cuh"
#include "backends/cuda/kernels/recurrent.h"

namespace keel::cuda {
namespace {

KEEL_DEVICE float logistic(float x) { return __fdividef(1.0F, 1.0F + __expf(-x)); }

// One hidden unit of one row of the batch. One that lies outside them gives zeros.
template <RecurrentCell kCell>
class Unit {
 public:
  static constexpr int kGates = gate_count(kCell);
  static constexpr int kRounds = rounds_per_step(kCell);

  KEEL_DEVICE Unit(const RecurrentParams& p, int direction, int row, int unit)
      : p_(p), is_real_(row < p.batch && unit < p.units), state_((direction * p.batch + row) * p.units + unit) {
    if (!is_real_) return;
    time_ = p.rules.time_of(direction, p.first_round / kRounds, p.steps);
    tick_ = p.rules.time_of(direction, 1, 2) == 1 ? 1 : -1;
    const int64_t place = (int64_t{time_} * p.batch + row) * p.directions + direction;
    projections_ = p.projections + (place * kGates * p.units + unit);
    output_ = p.sequence + (place * p.units + unit);
    length_ = p.lengths != nullptr ? p.lengths[row] : p.steps;
    if (p.hidden != nullptr) hidden_ = p.hidden[state_];
    if (p.memory != nullptr) memory_ = p.memory[state_];
#pragma unroll
    for (int i = 0; i < kCellWeights; ++i) {
      if (p.cell_weights != nullptr) cell_weights_[i] = p.cell_weights[(direction * kCellWeights + i) * p.units + unit];
    }
    fetch();
  }

  [[nodiscard]] KEEL_DEVICE float hidden() const { return hidden_; }

  // Returns what the weights multiply in the next round. `phase` is the round's number within its step.
  KEEL_DEVICE float update(int phase, const float (&sums)[4]) {
    if (!is_real_) return 0;
    const bool is_live = time_ < length_;
    float hidden;
    if constexpr (kCell == RecurrentCell::Rnn) {
      hidden = tanhf(argument(0, sums[0]));
    } else if constexpr (kCell == RecurrentCell::Lstm) {
      const float input = logistic(argument(0, peep(0, sums[0], memory_)));
      const float forget = p_.rules.couples_gates ? 1 - input : logistic(argument(2, peep(2, sums[2], memory_)));
      const float memory = forget * memory_ + input * tanhf(argument(3, sums[3]));
      hidden = logistic(argument(1, peep(1, sums[1], memory))) * tanhf(memory);
      if (is_live) memory_ = memory;
    } else {
      float recalled = sums[2];
      if (phase == 0) {
        memory_ = logistic(argument(0, sums[0]));
        const float reset = logistic(argument(1, sums[1]));
        if constexpr (kCell == RecurrentCell::Gru) return reset * hidden_;
        recalled = reset * (recalled + cell_weights_[0]);
      }
      hidden = (1 - memory_) * tanhf(argument(2, recalled)) + memory_ * hidden_;
    }
    if (is_live) hidden_ = hidden;
    return hidden_;
  }

  // Follows each update, once the other threads have what they wait for.
  KEEL_DEVICE void finish_round(int phase) {
    if (!is_real_ || phase + 1 < kRounds) return;
    *output_ = time_ < length_ ? hidden_ : 0;
    const int64_t step = int64_t{tick_} * p_.batch * p_.directions * p_.units;
    time_ += tick_;
    output_ += step;
    projections_ += step * kGates;
    fetch();
  }

  KEEL_DEVICE void save() const {
    if (!is_real_) return;
    p_.next_hidden[state_] = hidden_;
    if (p_.next_memory != nullptr) p_.next_memory[state_] = memory_;
  }

 private:
  static constexpr int kCellWeights = kCell == RecurrentCell::Lstm ? 3 : kCell == RecurrentCell::LinearGru ? 1 : 0;

  // The loads have the next product's time to arrive.
  KEEL_DEVICE void fetch() {
    if (time_ < 0 || time_ >= p_.steps) return;
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate) projected_[gate] = projections_[gate * p_.units];
  }

  // Unlike fminf and fmaxf, these comparisons keep a NaN.
  [[nodiscard]] KEEL_DEVICE float argument(int gate, float sum) const {
    const float limit = p_.rules.limit;
    const float x = sum + projected_[gate];
    const float raised = x < -limit ? -limit : x;
    return raised > limit ? limit : raised;
  }

  [[nodiscard]] KEEL_DEVICE float peep(int gate, float sum, float memory) const {
    return p_.cell_weights != nullptr ? sum + cell_weights_[gate] * memory : sum;
  }

  const RecurrentParams& p_;
  bool is_real_;
  unsigned state_;
  int time_ = 0, tick_ = 0, length_ = 0;
  const float* projections_ = nullptr;
  float* output_ = nullptr;
  float hidden_ = 0, memory_ = 0;
  float projected_[kGates] = {};
  float cell_weights_[3] = {};
};

// Passes each round's factors to the blocks of a team, into two buffers by turns. In a cluster each buffer has a
// barrier that counts its bytes. No block can be two rounds ahead, since it needs every other block's factors of the
// round between. The host makes clusters only on Hopper.
class Exchange {
 public:
  // Every thread of the team calls it.
  KEEL_DEVICE Exchange(char* shared, int blocks) : barriers_(__cvta_generic_to_shared(shared)), blocks_(blocks) {
#if __CUDA_ARCH__ == 900
    if (blocks_ == 1) return;
    if (threadIdx.x == 0) {
      asm volatile(
          "mbarrier.init.shared::cta.b64 [%0], 1;"
          "mbarrier.init.shared::cta.b64 [%0 + 8], 1;"
          "fence.mbarrier_init.release.cluster;" ::"r"(barriers_)
          : "memory");
    }
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#else
    if (blocks_ != 1) __trap();
#endif
  }

  KEEL_DEVICE void send(int turn, float* place, float factor) const {
#if __CUDA_ARCH__ == 900
    if (blocks_ > 1) {
      const uint32_t offset = __cvta_generic_to_shared(place) - barriers_;
      for (int block = 0; block < blocks_; ++block) {
        uint32_t remote;
        asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(barriers_), "r"(block));
        asm volatile(
            "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];" ::"r"(remote + offset),
            "f"(factor), "r"(remote + turn % 2 * 8)
            : "memory");
      }
      return;
    }
#endif
    *place = factor;
  }

  // Every thread of the block calls it.
  KEEL_DEVICE void receive(int turn, int bytes) const {
#if __CUDA_ARCH__ == 900
    if (blocks_ > 1) {
      const uint32_t barrier = barriers_ + turn % 2 * 8;
      if (threadIdx.x == 0)
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
      for (uint32_t is_full = 0; is_full == 0;) {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(is_full)
                     : "r"(barrier), "r"(turn / 2 % 2)
                     : "memory");
      }
      return;
    }
#endif
    __syncthreads();
  }

 private:
  uint32_t barriers_;
  int blocks_;
};

// One thread's weights. Its slice is every slices-th run of four, so that a warp reads memory contiguously. Pairs of
// lanes have the same slice, which halves the cost of reading the factors.
template <RecurrentCell kCell>
class Slice {
 public:
  KEEL_DEVICE Slice(const RecurrentParams& p, int direction, int first_unit)
      : p_(p), slice_(threadIdx.x / 2 % p.slices()), unit_(threadIdx.x / 2 / p.slices() * 2 + threadIdx.x % 2) {
    const bool is_real = unit_ < p.block_units && first_unit + unit_ < p.padded;
    const GateRange needed = p.rounds == 1 ? gates_of_round(kCell, p.first_round) : GateRange{0, kGates};
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate) {
      const int64_t row = (direction * kGates + gate) * p.padded + first_unit + unit_;
      const bool loads = is_real && gate >= needed.first && gate < needed.first + needed.count;
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        weights_[gate][run] =
            loads ? reinterpret_cast<const float4*>(p.weights + row * p.padded)[run * p.slices() + slice_] : float4{};
      }
    }
  }

  template <int kPhase>
  KEEL_DEVICE void multiply(const float* factors, float4* partial_sums, int rows) const {
    constexpr GateRange kRange = gates_of_round(kCell, kPhase);
    if (unit_ >= p_.block_units) return;
    const float4* from = reinterpret_cast<const float4*>(factors) + slice_;
    float4* to = partial_sums + (slice_ * p_.sum_pitch() + unit_);
#pragma unroll 1
    for (int row = 0; row < rows; ++row, from += p_.factor_room() / 4, to += p_.slices() * p_.sum_pitch()) {
      float sums[4] = {};
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        const float4 x = from[run * p_.slices()];
#pragma unroll
        for (int gate = kRange.first; gate < kRange.first + kRange.count; ++gate) {
          const float4& w = weights_[gate][run];
          sums[gate] = fmaf(w.w, x.w, fmaf(w.z, x.z, fmaf(w.y, x.y, fmaf(w.x, x.x, sums[gate]))));
        }
      }
      *to = {sums[0], sums[1], sums[2], sums[3]};
    }
  }

 private:
  static constexpr int kGates = gate_count(kCell);
  static constexpr int kRuns = kSliceDepth / 4;

  const RecurrentParams& p_;
  int slice_, unit_;
  float4 weights_[kGates][kRuns];
};

// Fills the first buffer and clears the second. Each thread has a slice's worth of loads in flight before it stores
// one.
KEEL_DEVICE void load_factors(const RecurrentParams& p, int first_line, int rows, float* factors) {
  constexpr int kRuns = kSliceDepth / 4;
  const unsigned row_runs = p.factor_room() / 4;
  const unsigned runs = rows * row_runs;
  for (unsigned first = threadIdx.x; first < runs; first += kRuns * blockDim.x) {
    float loaded[kRuns][4];
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const unsigned run = first + i * blockDim.x;
      const int column = run % row_runs * 4;
      const int count = p.factors != nullptr && run < runs ? p.units - column : 0;
      const float* from = p.factors + ((first_line + run / row_runs) * p.factor_pitch + column);
#pragma unroll
      for (int j = 0; j < 4; ++j) loaded[i][j] = j < count ? from[j] : 0;
    }
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const unsigned run = first + i * blockDim.x;
      if (run >= runs) break;
      Pack<float, 4>::store(factors + 4 * run, loaded[i]);
      reinterpret_cast<float4*>(factors)[p.block_rows * row_runs + run] = {};
    }
  }
}

template <RecurrentCell kCell>
KEEL_DEVICE void run_rounds(const RecurrentParams& p) {
  extern __shared__ __align__(16) char shared[];
  const int room = p.factor_room();
  const int buffer = p.block_rows * room;
  float* const factors = reinterpret_cast<float*>(shared + kRecurrentBarrierBytes);
  float4* const partial_sums = reinterpret_cast<float4*>(factors + 2 * buffer);
  const int direction = blockIdx.y;
  const int first_row = blockIdx.x / p.team_blocks * p.block_rows;
  const int first_unit = blockIdx.x % p.team_blocks * p.block_units;
  const int rows = min(p.block_rows, p.batch - first_row);
  const int own_row = threadIdx.x / p.block_units;
  const int own_unit = threadIdx.x % p.block_units;
  const bool has_unit = own_row < rows;

  const Slice<kCell> slice(p, direction, first_unit);
  begin_kernel();
  Unit<kCell> unit(p, direction, has_unit ? first_row + own_row : p.batch, first_unit + own_unit);
  load_factors(p, direction * p.batch + first_row, rows, factors);
  __syncthreads();
  const Exchange exchange(shared, p.rounds > 1 ? p.team_blocks : 1);

  float factor = 0;
  for (int turn = 0; turn < p.rounds; ++turn) {
    const int phase = (p.first_round + turn) % Unit<kCell>::kRounds;
    const bool is_last = turn + 1 == p.rounds;
    if (phase == 0) {
      slice.template multiply<0>(factors + turn % 2 * buffer, partial_sums, rows);
    } else {
      slice.template multiply<1>(factors + turn % 2 * buffer, partial_sums, rows);
    }
    __syncthreads();
    if (has_unit) {
      float sums[4] = {};
      const float4* parts = partial_sums + (own_row * p.slices() * p.sum_pitch() + own_unit);
#pragma unroll 4
      for (int index = 0; index < p.slices(); ++index) {
        const float4 part = parts[index * p.sum_pitch()];
        sums[0] += part.x, sums[1] += part.y, sums[2] += part.z, sums[3] += part.w;
      }
      factor = unit.update(phase, sums);
      if (!is_last)
        exchange.send(turn, factors + ((turn + 1) % 2 * buffer + own_row * room + first_unit + own_unit), factor);
      unit.finish_round(phase);
    }
    if (!is_last) exchange.receive(turn, rows * p.team_blocks * p.block_units * 4);
  }
  unit.save();
  if (has_unit && first_unit + own_unit < p.units)
    p.next_factors[(direction * p.batch + first_row + own_row) * p.padded + first_unit + own_unit] = factor;
}

// It does one round or none. With none, it only lays the first state out.
template <RecurrentCell kCell>
KEEL_DEVICE void apply_gates(const RecurrentParams& p) {
  begin_kernel();
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  const int row = index / p.padded;
  const int column = index % p.padded;
  if (row >= p.batch) return;
  const int line = blockIdx.y * p.batch + row;
  Unit<kCell> unit(p, blockIdx.y, row, column);
  float factor = unit.hidden();
  if (p.rounds > 0) {
    const GateRange gates = gates_of_round(kCell, p.first_round);
    float sums[4] = {};
#pragma unroll
    for (int gate = 0; gate < gate_count(kCell); ++gate) {
      if (gate >= gates.first && gate < gates.first + gates.count)
        sums[gate] = p.sums[(line * gates.count + gate - gates.first) * p.padded + column];
    }
    const int phase = p.first_round % Unit<kCell>::kRounds;
    factor = unit.update(phase, sums);
    unit.finish_round(phase);
  }
  unit.save();
  p.next_factors[line * p.padded + column] = factor;
}

}  // namespace

#define KEEL_RECURRENT_KERNELS(cell)                                                                              \
  extern "C" __global__ __launch_bounds__(kMostRecurrentThreads) void recurrent_##cell(const RecurrentParams p) { \
    run_rounds<RecurrentCell::cell>(p);                                                                           \
  }                                                                                                               \
  extern "C" __global__ void recurrent_gates_##cell(const RecurrentParams p) { apply_gates<RecurrentCell::cell>(p); }

KEEL_RECURRENT_KERNELS(Rnn)
KEEL_RECURRENT_KERNELS(Gru)
KEEL_RECURRENT_KERNELS(LinearGru)
KEEL_RECURRENT_KERNELS(Lstm)

}  // namespace keel::cuda
