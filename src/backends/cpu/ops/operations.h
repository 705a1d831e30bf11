// The CPU kernel of each operation. `weights` is as Target::make_kernel describes it.
#pragma once

#include <memory>

#include "backends/cpu/device/device.h"
#include "plan/operations.h"

namespace keel::cpu {

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::MatMul& op, const float* weights);
// With `deep`, each image is a stack of slices along that axis. Its taps come after the other two axes' in a Conv's
// weights, and before them in a DepthwiseConv's.
std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Conv& op, const float* weights,
                                    const operation::WindowAxis& deep = {.input = 1, .output = 1});
std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::DepthwiseConv& op, const float* weights,
                                    const operation::WindowAxis& deep = {.input = 1, .output = 1});
std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::IntegerProduct& op, const int8_t* weights);

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const loop::Program& program);
std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Attention& op);
std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Norm& op);
std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Softmax& op);
std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Sort& op);
std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::CumSum& op);
std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::NonZero& op);
std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Scatter& op);
std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::NonMaxSuppression& op);

// Without the table that make_kernel() may use in its place.
std::unique_ptr<Launch> launch_interpreter(const Machine& machine, const loop::Program& program, SymbolValues symbols);

inline void ensure_float32(DType dtype) { ensure(dtype == DType::F32, "this CPU kernel takes only float32"); }

inline Window evaluate(const operation::WindowAxis& axis, SymbolValues symbols) {
  return {.input = axis.input.evaluate(symbols),
          .output = axis.output.evaluate(symbols),
          .pad = axis.pad.evaluate(symbols),
          .taps = axis.taps,
          .stride = axis.stride,
          .dilation = axis.dilation};
}

inline bool is_pointwise(const Window& axis) {
  return axis.taps == 1 && axis.stride == 1 && axis.pad == 0 && axis.input == axis.output;
}
inline bool is_pointwise(const std::array<Window, 2>& window) {
  return is_pointwise(window[0]) && is_pointwise(window[1]);
}

// The epilogue of the part of a product that begins at `channel`, and at element `offset` of the output. A late
// residual is left to meet_late_residual.
inline Finish finish_of(const operation::Epilogue& epilogue, const Call& call, int64_t channel, int64_t offset,
                        int64_t row_stride) {
  return {.scale = epilogue.scale,
          .bias = epilogue.has_bias ? call.operand<float>(operation::kBias) + channel : nullptr,
          .addend = epilogue.has_residual && !epilogue.is_late() ? call.operand<float>(operation::kResidual) + offset
                                                                 : nullptr,
          .addend_stride = row_stride,
          .activation = epilogue.activation};
}

// Applies a late residual, if there is one, to the block of the output that begins at element `offset`, while that is
// still in the cache.
inline void meet_late_residual(const KernelTable& kernels, const operation::Epilogue& epilogue, const Call& call,
                               int64_t offset, int64_t row_stride, int64_t rows, int64_t columns) {
  if (!epilogue.is_late()) return;
  const auto block_of = [&](int operand) {
    return Rows{.base = reinterpret_cast<std::byte*>(call.operand<float>(operand) + offset),
                .stride = row_stride * int64_t{sizeof(float)}};
  };
  const MapOp op = epilogue.role == ResidualRole::LateFactor ? MapOp::Mul : MapOp::Add;
  const Rows y = block_of(operation::kProduct);
  kernels.map(op)({rows, columns, op, y, {y, block_of(operation::kResidual)}});
}

}  // namespace keel::cpu
