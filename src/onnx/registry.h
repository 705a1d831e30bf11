// The table of ONNX operators. Each file in operators/ gives the rows for one family.
#pragma once

#include <span>
#include <string_view>

#include "onnx/node_context.h"

namespace keel::onnx {

struct Operator {
  std::string_view name;
  Values (*lower)(NodeContext& node);
};

using Operators = std::span<const Operator>;

Operators activation_operators();
Operators attention_operators();
Operators control_flow_operators();
Operators convolution_operators();
Operators creation_operators();
Operators einsum_operators();
Operators elementwise_operators();
Operators fused_operators();
Operators indexing_operators();
Operators loss_operators();
Operators matrix_operators();
Operators normalisation_operators();
Operators pooling_operators();
Operators quantisation_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators reshaping_operators();
Operators resize_operators();
Operators sampling_operators();
Operators selection_operators();
Operators signal_operators();
Operators slicing_operators();

// The name in the table: "Conv", or "com.microsoft.Gelu".
std::string full_name(const NodeProto& node);

// Null if the operator has no lowering.
const Operator* find_operator(std::string_view name);

// Null unless the node calls one of these.
const FunctionProto* find_function(const Functions& functions, const NodeProto& node);

}  // namespace keel::onnx
