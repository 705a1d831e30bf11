// The results of products and norms take the kernels' type, and so does what lies between one of them and the next.
// Everything else keeps the model's type: sums, masks, coordinates, inputs and outputs. The type only says how a value
// is stored; inside a fused region it stays in float32 registers.
#include <algorithm>
#include <map>
#include <ranges>

#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "ir/expert_product.h"

namespace keel::passes {
namespace {

// What a value reaches through element-wise work and movement.
struct Destinations {
  bool kernel = false;  // a product, attention or a norm
  // Something that needs range or digits which 16 bits lack: a softmax (masks of -1e9), a selection (box coordinates),
  // or a conversion to integers.
  bool exact_use = false;
};

bool is_max_pool(const Node& node, const Graph& graph) {
  const auto* reduce = std::get_if<op::Reduce>(&node.op);
  return reduce != nullptr && reduce->op == ReduceOp::Max && Ref(graph, node.inputs[0]).as<op::Window>() != nullptr;
}

std::vector<Destinations> find_destinations(const Graph& graph) {
  std::vector<Destinations> all(graph.values.size());
  for (const Node& node : std::views::reverse(graph.nodes)) {
    Destinations reached{.kernel = is<op::MatMul, op::Conv, op::Attention, op::Norm>(node.op) ||
                                   kind_of<ExpertProduct>(node.op) != nullptr,
                         .exact_use = is<op::Softmax, op::Sort, op::NonMaxSuppression, op::CumSum>(node.op)};
    if (is_fusable(node.op) && (!is<op::Reduce>(node.op) || is_max_pool(node, graph))) {
      const DType dtype = graph.values[node.outputs[0]].type.dtype;
      reached = is_float(dtype) ? all[node.outputs[0]] : Destinations{.exact_use = is_integer(dtype)};
    }
    for (const ValueId input : node.inputs) {
      if (input != kAbsent)
        all[input] = {all[input].kernel || reached.kernel, all[input].exact_use || reached.exact_use};
    }
  }
  return all;
}

class Retyper {
 public:
  Retyper(Rewriter& rewriter, Ref old, DType kernel_dtype, Destinations destinations)
      : rewriter_(rewriter),
        old_(old),
        op_(old.node()->op),
        operands_(rewriter.inputs(old)),
        kernel_dtype_(kernel_dtype),
        may_follow_(is_half(kernel_dtype) ? destinations.kernel && !destinations.exact_use : is_half(old.dtype())) {}

  // An absent result restores the operands' types and copies the node.
  Value retyped() {
    if (is<op::MatMul, op::Conv>(op_)) return with_operands_cast(kernel_dtype_, {0, 1, 3}, {2});
    if (is<op::Attention>(op_))
      return with_operands_cast(kernel_dtype_, {0, 1, 2}, {op::Attention::kBias, op::Attention::kSinks});
    if (is<op::Norm>(op_))
      return operands_[0].dtype() == DType::F32 ? with_operands_cast(kernel_dtype_, {}, {1, 2})
                                                : with_operands_cast(kernel_dtype_, {0}, {1, 2});
    if (is<op::Softmax>(op_))
      return with_operands_cast(operands_[0].dtype() == DType::F32 ? DType::F32 : kernel_dtype_, {0});
    if (const auto* experts = kind_of<ExpertProduct>(op_)) {
      operands_[ExpertProduct::kInput] = cast(operands_[ExpertProduct::kInput], kernel_dtype_);
      return expert_product(*experts, operands_);
    }
    if (is<op::Map>(op_)) return with_operands_cast(map_dtype(), {});
    if (is<op::Cast>(op_)) return cast(operands_[0], old_.dtype());
    if (is<op::Concat>(op_)) return concatenation();
    if (is<op::Pad>(op_)) return with_operands_cast(may_follow_ ? operands_[0].dtype() : old_.dtype(), {0, 1});
    if (is_movement(op_)) return with_operands_cast(operands_[0].dtype(), {});
    if (!is<op::Reduce>(op_)) return {};
    return with_operands_cast(is_max_pool(*old_.node(), old_.graph()) ? operands_[0].dtype() : old_.dtype(), {});
  }

 private:
  Value with_operands_cast(DType dtype, const std::vector<int>& to_dtype, const std::vector<int>& to_float32 = {}) {
    for (const int index : to_dtype) operands_[index] = operands_[index] ? cast(operands_[index], dtype) : Value();
    for (const int index : to_float32)
      operands_[index] = operands_[index] ? cast(operands_[index], DType::F32) : Value();
    return rewriter_.builder().add(op_, operands_, {dtype, old_.shape()});
  }

  [[nodiscard]] bool was_retyped(size_t index) const { return operands_[index].dtype() != old_.input(index).dtype(); }

  [[nodiscard]] DType map_dtype() const {
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (may_follow_ && was_retyped(i) && old_.input(i).type() == old_.type()) return operands_[i].dtype();
    }
    return old_.dtype();
  }

  Value concatenation() {
    const std::vector<int> all = axis_range(0, static_cast<int>(operands_.size()));
    const bool follows =
        may_follow_ && std::ranges::any_of(all, [&](int i) { return was_retyped(i); }) &&
        std::ranges::all_of(all, [&](int i) { return was_retyped(i) || is_repeated_constant(operands_[i]); });
    return with_operands_cast(follows ? kernel_dtype_ : old_.dtype(), all);
  }

  static bool is_repeated_constant(Value x) {
    return (x.as<op::Broadcast>() != nullptr ? x.operand(0) : x).is_constant();
  }

  Rewriter& rewriter_;
  Ref old_;
  const Op& op_;
  Values operands_;
  DType kernel_dtype_;
  bool may_follow_;  // whether the result may take the kernels' type from its operands
};

}  // namespace

Graph fix_precision(const Graph& graph, const Precisions& precisions, const TargetRules& rules) {
  const auto kernel_dtype = [&](Ref value) {
    const DType dtype = (kind_of<ExpertProduct>(value) != nullptr ? value.input(ExpertProduct::kInput) : value).dtype();
    if (!rules.traits().half_kernels) return is_half(dtype) ? DType::F32 : dtype;
    // A model's own 16-bit types stand, unless a precision was asked for the node.
    const Origins& origins = value.node()->origins;
    if (dtype != DType::F32 && !(is_half(dtype) && precisions.asked_for(origins))) return dtype;
    const Precision precision = precisions.of(origins);
    if (precision == Precision::Fp16) return DType::F16;
    return precision == Precision::Bf16 ? DType::BF16 : DType::F32;
  };
  std::map<const Graph*, std::vector<Destinations>> destinations;
  return rewrite(graph, [&](Rewriter& rewriter, Ref old) {
    std::vector<Destinations>& in_graph = destinations[&old.graph()];
    if (in_graph.empty()) in_graph = find_destinations(old.graph());
    return Retyper(rewriter, old, kernel_dtype(old), in_graph[old.id()]).retyped();
  });
}

}  // namespace keel::passes
