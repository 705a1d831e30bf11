// One pass sums each channel and its squares, and a second one scales and activates. The sums are taken about a pixel
// of the image, so they stay accurate when the mean dwarfs the spread.
#include "backends/cpu/ops/group_norm.h"

#include <cmath>

namespace keel::cpu {
namespace {

// That many pixels are summed in float32, and those sums in float64.
constexpr int64_t kNormBlockPixels = 128;

class GroupNorm {
 public:
  GroupNorm(const Machine& machine, const operation::Norm& op, const operation::Norm::Grouping& grouping,
            SymbolValues symbols)
      : kernels_(machine.kernels),
        epsilon_(op.epsilon),
        activation_(grouping.activation),
        pixels_(grouping.pixels.evaluate(symbols)),
        images_(op.rows.evaluate(symbols) / pixels_),
        channels_(op.columns.evaluate(symbols)),
        group_(channels_ / grouping.groups),
        threads_(machine.threads_for(static_cast<double>(images_ * pixels_ * channels_) / 2)),
        // A thread that takes whole images finds each in its cache for the second pass.
        part_(images_ % threads_ == 0 || images_ > int64_t{4} * threads_
                  ? pixels_
                  : round_up(ceil_div(pixels_, int64_t{4} * threads_), kNormBlockPixels)),
        parts_(ceil_div(pixels_, part_)) {
    slot_.add<Moments>(parts_ * channels_);
    blocks_offset_ = slot_.add<float>(parts_ * 2 * channels_);
    vectors_offset_ = slot_.add<float>(3 * channels_);
  }

  [[nodiscard]] int64_t workspace_bytes() const { return (parts_ == 1 ? threads_ : images_) * slot_.bytes(); }

  void operator()(const Call& call) const {
    // Beside such an epsilon a subnormal variance counts for nothing.
    const os::FloatModeScope mode(epsilon_ > 1e-30F ? os::FloatMode::FlushSubnormals : os::FloatMode::Standard);
    if (parts_ == 1) {
      call.team.run(images_, threads_, [&](int64_t index, int seat) {
        const Image image = image_of(call, index, seat);
        sum_part(image, 0);
        find_scales(call, image);
        scale_part(image, 0);
      });
      return;
    }
    const auto shared = [&](int64_t index) { return image_of(call, index, index); };
    call.team.run(images_ * parts_, threads_,
                  [&](int64_t task, int /*seat*/) { sum_part(shared(task / parts_), task % parts_); });
    for (int64_t index = 0; index < images_; ++index) find_scales(call, shared(index));
    call.team.run(images_ * parts_, threads_,
                  [&](int64_t task, int /*seat*/) { scale_part(shared(task / parts_), task % parts_); });
  }

 private:
  // Of a channel's differences from the image's first pixel.
  struct Moments {
    double sum = 0, squares = 0;
  };

  struct Image {
    const float* x;
    float* y;
    Moments* moments;  // [part, channel]
    float* blocks;     // [part, sum or squares, channel]
    float* vectors;    // [centre, factor or offset, channel]
  };

  [[nodiscard]] Image image_of(const Call& call, int64_t index, int64_t slot) const {
    const int64_t start = index * pixels_ * channels_;
    const int64_t scratch = slot * slot_.bytes();
    return {call.operand<float>(0) + start, call.operand<float>(3) + start, call.scratch<Moments>(scratch),
            call.scratch<float>(scratch + blocks_offset_), call.scratch<float>(scratch + vectors_offset_)};
  }

  void sum_part(const Image& image, int64_t part) const {
    Moments* moments = image.moments + (part * channels_);
    float* sums = image.blocks + (part * 2 * channels_);
    float* squares = sums + channels_;
    std::fill_n(moments, channels_, Moments{});
    const Interval pixels = part_of(pixels_, part_, part);
    for (int64_t first = pixels.first; first < pixels.end(); first += kNormBlockPixels) {
      const int64_t count = std::min(kNormBlockPixels, pixels.end() - first);
      const float* x = image.x + (first * channels_);
      kernels_->column_moments(x, count, channels_, sums, squares);
      for (int64_t c = 0; c < channels_; ++c) {
        const double shift = double{x[c]} - image.x[c];
        const double sum = sums[c] + (static_cast<double>(count) * shift);
        moments[c].sum += sum;
        moments[c].squares += squares[c] + (shift * (sums[c] + sum));
      }
    }
  }

  void find_scales(const Call& call, const Image& image) const {
    const float* scale = call.operand<float>(1);
    const float* shift = call.operand<float>(2);
    const auto pixels = static_cast<double>(pixels_);
    for (int64_t first = 0; first < channels_; first += group_) {
      // The whole group's moments, about the first pixel of its first channel.
      Moments all;
      for (int64_t c = first; c < first + group_; ++c) {
        Moments own;
        for (int64_t at = c; at < parts_ * channels_; at += channels_)
          own = {own.sum + image.moments[at].sum, own.squares + image.moments[at].squares};
        const double distance = double{image.x[c]} - image.x[first];
        const double sum = own.sum + (pixels * distance);
        all = {all.sum + sum, all.squares + own.squares + (distance * (own.sum + sum))};
      }
      const double count = pixels * static_cast<double>(group_);
      const double offset = all.sum / count;
      const double inverse = 1 / std::sqrt(std::max((all.squares / count) - (offset * offset), 0.0) + epsilon_);
      const auto centre = static_cast<float>(image.x[first] + offset);
      const double rest = (double{image.x[first]} - centre) + offset;
      for (int64_t c = first; c < first + group_; ++c) {
        const double factor = scale != nullptr ? inverse * scale[c] : inverse;
        image.vectors[c] = centre;
        image.vectors[channels_ + c] = static_cast<float>(factor);
        image.vectors[(2 * channels_) + c] = static_cast<float>((shift != nullptr ? shift[c] : 0) - (rest * factor));
      }
    }
  }

  void scale_part(const Image& image, int64_t part) const {
    const Interval pixels = part_of(pixels_, part_, part);
    const int64_t start = pixels.first * channels_;
    kernels_->scale_columns({.rows = pixels.count,
                             .columns = channels_,
                             .centres = image.vectors,
                             .factors = image.vectors + channels_,
                             .finish = {.bias = image.vectors + (2 * channels_), .activation = activation_}},
                            image.x + start, image.y + start);
  }

  const KernelTable* kernels_;
  float epsilon_;
  Activation activation_;
  int64_t pixels_, images_, channels_, group_;
  int threads_;
  int64_t part_, parts_;  // the pixels of a task, and the tasks of an image
  ScratchLayout slot_;    // of one image; the moments come first
  int64_t blocks_offset_ = 0, vectors_offset_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> make_group_norm_kernel(const Machine& machine, const operation::Norm& op,
                                               const operation::Norm::Grouping& grouping) {
  return kernel_of([=](SymbolValues symbols) {
    const GroupNorm norm(machine, op, grouping, symbols);
    return launch_of("group norm", norm.workspace_bytes(), norm);
  });
}

}  // namespace keel::cpu
