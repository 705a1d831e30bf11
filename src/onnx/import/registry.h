// The table of ONNX operators. Each file in operators/ gives the rows for one family.
#pragma once

#include <span>
#include <string_view>

#include "onnx/import/node_context.h"

namespace keel::onnx {

// Most lowerings take and give only tensors of numbers; text_movement.h lets some of those serve for strings too.
struct Operator {
  constexpr Operator(std::string_view its_name, Values (*on_tensors)(NodeContext&))
      : name(its_name), lower(on_tensors) {}
  constexpr Operator(std::string_view its_name, Items (*on_items)(NodeContext&))
      : name(its_name), lower_items(on_items) {}

  std::string_view name;
  Values (*lower)(NodeContext& node) = nullptr;
  Items (*lower_items)(NodeContext& node) = nullptr;
};

using Operators = std::span<const Operator>;

Operators activation_operators();
Operators attention_operators();
Operators contrib_attention_operators();
Operators contrib_host_operators();
Operators contrib_quantised_operators();
Operators contrib_tensor_operators();
Operators control_flow_operators();
Operators convolution_operators();
Operators creation_operators();
Operators einsum_operators();
Operators elementwise_operators();
Operators experimental_operators();
Operators expert_operators();
Operators fused_operators();
Operators gguf_operators();
Operators group_query_attention_operators();
Operators hyper_connection_operators();
Operators indexing_operators();
Operators joining_operators();
Operators linear_attention_operators();
Operators loss_operators();
Operators matrix_operators();
Operators ml_feature_operators();
Operators ml_linear_operators();
Operators ml_tree_operators();
Operators n_gram_operators();
Operators normalisation_operators();
Operators optimiser_operators();
Operators packing_operators();
Operators pooling_operators();
Operators quantisation_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators reshaping_operators();
Operators resize_operators();
Operators sampling_operators();
Operators search_operators();
Operators selection_operators();
Operators sequence_operators();
Operators signal_operators();
Operators slicing_operators();
Operators text_operators();
Operators unique_operators();

// The name in the table: "Conv", or "com.microsoft.Gelu".
std::string full_name(const NodeProto& node);

// Null if the operator has no lowering.
const Operator* find_operator(std::string_view name);

// Refuses an opset newer than the lowerings follow: it may have changed the meaning of any operator.
void check_opset_is_known(std::string_view domain, int64_t version);

// Null unless the node calls one of these.
const FunctionProto* find_function(const Functions& functions, const NodeProto& node);

}  // namespace keel::onnx
