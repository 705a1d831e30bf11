// Compiles the longest piece that starts at a node, for the values that a run has reached.
//
// A piece ends before the first node that needs to know more than the importer can tell it. If that is its first node,
// the piece holds that node alone and fixes as little of its inputs as will do, so that the nodes around it are not
// compiled again for each axis or size.
#pragma once

#include "piecewise/body.h"
#include "piecewise/workspace.h"

namespace keel::piecewise {

// What a piece fixes beyond its site's patterns. Each level includes those before it.
enum class Fixing : std::uint8_t {
  Nothing,
  ZerosAndOnes,  // which sizes are 0, 1 or more, since that changes what broadcasting, Reshape and Squeeze mean
  AllSizes,
  SmallIntegers,  // the elements of short lists
};

// Null if the first node is one that the host must run (see nested_nodes.h). `model_nodes` is from count_nodes().
// With `guesses` the piece is that node alone, for which it guesses ranks and fixes the values that it needs.
std::shared_ptr<const Piece> compile_piece(const Host& host, int64_t model_nodes, Workspace& workspace,
                                           const Names& names, size_t start, Fixing fixing,
                                           const onnx::RankGuesses* guesses);

struct InferredOutput {
  Type type;
  bool is_text = false;
};

using InferredOutputs = std::map<std::string_view, InferredOutput>;

// Those tensors among a graph's outputs whose types follow from its inputs' types and constants. Nothing runs.
InferredOutputs infer_outputs(const Host& host, int64_t model_nodes, Workspace& workspace, const Names& names);

}  // namespace keel::piecewise
