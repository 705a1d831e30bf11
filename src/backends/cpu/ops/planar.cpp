#include "backends/cpu/ops/planar.h"

#include <array>
#include <utility>

#include "backends/cpu/ops/operations.h"

namespace keel::cpu {
namespace {

// A run of pixels of each of some images, which lie `plane` floats apart from channel to channel where they are planar.
struct PixelRuns {
  static constexpr int64_t kBlockPixels = 64;

  int64_t batch, count, channels, plane;

  // Calls `move(pixel_offset, plane_offset, pixels)` for each block.
  template <class Move>
  void for_each_block(const Machine& machine, ThreadTeam& team, const Move& move) const {
    const int64_t blocks = ceil_div(count, kBlockPixels);
    Split(machine, batch * blocks, static_cast<double>(kBlockPixels * channels))
        .run(team, [&](int64_t first, int64_t end, int /*seat*/) {
          for (int64_t item = first; item < end; ++item) {
            const Interval some = part_of(count, kBlockPixels, item % blocks);
            const int64_t image = item / blocks;
            move(((image * count) + some.first) * channels, (image * channels * plane) + some.first, some.count);
          }
        });
  }

  void to_planes(const Machine& machine, ThreadTeam& team, const float* pixels, float* planes) const {
    // Planes often lie a power of two apart, so that more of them would share a set of the cache.
    constexpr int64_t kBlockChannels = 8;
    for_each_block(machine, team, [&](int64_t from, int64_t to, int64_t rows) {
      for (int64_t channel = 0; channel < channels; channel += kBlockChannels) {
        machine.kernels->transpose(pixels + from + channel, channels, planes + to + (channel * plane), plane, rows,
                                   std::min(kBlockChannels, channels - channel));
      }
    });
  }

  void to_pixels(const Machine& machine, ThreadTeam& team, const float* planes, float* pixels) const {
    for_each_block(machine, team, [&](int64_t to, int64_t from, int64_t columns) {
      machine.kernels->transpose(planes + from, plane, pixels + to, channels, channels, columns);
    });
  }
};

class Slabs {
 public:
  Slabs(const Machine& machine, const SlabbedConv& op, const Kernel& of_slab, SymbolValues symbols)
      : machine_(machine),
        launch_(of_slab.bind(symbols)),
        deep_(evaluate(op.deep, symbols)),
        slab_(evaluate(op.slab(), symbols)),
        batch_(op.x[0].evaluate(symbols)),
        x_{op.x[1].evaluate(symbols), (op.x[3] * op.x[4]).evaluate(symbols)},
        y_{op.y[1].evaluate(symbols), (op.y[3] * op.y[4]).evaluate(symbols)} {
    layout_.add<std::byte>(launch_->workspace_bytes());
    input_offset_ = layout_.add<float>(slab_.input * x_.floats());
    output_offset_ = layout_.add<float>(slab_.output * y_.floats());
  }

  [[nodiscard]] std::string name() const { return launch_->name() + " in slabs"; }
  [[nodiscard]] int64_t workspace_bytes() const { return layout_.bytes(); }

  void operator()(const Call& call) const {
    auto* input = call.scratch<float>(input_offset_);
    auto* output = call.scratch<float>(output_offset_);
    const std::array<void*, operation::kProduct + 1> operands{input, call.operands[operation::kWeights],
                                                              call.operands[operation::kBias], nullptr, output};
    for (int64_t image = 0; image < batch_; ++image) {
      const float* x = call.operand<float>(operation::kInput) + (image * deep_.input * x_.floats());
      float* y = call.operand<float>(operation::kProduct) + (image * deep_.output * y_.floats());
      for (int64_t z = 0; z < deep_.output; z += slab_.output) {
        fill_slab(call.team, x, (z * deep_.stride) - deep_.pad, input);
        run_within(*launch_, {call.team, call.fault, operands, call.workspace});
        y_.runs(std::min(slab_.output, deep_.output - z), deep_.output)
            .to_planes(machine_, call.team, output, y + (z * y_.pixels));
      }
    }
  }

 private:
  struct Slice {
    int64_t channels, pixels;

    [[nodiscard]] int64_t floats() const { return channels * pixels; }
    [[nodiscard]] PixelRuns runs(int64_t slices, int64_t of) const {
      return {.batch = 1, .count = slices * pixels, .channels = channels, .plane = of * pixels};
    }
  };

  // With the image's slices from `front` on, and zeros where it has none.
  void fill_slab(ThreadTeam& team, const float* image, int64_t front, float* slab) const {
    const int64_t first = std::clamp<int64_t>(-front, 0, slab_.input);
    const int64_t end = std::clamp(deep_.input - front, first, slab_.input);
    std::fill_n(slab, first * x_.floats(), 0.0F);
    std::fill_n(slab + (end * x_.floats()), (slab_.input - end) * x_.floats(), 0.0F);
    if (first == end) return;
    x_.runs(end - first, deep_.input)
        .to_pixels(machine_, team, image + ((front + first) * x_.pixels), slab + (first * x_.floats()));
  }

  Machine machine_;
  std::shared_ptr<const Launch> launch_;
  Window deep_, slab_;
  int64_t batch_;
  Slice x_, y_;
  ScratchLayout layout_;  // the launch's workspace comes first
  int64_t input_offset_ = 0, output_offset_ = 0;
};

}  // namespace

std::unique_ptr<Launch> launch_planar_copy(const Machine& machine, int64_t batch, int64_t count, int64_t channels) {
  const PixelRuns runs{.batch = batch, .count = count, .channels = channels, .plane = count};
  return launch_of("planar copy", 0, [=](const Call& call) {
    runs.to_planes(machine, call.team, call.operand<float>(0), call.operand<float>(1));
  });
}

operation::WindowAxis SlabbedConv::slab() const {
  // A slab should stay in the last cache, but thin ones would copy the slices that they share too often.
  constexpr int64_t kSlabFloats = int64_t{2} << 20;
  constexpr int64_t kLeastSlices = 4;
  const Dim slice_floats = x[1] * x[3] * x[4] * deep.stride + y[1] * y[3] * y[4];
  const Dim slices = max(floor_div(kSlabFloats, max(slice_floats, 1)), kLeastSlices);
  operation::WindowAxis axis = deep;
  axis.pad = 0;
  axis.output = ceil_div(deep.output, max(ceil_div(deep.output, slices), 1));
  axis.input = (axis.output - 1) * deep.stride + (deep.taps - 1) * deep.dilation + 1;
  return axis;
}

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const SlabbedConv& op,
                                    std::shared_ptr<const Kernel> of_slab) {
  return kernel_of([=, of_slab = std::move(of_slab)](SymbolValues symbols) {
    const Slabs slabs(machine, op, *of_slab, symbols);
    return launch_of(slabs.name(), slabs.workspace_bytes(), slabs);
  });
}

}  // namespace keel::cpu
