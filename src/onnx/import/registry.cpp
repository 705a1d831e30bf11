#include "onnx/import/registry.h"

#include <unordered_map>

namespace keel::onnx {

std::string full_name(const NodeProto& node) {
  return formatted("{}{}{}", node.domain, node.domain.empty() ? "" : ".", node.op_type);
}

const Operator* find_operator(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Operator*> table;
    for (const Operators family : {activation_operators(),
                                   attention_operators(),
                                   contrib_attention_operators(),
                                   contrib_host_operators(),
                                   contrib_quantised_operators(),
                                   contrib_tensor_operators(),
                                   control_flow_operators(),
                                   convolution_operators(),
                                   creation_operators(),
                                   einsum_operators(),
                                   elementwise_operators(),
                                   experimental_operators(),
                                   expert_operators(),
                                   fused_operators(),
                                   gguf_operators(),
                                   group_query_attention_operators(),
                                   hyper_connection_operators(),
                                   indexing_operators(),
                                   joining_operators(),
                                   linear_attention_operators(),
                                   loss_operators(),
                                   matrix_operators(),
                                   ml_feature_operators(),
                                   ml_linear_operators(),
                                   ml_tree_operators(),
                                   n_gram_operators(),
                                   normalisation_operators(),
                                   optimiser_operators(),
                                   packing_operators(),
                                   pooling_operators(),
                                   quantisation_operators(),
                                   random_operators(),
                                   recurrent_operators(),
                                   reduction_operators(),
                                   reshaping_operators(),
                                   resize_operators(),
                                   sampling_operators(),
                                   search_operators(),
                                   selection_operators(),
                                   sequence_operators(),
                                   signal_operators(),
                                   slicing_operators(),
                                   text_operators(),
                                   unique_operators()}) {
      for (const Operator& row : family) table.emplace(row.name, &row);
    }
    return table;
  }();
  const auto found = by_name.find(name);
  return found != by_name.end() ? found->second : nullptr;
}

void check_opset_is_known(std::string_view domain, int64_t version) {
  // tests/models/test_schemas.py holds these, and each operator's definition, to the onnx package.
  const int64_t newest = domain.empty() ? 29 : domain == "ai.onnx.ml" ? 5 : 1;
  if (version > newest) {
    fail(ErrorCode::Unsupported,
         "the model uses opset {} of {}, and the newest supported is {}. Export it for that opset, or upgrade KeelRT",
         version, domain.empty() ? "ai.onnx" : domain, newest);
  }
}

const FunctionProto* find_function(const Functions& functions, const NodeProto& node) {
  const auto found = functions.find({node.domain, node.op_type, node.overload});
  return found != functions.end() ? &found->second : nullptr;
}

}  // namespace keel::onnx
