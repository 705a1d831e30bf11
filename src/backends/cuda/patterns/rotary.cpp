// Rotary embedding pairs each element of a head's first half with one of its second. Attention's scores do not depend
// on the order within a head, so the weights of the queries and keys are interleaved, which puts each pair in one
// thread.
#include <algorithm>
#include <optional>
#include <set>

#include "backends/cuda/kernels/product/params.h"
#include "backends/cuda/patterns/patterns.h"
#include "compiler/passes/match.h"
#include "ir/view.h"
#include "reference/evaluate.h"

namespace keel::cuda {
namespace {

using passes::Rewriter;

// The tables may be as wide as x, and then repeat their first half.
struct Rotation {
  Ref x, cosines, sines;
};

// x, if the value is the first (0) or the second (1) half of its last axis.
Ref halved(Ref value, int half) {
  const auto* part = value ? value.as<op::Slice>() : nullptr;
  const bool is_half = part != nullptr && part->axis == value.rank() - 1 && part->step == 1 &&
                       2 * value.dim(-1) == value.input(0).dim(-1) && part->start == half * value.dim(-1);
  return is_half ? value.input(0) : Ref();
}

// What `factor` is multiplied by.
Ref other_factor(Ref product, Ref factor) {
  if (!product.is_map(MapOp::Mul) || (product.input(0) != factor && product.input(1) != factor)) return {};
  return product.input(product.input(0) == factor ? 1 : 0);
}

bool repeats_its_half(Ref table) {
  if (table.rank() == 0 || table.dim(-1) == 1) return true;
  const Node* node = table.node();
  if (node == nullptr) return false;
  if (const auto* joined = table.as<op::Concat>(); joined != nullptr && joined->axis == table.rank() - 1)
    return node->inputs.size() == 2 && node->inputs[0] == node->inputs[1];
  if (table.is_constant()) {
    const std::vector<double> all = reference::evaluate_constant(table).reals();
    const int64_t half = table.dim(-1).value() / 2;
    for (auto row = all.begin(); row != all.end(); row += 2 * half) {
      if (!std::equal(row, row + half, row + half)) return false;
    }
    return true;
  }
  // Only chains are followed, so that the search stays linear.
  const Ref scaled = passes::as_scaled(table).other;
  const bool keeps_rows = is<op::Map, op::Cast, op::Reshape, op::Broadcast>(node->op) && node->inputs.size() == 1 &&
                          table.input(0).rank() > 0 && table.input(0).dim(-1) == table.dim(-1);
  return scaled ? repeats_its_half(scaled) : keeps_rows && repeats_its_half(table.input(0));
}

// x * cos + concat(-second, first) * sin, as transformers writes it.
std::optional<Rotation> as_sum_of_turns(Ref value) {
  if (!value.is_map(MapOp::Add)) return std::nullopt;
  for (const size_t choice : {0, 1, 2, 3}) {
    const Ref term = value.input(choice / 2);
    const Ref turned = term.is_map(MapOp::Mul) ? term.input(choice % 2) : Ref();
    if (!turned || turned.as<op::Concat>() == nullptr || turned.node()->inputs.size() != 2) continue;
    const Ref x = halved(turned.input(1), 0);
    if (!x || turned.type() != x.type() || halved(passes::operand_of(MapOp::Neg, turned.input(0)), 1) != x) continue;
    const Rotation rotation{x, other_factor(value.input(1 - (choice / 2)), x), other_factor(term, turned)};
    if (rotation.cosines && repeats_its_half(rotation.cosines) && repeats_its_half(rotation.sines)) return rotation;
  }
  return std::nullopt;
}

// concat(first * cos - second * sin, first * sin + second * cos), as RotaryEmbedding is lowered.
std::optional<Rotation> as_turned_halves(Ref value) {
  if (value.as<op::Concat>() == nullptr || value.node()->inputs.size() != 2) return std::nullopt;
  const Ref low = value.input(0);
  const Ref high = value.input(1);
  if (!low.is_map(MapOp::Sub) || !high.is_map(MapOp::Add) || !low.input(0).is_map(MapOp::Mul) ||
      !low.input(1).is_map(MapOp::Mul))
    return std::nullopt;
  const Ref first = low.input(0).input(0);
  const Ref second = low.input(1).input(0);
  const Rotation rotation{halved(first, 0), low.input(0).input(1), low.input(1).input(1)};
  const bool matches = rotation.x && halved(second, 1) == rotation.x &&
                       other_factor(high.input(0), first) == rotation.sines &&
                       other_factor(high.input(1), second) == rotation.cosines;
  return matches ? std::optional(rotation) : std::nullopt;
}

class RotaryFolder {
 public:
  RotaryFolder(Rewriter& rewriter, Ref attention) : rewriter_(rewriter), attention_(attention) {}

  Value folded(const PatternContext& context) {
    const Ref q = attention_.input(0);
    const Ref k = attention_.input(1);
    const std::optional<View> values = view_of(attention_.input(2), [](ValueId) { return false; });
    if (!values) return {};
    matmul_ = Ref(q.graph(), values->base);
    if (!may_have_row_steps(matmul_, context.machine) || q.dim(0) * q.dim(1) != matmul_.dim(1) ||
        k.dim(1) != q.dim(1) || !is_static(Shape{width(q), width(k)}))
      return {};
    const int64_t columns = (width(q) + width(k)).value();
    op::MatMul matmul = *matmul_.as<op::MatMul>();
    matmul.epilogue.steps.emplace_back(op::step::Rotary{columns});
    if (columns == 0 || columns % product::kRotatedMultiple != 0 || !context.rules.runs_epilogue(matmul) ||
        !is_heads(values->layout, attention_.input(2), columns))
      return {};
    const Value angles = angles_of(q, 0);
    if (!angles || angles != angles_of(k, width(q)) || !feeds_only_attention()) return {};
    return rebuilt(matmul, columns, angles);
  }

 private:
  static Dim width(Ref heads) { return heads.dim(2) * heads.dim(3); }

  // Whether [batch, position, head, depth] in this layout is the matmul's columns from `first` on.
  [[nodiscard]] bool is_heads(const Layout& layout, Ref heads, const Dim& first) const {
    const Shape& shape = heads.shape();
    const std::vector<Dim> strides{shape[1] * matmul_.dim(2), matmul_.dim(2), shape[3], 1};
    return layout.offset == first && std::ranges::all_of(axis_range(0, 4), [&](int axis) {
             return shape[axis] == 1 || layout.strides[axis] == strides[axis];
           });
  }

  // The operand kAngles, if these heads are the matmul's columns from `first` on, rotated.
  [[nodiscard]] Value angles_of(Ref heads, const Dim& first) const {
    const auto* moved = heads.as<op::Transpose>();
    const op::Transpose order = moved != nullptr ? *moved : op::Transpose{axis_range(0, 4)};
    const Ref rotated = moved != nullptr ? heads.input(0) : heads;
    std::optional<Rotation> rotation = as_sum_of_turns(rotated);
    if (!rotation) rotation = as_turned_halves(rotated);
    if (!rotation || order.order[3] != 3 || rotation->x.type() != rotated.type()) return {};
    const std::optional<View> view = view_of(rotation->x, [](ValueId) { return false; });
    if (!view || view->base != matmul_.id() ||
        !is_heads({view->layout.offset, permuted(view->layout.strides, order.order)}, heads, first))
      return {};

    const Dim pairs = floor_div(heads.dim(3), 2);
    Values tables;
    for (Ref table : {rotation->cosines, rotation->sines}) {
      if (table.as<op::Broadcast>() != nullptr) table = table.input(0);
      if (table.rank() != 4 || table.dim(order.order[2]) != 1 || table.dim(3) == 1) return {};
      const Value rows = slice(transpose(cast(rewriter_(table), DType::F32), order.order), 3, 0, pairs);
      tables.push_back(broadcast(rows, {rows.dim(0), heads.dim(1), 1, pairs}));
    }
    if (tables[0].shape() != tables[1].shape()) return {};
    return reshape(stack(tables, 4), {tables[0].dim(0) * heads.dim(1), pairs, 2});
  }

  // Anything else that read the matmul's result would need it computed again.
  [[nodiscard]] bool feeds_only_attention() const {
    std::set<ValueId> seen;
    for (std::vector<Ref> pending{matmul_}; !pending.empty();) {
      const Ref value = pending.back();
      pending.pop_back();
      if (value == attention_ || !seen.insert(value.id()).second) continue;
      const std::vector<Ref>& users = rewriter_.users(value);
      if (value.id() > attention_.id() || rewriter_.uses(value) != std::ssize(users)) return false;
      pending.insert(pending.end(), users.begin(), users.end());
    }
    const auto is_seen = [&](ValueId id) { return seen.contains(id); };
    return std::ranges::none_of(std::span(attention_.node()->inputs).subspan(op::Attention::kBias), is_seen);
  }

  // Interleaves the halves of each head in the first `columns` of an axis.
  [[nodiscard]] Value interleaved(Value x, int axis, int64_t columns) const {
    const Dim pairs = floor_div(attention_.input(0).dim(3), 2);
    const Value heads = slice(x, axis, 0, columns);
    const Value halves =
        reshape(heads, spliced(heads.shape(), axis, axis + 1, {floor_div(columns, 2 * pairs), 2, pairs}));
    return concat(
        {reshape(move_axis(halves, axis + 1, axis + 2), heads.shape()), slice(x, axis, columns, x.dim(axis) - columns)},
        axis);
  }

  [[nodiscard]] Value rebuilt(const op::MatMul& matmul, int64_t columns, Value angles) const {
    Builder& builder = rewriter_.builder();
    builder.set_origins(matmul_.node()->origins);
    for (const size_t operand : {0, 1}) rewriter_.absorb(attention_.input(operand), {matmul_});
    Values operands = rewriter_.inputs(matmul_);
    operands[operation::kWeights] = interleaved(operands[operation::kWeights], 1, columns);
    if (Value& bias = operands[operation::kBias]) bias = interleaved(bias, 0, columns);
    operands.resize(op::Epilogue::kAngles);
    operands.push_back(angles);
    const Ref q = attention_.input(0);
    const Value all = reshape(builder.add(matmul, operands, matmul_.type()), {q.dim(0), q.dim(1), matmul_.dim(2)});

    builder.set_origins(attention_.node()->origins);
    Values inputs = rewriter_.inputs(attention_);
    Dim first;
    for (const size_t operand : {0, 1, 2}) {
      const Ref heads = attention_.input(operand);
      inputs[operand] = reshape(slice(all, 2, first, width(heads)), heads.shape());
      first = first + width(heads);
    }
    return builder.add(attention_.node()->op, inputs, attention_.type());
  }

  Rewriter& rewriter_;
  Ref attention_;
  Ref matmul_;
};

}  // namespace

Graph fold_rotary_embeddings(const Graph& graph, const PatternContext& context) {
  return passes::rewrite(graph, [&](Rewriter& rewriter, Ref old) {
    return old.as<op::Attention>() != nullptr ? RotaryFolder(rewriter, old).folded(context) : Value();
  });
}

}  // namespace keel::cuda
