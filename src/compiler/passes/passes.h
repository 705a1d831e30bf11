// The graph-to-graph passes, in the order that they run. Each also rewrites nested graphs.
#pragma once

#include <cstdint>
#include <functional>

#include "compiler/passes/precisions.h"
#include "ir/graph.h"

namespace keel::passes {

// What a target's kernels accept.
struct KernelLimits {
  int64_t alignment = 0;  // in bytes, of the summed axis of products; 0 for none
  bool half_kernels = false;
  std::function<bool(DType dtype, int64_t depth, int64_t value_depth)> has_attention;
  IntegerKernels integer_kernels;
  bool narrow_matmul = false;
  bool expanded_depthwise = false;
  bool group_norms = false;
  bool image_convs = false;
  bool folds_neighbours = false;
  bool strided_weights = false;  // a MatMul reads its weights through any strides
};

// Finds attention and norms that were written out as simpler operators.
Graph recognise(const Graph& graph);

// Makes integer products of those whose operands are dequantised, where the target has kernels for them, and keeps
// quantised values narrow through movement and max pooling. Expands narrow weights for a target that cannot read them.
Graph find_integer_products(const Graph& graph, const KernelLimits& limits);

// Moves transposes and reshapes past the element-wise work after them, so that those around convolutions cancel and
// each product is followed directly by its epilogue. Group norms follow into that layout if the target has them.
Graph sink_movement(const Graph& graph, const KernelLimits& limits);

// Folds scales, biases, residuals, activations and requantisation into products, and scales and shifts into norms.
Graph fold_epilogues(const Graph& graph);

// Makes one product of those that apply different constant weights to the same input, such as Q, K and V.
Graph merge_products(const Graph& graph);

// Gives the products, and what follows from them, the type that they will be stored in.
Graph fix_precision(const Graph& graph, const Precisions& precisions, const KernelLimits& limits);

// For a target with an alignment: pads odd channels and heads, merges small groups, moves gates into weights and
// shortens long concatenations.
Graph widen(const Graph& graph, const KernelLimits& limits);

// Leaves only products and composites that the target has kernels for, in the forms of plan/operations.h: every
// MatMul has three axes, and every Conv two spatial ones.
Graph legalise(const Graph& graph, const KernelLimits& limits);

// Joins each depthwise convolution to the pointwise one before it.
Graph fuse_depthwise(const Graph& graph);

// Makes each first layer read its image, and normalise it, without a kernel before it.
Graph read_images_directly(const Graph& graph);

}  // namespace keel::passes
