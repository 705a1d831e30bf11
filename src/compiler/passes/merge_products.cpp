#include <algorithm>

#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"

namespace keel::passes {
namespace {

// Each part of the result must start on a 16-byte boundary in any type, or its readers would need a copy.
constexpr int64_t kWidthMultiple = 8;
// Each member of a group builds the same merged product, so the work grows with the square of this.
constexpr size_t kMostUsers = 64;

bool is_mergeable(Ref value) {
  return value.as<op::MatMul>() != nullptr && register_type(value.dtype()) == DType::F32 &&
         value.input(1).is_constant() && value.input(1).rank() == 2 && value.dim(-1).divisible_by(kWidthMultiple) &&
         (!value.input(2) || value.input(2).is_constant()) && !value.input(3);
}

// Attention and fused regions read a part in place. So does a matmul for each head, unless it needs a copy anyway.
// Other kernels want it dense, and the copy would undo the gain.
bool is_read_in_place(const Rewriter& rewriter, Ref value, int depth = 4) {
  const std::vector<Ref>& users = rewriter.users(value);
  return depth > 0 && std::ssize(users) == rewriter.uses(value) && std::ranges::all_of(users, [&](Ref user) {
           const Op& op = user.node()->op;
           if (is_view(op)) return is_read_in_place(rewriter, user, depth - 1);
           if (is<op::MatMul>(op))
             return user.input(1).rank() > 2 && user.input(3) != value &&
                    value.unreshaped().as<op::Transpose>() != nullptr;
           return is_fusable(op) || is<op::Attention, op::Composite>(op);
         });
}

// Members that have no bias get one of zeros.
op::MatMul with_bias(Ref member) {
  op::MatMul matmul = *member.as<op::MatMul>();
  matmul.epilogue.bias_sums();
  return matmul;
}

Value merge(Rewriter& rewriter, Ref old) {
  const auto joins = [&](Ref other) {
    return is_mergeable(other) && other.input(0) == old.input(0) && with_bias(other) == with_bias(old) &&
           is_read_in_place(rewriter, other);
  };
  if (!joins(old) || rewriter.users(old.input(0)).size() > kMostUsers) return {};
  Builder& builder = rewriter.builder();
  Values weights;
  Values biases;
  Dim width;
  Dim start;
  for (const Ref& member : rewriter.users(old.input(0))) {
    if (!joins(member)) continue;
    if (member == old) start = width;
    width = width + member.dim(-1);
    weights.push_back(rewriter(member.input(1)));
    biases.push_back(member.input(2) ? rewriter(member.input(2))
                                     : broadcast(builder.scalar(DType::F32, 0), {member.dim(-1)}));
    builder.add_origins(member.node()->origins);
  }
  if (weights.size() == 1) return {};
  const int last = old.rank() - 1;
  const Value merged = builder.add(with_bias(old), {rewriter(old.input(0)), concat(weights, 0), concat(biases, 0), {}},
                                   {old.dtype(), with_dim(old.shape(), last, width)});
  builder.set_origins(old.node()->origins);
  return slice(merged, last, start, old.dim(-1));
}

}  // namespace

Graph merge_products(const Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, Ref old) { return merge(rewriter, old); });
}

}  // namespace keel::passes
