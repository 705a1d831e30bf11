// The CPU's own rewrites of the graph. Each is a function in this folder and a row of the table in patterns.cpp.
#pragma once

#include <memory>

#include "backends/cpu/device/device.h"
#include "compiler/passes/rewrite.h"
#include "compiler/target.h"
#include "plan/composite.h"

namespace keel::cpu {

// A composite that the CPU has a kernel for.
class CpuKind : public KernelKind {
 public:
  [[nodiscard]] virtual std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                            PackedOperands packed) const = 0;
};

Graph apply_patterns(passes::Phase phase, Graph graph);

// Computes float32 matmuls and norms whose operands are all constant, unless they are huge. It comes before the table's
// patterns.
Graph fold_constant_matmuls(const Machine& machine, Graph graph);

// Gives attention with a KV cache its kernel.
Graph take_cached_attention(const Graph& graph);

// Multiplies by weights of 2, 4 or 8 bits with integer dot products, where the model allows that.
Graph multiply_packed_in_int8(const Graph& graph);

// Multiplies by other weights of 2, 4 or 8 bits without expanding them.
Graph multiply_packed_weights(const Graph& graph);

// Multiplies all the rows that chose an expert by its weights at once.
Graph group_rows_by_expert(const Graph& graph);

// Gives forests of decision trees their kernel.
Graph take_forests(const Graph& graph);

// Gives the interpolation of GridSample, RoiAlign and DeformConv a kernel, where pixels have many channels.
Graph take_weighted_rows(const Graph& graph);

// Spares that kernel the channels-last copy of a planar image, at the sizes for which few of its pixels are read.
Graph sample_planes_directly(const Graph& graph);
bool sums_weighted_rows(const Node& node);

// Gives matmuls in float64 and in wide integers a kernel.
Graph take_plain_matmuls(const Graph& graph);

// Multiplies two 8-bit activations on the int8 kernels.
Graph take_integer_matmuls(const Graph& graph);

// Gives LogSoftmax of long float32 rows a kernel.
Graph take_log_softmaxes(const Graph& graph);

// Gives float32 Col2Im over one or two axes a kernel.
Graph take_col2ims(const Graph& graph);

// Gives Fourier transforms a kernel, unless they are short.
Graph take_fourier_transforms(const Graph& graph);

// Moves a pointwise convolution ahead of the interpolations that enlarge its input.
Graph convolve_before_enlarging(const Graph& graph);

// Gives 3-D convolutions kernels that read their input in place.
Graph take_conv3ds(const Graph& graph);

// Spares such a convolution of a large planar volume the channels-last copies of its input and its result.
Graph convolve_in_slabs(const Graph& graph);
bool is_conv3d(const Node& node);

// Gives a 2-D depthwise convolution between planar images a kernel that reads and writes the planes.
Graph take_planar_depthwise(const Graph& graph);

// Writes a convolution with few terms and many channels straight into a planar result.
Graph take_shallow_convs(const Graph& graph);

// Gives float32 pools over two or three axes a kernel.
Graph take_pools(const Graph& graph);

// Makes the result of a transposed convolution planar in a step of its own.
Graph separate_planar_copies(const Graph& graph);

// Gives linear attention its kernel.
Graph take_linear_recurrences(const Graph& graph);

// Gives each RNN, GRU and LSTM one kernel for all its steps.
Graph take_recurrent_layers(const Graph& graph);

// Keeps the concatenations of a dense block in one buffer.
Graph share_dense_blocks(const Graph& graph);
bool is_strided_conv(Ref value);

// Joins each depthwise convolution to the pointwise one before it.
Graph fuse_expanded_depthwise(const Graph& graph);

}  // namespace keel::cpu
