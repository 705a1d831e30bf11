// The loading side of the Hopper kernels' main loop.
#pragma once

#include "backends/cuda/kernels/product/ring.cuh"

namespace keel::cuda::product {

// A thread that loads one operand. The loops are kept short, since their latency bounds the rate of small tiles.
template <class T, class Ring>
class Producer {
 public:
  // Waits for the kernel before, unless this thread loads constant weights.
  KEEL_DEVICE Producer(const Ring& ring, Sharing operand) : ring_(ring), params_(ring.params), operand_(operand) {
    const bool is_input = operand == Sharing::Input;
    prefetch_map(is_input ? params_.a : params_.b);
    if (is_input || !params_.constant_weights) begin_kernel();
  }

  // Loads `count` blocks of k from `first`; in patches, that must be all of them.
  KEEL_DEVICE void load(const Tile& tile, int first, int count) {
    if (operand_ == Sharing::Weights) {
      load_weights(tile, first, count);
    } else if constexpr (Ring::kPatches) {
      load_slabs(tile);
    } else {
      load_input(tile, first, count);
    }
  }

  // The other block of a pair signals this one's barriers, which must exist until it has.
  KEEL_DEVICE void close() {
    if (!ring_.paired() || operand_ == Sharing::Input) return;
#pragma unroll 1
    for (int i = 0; i < params_.stages.value; ++i, cursor_.advance(params_.stages.value)) await_free_stage();
  }

 private:
  static constexpr int kRows = Ring::kRows;
  static constexpr int kColumns = Ring::kColumns;
  static constexpr int kDepth = kBlockBytes / sizeof(T);
  static constexpr uint16_t kBothBlocks = 3;

  KEEL_DEVICE int row_bytes() const { return sizeof(T) == 1 && params_.narrow ? kBlockBytes / 2 : kBlockBytes; }
  KEEL_DEVICE bool for_both() const { return params_.sharing == operand_; }
  // The first of the operand's `rows` that this thread loads.
  KEEL_DEVICE int share(int rows) const { return for_both() ? blockIdx.x % 2 * (rows / 2) : 0; }

  KEEL_DEVICE void await_free_stage() const {
    Barrier::wait(ring_.barriers().empty + cursor_.stage, cursor_.phase ^ 1);
  }

  // Calls `copy(barrier, destination, channel, tap)` for each block. `to` is the destination in stage 0.
  template <class Copy>
  KEEL_DEVICE void feed(char* to, int rows, int first, int count, const Copy& copy) {
    const auto load_block = [&](int channel, int tap) {
      uint64_t* full = ring_.barriers().full + cursor_.stage;
      await_free_stage();
      Barrier::arrive_and_expect_tx(full, rows * row_bytes());
      copy(full, to + cursor_.stage * Ring::kStageBytes, channel, tap);
      cursor_.advance(params_.stages.value);
    };
    const int end = params_.blocks_per_tap.value * kDepth;
    if constexpr (Ring::kPatches) {
#pragma unroll 1
      for (int channel = 0; channel < end; channel += kDepth) {
#pragma unroll 1
        for (int tap = 0; tap < params_.slabs.taps; ++tap) load_block(channel, tap);
      }
    } else {
      const Division start = divide(first, params_.blocks_per_tap);
#pragma unroll 1
      for (int tap = start.quotient, channel = start.remainder * kDepth; count > 0; ++tap, channel = 0) {
        const int stop = min(end, channel + min(count, params_.blocks_per_tap.value) * kDepth);
        count -= (stop - channel) / kDepth;
#pragma unroll 1
        for (; channel < stop; channel += kDepth) load_block(channel, tap);
      }
    }
  }

  KEEL_DEVICE void load_slabs(const Tile& tile) {
#pragma unroll 1
    for (int block = 0; block < params_.blocks_per_tap.value; ++block, cursor_.advance(params_.slabs.stages.value)) {
      uint64_t* full = ring_.barriers().slab_full + cursor_.stage;
      Barrier::wait(ring_.barriers().slab_empty + cursor_.stage, cursor_.phase ^ 1);
      Barrier::arrive_and_expect_tx(full, kRows / 64 * params_.slabs.bytes);
#pragma unroll 1
      for (int patch = 0; patch < kRows / 64; ++patch) {
        const Corner at = window_corner(tile.row / 64 + patch, params_.height, params_.width);
        cute::SM90_TMA_LOAD_5D::copy(&params_.a, full, kCacheHint, ring_.slab(cursor_.stage, patch), block * kDepth,
                                     at.x, at.y, at.image, tile.group);
      }
    }
  }

  KEEL_DEVICE void load_input(const Tile& tile, int first, int count) {
    const void* map = &params_.a;
    const int row = tile.row + share(kRows);
    const int group = tile.group * params_.a_group_step;
    const auto run = [&](const auto& copy) {
      feed(ring_.input(0) + share(kRows) * row_bytes(), kRows, first, count, copy);
    };
    if (params_.im2col) {
      const Corner at = window_corner(row, params_.height, params_.width);
      run([&](uint64_t* full, char* to, int channel, int tap) {
        const auto [tap_y, tap_x] = divide(tap, params_.width.taps);
        const auto dx = static_cast<uint16_t>(tap_x * params_.width.dilation);
        const auto dy = static_cast<uint16_t>(tap_y * params_.height.dilation);
        if (for_both()) {
          cute::SM90_TMA_LOAD_IM2COL_MULTICAST_4D::copy(map, full, kBothBlocks, to, group + channel, at.x, at.y,
                                                        at.image, dx, dy);
        } else {
          cute::SM90_TMA_LOAD_IM2COL_4D::copy(map, full, to, group + channel, at.x, at.y, at.image, dx, dy);
        }
      });
    } else if (for_both()) {
      run([&](uint64_t* full, char* to, int channel, int) {
        cute::SM90_TMA_LOAD_MULTICAST_3D::copy(map, full, kBothBlocks, kCacheHint, to, channel, row, group);
      });
    } else {
      run([&](uint64_t* full, char* to, int channel, int) {
        cute::SM90_TMA_LOAD_3D::copy(map, full, kCacheHint, to, channel, row, group);
      });
    }
  }

  KEEL_DEVICE void load_weights(const Tile& tile, int first, int count) {
    if (params_.keeps_weights && (cursor_.phase != 0 || has_lapped_)) {
      has_lapped_ = true;
#pragma unroll 1
      for (; count > 0; --count, cursor_.advance(params_.stages.value)) {
        await_free_stage();
        Barrier::arrive(ring_.barriers().full + cursor_.stage);
      }
      return;
    }
    const void* map = &params_.b;
    const int column = tile.column + share(kColumns);
    const int group = tile.group * params_.b_group_step;
    const auto run = [&](const auto& copy) {
      feed(ring_.weights(0) + share(kColumns) * row_bytes(), kColumns, first, count, copy);
    };
    if (for_both()) {
      run([&](uint64_t* full, char* to, int channel, int tap) {
        cute::SM90_TMA_LOAD_MULTICAST_4D::copy(map, full, kBothBlocks, kCacheHint, to, channel, column, tap, group);
      });
    } else {
      run([&](uint64_t* full, char* to, int channel, int tap) {
        cute::SM90_TMA_LOAD_4D::copy(map, full, kCacheHint, to, channel, column, tap, group);
      });
    }
  }

  Ring ring_;
  const HopperParams& params_;
  Sharing operand_;
  Cursor cursor_;
  bool has_lapped_ = false;
};

// Brings weights that do not fit the ring into the L2 cache, while the kernel before still runs. One thread calls it.
template <class T>
KEEL_DEVICE void warm_weights(const HopperParams& params, const Tile& tile, int first, int count) {
  if (tile.row != 0) return;
#pragma unroll 1
  for (int block = params.stages.value; block < min(count, params.stages.value + params.warmed); ++block) {
    const auto [tap, index] = divide(first + block, params.blocks_per_tap);
    cute::SM90_TMA_LOAD_4D::PREFETCH::copy(&params.b, index * (kBlockBytes / sizeof(T)), tile.column, tap,
                                           tile.group * params.b_group_step);
  }
}

}  // namespace keel::cuda::product
