// The results of products and norms take the kernels' type, and so does whatever is computed from them element by
// element or moved. Everything else keeps the model's type: sums, masks, coordinates, inputs and outputs. The type only
// says how a value is stored; inside a fused region it stays in float32 registers.
#include <algorithm>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace keel::passes {
namespace {

class Retyper {
 public:
  Retyper(Rewriter& rewriter, Ref old, DType kernel_dtype)
      : rewriter_(rewriter),
        old_(old),
        op_(old.node()->op),
        operands_(rewriter.inputs(old)),
        kernel_dtype_(kernel_dtype) {}

  // An absent result restores the operands' types and copies the node.
  Value retyped() {
    if (is<op::MatMul, op::Conv>(op_)) return with_operands_cast(kernel_dtype_, {0, 1, 3}, {2});
    if (is<op::Attention>(op_)) return with_operands_cast(kernel_dtype_, {0, 1, 2}, {3});
    if (is<op::Norm>(op_))
      return operands_[0].dtype() == DType::F32 ? with_operands_cast(kernel_dtype_, {}, {1, 2})
                                                : with_operands_cast(kernel_dtype_, {0}, {1, 2});
    if (is<op::Softmax>(op_))
      return with_operands_cast(operands_[0].dtype() == DType::F32 ? DType::F32 : kernel_dtype_, {0});
    if (is<op::Map>(op_)) return with_operands_cast(map_dtype(), {});
    if (is<op::Cast>(op_)) return cast(operands_[0], old_.dtype());
    if (is<op::Concat>(op_)) return concatenation();
    if (is<op::Pad>(op_)) return with_operands_cast(operands_[0].dtype(), {1});
    if (is_movement(op_)) return with_operands_cast(operands_[0].dtype(), {});
    const auto* reduce = std::get_if<op::Reduce>(&op_);
    if (reduce == nullptr) return {};
    const bool is_max_pool = reduce->op == ReduceOp::Max && operands_[0].as<op::Window>() != nullptr;
    return with_operands_cast(is_max_pool ? operands_[0].dtype() : old_.dtype(), {});
  }

 private:
  Value with_operands_cast(DType dtype, const std::vector<int>& to_dtype, const std::vector<int>& to_float32 = {}) {
    for (const int index : to_dtype) operands_[index] = operands_[index] ? cast(operands_[index], dtype) : Value();
    for (const int index : to_float32)
      operands_[index] = operands_[index] ? cast(operands_[index], DType::F32) : Value();
    return rewriter_.builder().add(op_, operands_, {dtype, old_.shape()});
  }

  [[nodiscard]] bool was_retyped(size_t index) const { return operands_[index].dtype() != old_.input(index).dtype(); }

  // A mask holds numbers that are -infinity in half precision, and a row of nothing else would become NaN.
  [[nodiscard]] bool masks_a_softmax() const {
    return (old_.is_map(MapOp::Add) || old_.is_map(MapOp::Sub) || old_.is_map(MapOp::Select)) && feeds_softmax(old_);
  }

  [[nodiscard]] bool feeds_softmax(Ref value, int depth = 4) const {
    return depth > 0 && std::ranges::any_of(rewriter_.users(value), [&](Ref user) {
             return user.as<op::Softmax>() != nullptr || (is_view(user.node()->op) && feeds_softmax(user, depth - 1));
           });
  }

  [[nodiscard]] DType map_dtype() const {
    if (masks_a_softmax()) return old_.dtype();
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (was_retyped(i) && old_.input(i).type() == old_.type()) return operands_[i].dtype();
    }
    return old_.dtype();
  }

  Value concatenation() {
    const std::vector<int> all = axis_range(0, static_cast<int>(operands_.size()));
    const bool follows =
        std::ranges::any_of(all, [&](int i) { return was_retyped(i); }) &&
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
};

}  // namespace

Graph fix_precision(const Graph& graph, Precision precision, const KernelLimits& limits) {
  const auto kernel_dtype = [&](DType dtype) {
    if (!limits.half_kernels) return is_half(dtype) ? DType::F32 : dtype;
    if (dtype == DType::F32 && precision == Precision::Fp16) return DType::F16;
    return dtype == DType::F32 && precision == Precision::Bf16 ? DType::BF16 : dtype;
  };
  return rewrite(
      graph, [&](Rewriter& rewriter, Ref old) { return Retyper(rewriter, old, kernel_dtype(old.dtype())).retyped(); });
}

}  // namespace keel::passes
