// The GPU's own rewrites of the graph. Each is a function in this folder and a row of the table in patterns.cpp.
#pragma once

#include <memory>

#include "backends/cuda/ops/kernel_loader.h"
#include "compiler/passes/dense_blocks.h"
#include "compiler/passes/rewrite.h"
#include "compiler/passes/target_rules.h"
#include "plan/composite.h"
#include "plan/device.h"

namespace keel::cuda {

// A composite that the GPU has a kernel for.
class GpuKind : public KernelKind {
 public:
  [[nodiscard]] virtual std::unique_ptr<Kernel> make_kernel(KernelLoader& loader,
                                                            const operation::Composite& op) const = 0;
};

struct PatternContext {
  const Machine& machine;
  const passes::TargetRules& rules;
};

Graph apply_patterns(passes::Phase phase, Graph graph, const PatternContext& context);

using passes::is_plain_conv;

// How often a gather repeats each element in turn, as nearest-neighbour enlargement does; 0 if it does something else.
int64_t repeats_of(Ref gather);

// Takes the composites of ir/cached_attention.h whose depth has a kernel.
Graph take_cached_attention(const Graph& graph, const PatternContext& context);

// Take the composites of ir/expert_product.h and ir/linear_attention.h whose sizes have kernels.
Graph take_expert_routing(const Graph& graph, const PatternContext& context);
Graph take_expert_products(const Graph& graph, const PatternContext& context);
Graph take_linear_attention(const Graph& graph, const PatternContext& context);

// Gives each RNN, GRU and LSTM one kernel for all its steps.
Graph take_recurrent_layers(const Graph& graph, const PatternContext& context);

// Appends a bias that is a term for each key's row plus one for its column to the queries and the keys.
Graph fold_separable_biases(const Graph& graph, const PatternContext& context);

// Pads odd channels and heads, merges small groups, moves gates into weights and shortens long concatenations.
Graph widen(const Graph& graph, const PatternContext& context);

// Makes each stem, a model's first convolution, read and normalise its image without a kernel before it.
Graph read_images_in_stems(const Graph& graph, const PatternContext& context);

// Gives products of a few rows the GEMV kernels, with their norms and gates, and keeps packed weights packed.
Graph fuse_projections(const Graph& graph, const PatternContext& context);

// Gives MatMuls in float64 and integers a kernel, and makes reductions of products with one column or a tiny result.
Graph route_odd_products(const Graph& graph, const PatternContext& context);

// Makes a convolution with a few filters one GEMM for all its taps, and a region that adds the shifted results.
Graph multiply_before_shifting(const Graph& graph, const PatternContext& context);

// Gives a concatenation of many stored tensors one kernel.
Graph join_long_concats(const Graph& graph, const PatternContext& context);

// Moves a doubling of an image from before a 3x3 convolution to after one of 2x2.
Graph convolve_before_upsampling(const Graph& graph, const PatternContext& context);

// Has norms add their operands, and convolutions enlarge their residuals.
Graph fold_neighbours(const Graph& graph, const PatternContext& context);

// Lets convolutions read a concatenation where it lies, if that is a part of a longer one.
Graph share_dense_blocks(const Graph& graph, const PatternContext& context);
// Whether a value is the result of such a convolution.
bool is_strided_conv(Ref value);

// Moves the rotary embedding of attention's queries and keys into the epilogue of the matmul that gives them.
Graph fold_rotary_embeddings(const Graph& graph, const PatternContext& context);

// Folds each norm between matmuls into those, and gives matmuls with row steps their kernels.
Graph take_row_steps(const Graph& graph, const PatternContext& context);
// Whether a value is the result of a matmul that could have row steps.
bool may_have_row_steps(Ref value, const Machine& machine);

}  // namespace keel::cuda
