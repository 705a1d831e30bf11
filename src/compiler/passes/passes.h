// The graph-to-graph passes, in the order that they run. Each also rewrites nested graphs.
#pragma once

#include "compiler/passes/precisions.h"
#include "compiler/passes/target_rules.h"
#include "ir/graph.h"

namespace keel::passes {

// Replaces the composites that no back end has taken by their bodies, perhaps but for those that wait for their users.
Graph expand_composites(Graph graph, bool keeps_waiting);

// Finds attention and norms that were written out as simpler operators.
Graph recognise(const Graph& graph);

// Makes integer products of those whose operands are dequantised, where the target has kernels for them, and keeps
// quantised values narrow through movement and max pooling.
Graph find_integer_products(const Graph& graph, const TargetRules& rules);

// Moves transposes and reshapes past the element-wise work after them, so that those around convolutions cancel and
// each product is followed directly by its epilogue.
Graph sink_movement(const Graph& graph, const TargetRules& rules);

// Whether this is a channels-last tensor, seen with its channels first.
bool is_channels_first(const Value& x);

// Group and instance norms arrive as norms of rows, between reshapes of an image whose channels come first. If `old`
// ends one, with any scales and shifts of groups or channels, and the image is channels-last in memory, this returns it
// as a grouped Norm in that layout. It is for TargetRules::layout_pattern.
Value as_group_norm(Rewriter& rewriter, Ref old);

// Vision transformers make an image of [batch, tokens, channels] by a transpose and then a reshape. If `old` is that
// reshape, this returns it as a channels-last image. It is for TargetRules::layout_pattern.
Value as_image_of_tokens(Rewriter& rewriter, Ref old);

// Folds scales, biases, residuals, activations and requantisation into products, and scales and shifts into norms.
Graph fold_epilogues(const Graph& graph, const TargetRules& rules);

// Makes one product of those that apply different constant weights to the same input, such as Q, K and V.
Graph merge_products(const Graph& graph);

// Gives the products, and what follows from them, the type that they will be stored in.
Graph fix_precision(const Graph& graph, const Precisions& precisions, const TargetRules& rules);

// Leaves only products and composites that the target has kernels for, in the forms of plan/operations.h: every
// MatMul has three axes, and every Conv two spatial ones.
Graph legalise(const Graph& graph, const TargetRules& rules);

// Folds gates, and residuals that follow an activation, into products. It comes late, so that a back end's patterns
// have the first choice of such nodes and never meet these steps, and so that no value changes its type for them.
Graph fold_late_epilogues(Graph graph, const Precisions& precisions, const TargetRules& rules);

}  // namespace keel::passes
