#include "ir/verify.h"

#include <algorithm>

#include "ir/build.h"

namespace keel {
namespace {

bool broadcasts_to(const Shape& from, const Shape& to) {
  return std::ranges::equal(from, to, [](const Dim& a, const Dim& b) { return a == 1 || a == b; });
}

// Whether a node's types follow its op's rule.
struct TypeCheck {
  std::vector<Ref> inputs;
  Ref result;

  [[nodiscard]] bool keeps_type(const Shape& shape) const { return result.type() == Type{inputs[0].dtype(), shape}; }
  [[nodiscard]] bool changes_only(int axis) const {
    return keeps_type(with_dim(inputs[0].shape(), axis, result.dim(axis)));
  }
  [[nodiscard]] bool is_product(const op::Epilogue& epilogue) const {
    return inputs[0].dtype() == inputs[1].dtype() && fits_epilogue(epilogue, inputs[0].dtype(), inputs, result);
  }

  bool operator()(const op::Map& map) const {
    return std::ssize(inputs) == arity(map.op) &&
           (is_comparison(map.op) || register_type(inputs.back().dtype()) == register_type(result.dtype())) &&
           std::ranges::all_of(inputs,
                               [&](Ref x) { return x.rank() == 0 || broadcasts_to(x.shape(), result.shape()); });
  }
  bool operator()(const op::Cast& /*cast*/) const { return inputs[0].shape() == result.shape(); }
  bool operator()(const op::Reshape& /*reshape*/) const { return keeps_type(result.shape()); }
  bool operator()(const op::Transpose& op) const { return keeps_type(permuted(inputs[0].shape(), op.order)); }
  bool operator()(const op::Broadcast& /*broadcast*/) const {
    return keeps_type(result.shape()) && broadcasts_to(inputs[0].shape(), result.shape());
  }
  bool operator()(const op::Slice& slice) const { return changes_only(slice.axis); }
  bool operator()(const op::Pad& pad) const {
    return changes_only(pad.axis) && inputs[1].type() == Type{result.dtype(), {}};
  }
  bool operator()(const op::Concat& concat) const {
    return std::ranges::all_of(inputs, [&](Ref part) { return TypeCheck{{part}, result}.changes_only(concat.axis); });
  }
  bool operator()(const op::Gather& op) const {
    return inputs[1].dtype() == DType::I64 &&
           keeps_type(spliced(inputs[0].shape(), op.axis, op.axis + 1, inputs[1].shape()));
  }
  bool operator()(const op::Reduce& /*reduce*/) const { return broadcasts_to(result.shape(), inputs[0].shape()); }
  bool operator()(const op::MatMul& matmul) const {
    return is_product(matmul.epilogue) && inputs[0].dim(-1) == inputs[1].dim(-1);
  }
  bool operator()(const op::Conv& conv) const {
    return is_product(conv.epilogue) && result.rank() == std::ssize(conv.axes) + 2;
  }
  bool operator()(const op::IntegerProduct& product) const {
    const auto is_vector = [&](size_t index, DType dtype) {
      return !inputs[index] || inputs[index].type() == Type{dtype, {result.dim(-1)}};
    };
    return Grid{inputs[0].dtype()}.is_quantised() && inputs[1].dtype() == DType::I8 &&
           is_vector(op::IntegerProduct::kOffsets, DType::I32) &&
           is_vector(op::IntegerProduct::kWeightZeroPoints, DType::I8) &&
           fits_epilogue(product.conv.epilogue, DType::I32, inputs, result);
  }
  bool operator()(const op::Composite& composite) const {
    const Graph& body = *composite.body;
    const auto is_input = [&](Ref operand, ValueId input) {
      return !operand || operand.type() == body.values[input].type;
    };
    const auto is_output = [&](ValueId own, ValueId output) {
      return result.graph().values[own].type == body.values[output].type;
    };
    return std::ranges::equal(inputs, body.inputs, is_input) &&
           std::ranges::equal(result.node()->outputs, body.outputs, is_output);
  }
  bool operator()(const auto& /*other*/) const { return true; }
};

}  // namespace

void verify(const Graph& graph, std::string_view stage) {
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    TypeCheck check{{}, Ref(graph, node.outputs.empty() ? kAbsent : node.outputs[0])};
    bool ordered = true;
    for (const ValueId input : node.inputs) {
      check.inputs.emplace_back(graph, input);
      ordered = ordered && (input == kAbsent || graph.values.at(input).producer < static_cast<int>(index));
    }
    if (!ordered || !std::visit(check, node.op)) {
      fail(ErrorCode::Internal, "internal error: after the stage '{}', %{} is malformed", stage, check.result.id());
    }
    if (const auto* composite = std::get_if<op::Composite>(&node.op)) {
      verify(*composite->body, stage);
    } else {
      for (const auto* nested : nested_graphs(node.op)) verify(**nested, stage);
    }
  }
}

}  // namespace keel
