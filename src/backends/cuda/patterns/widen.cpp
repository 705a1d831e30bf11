// Tensor cores and vector loads want wide, aligned operands, and each launch has a fixed cost. These rewrites spend a
// little arithmetic to spare whole passes over memory. Zero times infinity is NaN, so a zero weight that they add may
// only meet a zero, unless the kernel is told of it.
#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "backends/cuda/patterns/patterns.h"
#include "base/checked.h"

namespace keel::cuda {
namespace {

using passes::Rewriter;

// What a product kernel reads of a row at a time, and its narrowest tile.
constexpr int64_t kBlockBytes = 128;
constexpr int64_t kTileColumns = 32;

bool has_constant_weights(Ref value) {
  const bool is_product =
      value.as<op::Conv>() != nullptr || (value.as<op::MatMul>() != nullptr && value.input(1).rank() == 2);
  return is_product && register_type(value.dtype()) == DType::F32 && value.input(1).is_constant() &&
         value.input(1).size() != 0;
}

// Several small groups become one, whose weights are zero between them.
Value merge_groups(Rewriter& rewriter, Ref old, int64_t multiple) {
  op::Conv conv = *old.as<op::Conv>();
  Values operands = rewriter.inputs(old);
  Value& w = operands[1];
  const int64_t in = w.dim(-1).value();
  const int64_t out = w.dim(0).value() / conv.groups;
  const int64_t depth = kBlockBytes / size_of(old.dtype());
  const auto cost = [&](int64_t merged) {
    return conv.groups / merged * ceil_div(merged * in, depth) * (round_up(merged * out, kTileColumns) + kTileColumns) *
           (merged * in % multiple == 0 ? 1 : 2);
  };
  int64_t best = 1;
  for (int64_t merged = 2; merged * in <= 2 * depth; ++merged) {
    if (conv.groups % merged == 0 && cost(merged) < cost(best)) best = merged;
  }
  if (best == 1) return {};
  conv.groups /= best;
  conv.merged_groups = best;
  conv.merged_channels = in;
  const Shape shape = with_dim(w.shape(), w.rank() - 1, best * in);
  w = reshape(w, {conv.groups, best, floor_div(w.size(), conv.groups * best * in), in});
  Values rows;
  for (int64_t i = 0; i < best; ++i) rows.push_back(pad_zeros(slice(w, 1, i, 1), 3, i * in, best * in));
  w = reshape(concat(rows, 1), shape);
  return rewriter.builder().add(conv, operands, old.type());
}

// A gate for each image and channel, as in squeeze-and-excitation, scales the weights of a pointwise convolution
// instead of its input, if they are much smaller.
Value gate_weights(Rewriter& rewriter, Ref old) {
  const op::Conv& conv = *old.as<op::Conv>();
  const Ref gated = old.input(0);
  const Dim pixels = keel::product(subshape(old.shape(), 1, old.rank() - 1));
  const bool is_pointwise =
      old.input(1).size() == old.dim(-1) * gated.dim(-1) &&
      with_dim(gated.shape(), old.rank() - 1, old.dim(-1)) == old.shape() &&
      std::ranges::all_of(conv.axes, [](const op::ConvAxis& axis) { return axis == op::ConvAxis{}; });
  if (!is_pointwise || !gated.is_map(MapOp::Mul) || rewriter.uses(gated) != 1 ||
      !provably_at_most(2 * old.dim(-1), pixels))
    return {};
  for (size_t side = 0; side < 2; ++side) {
    const Value x = rewriter(gated.input(side));
    const Value gate = rewriter(gated.input(1 - side));
    if (x.type() != gated.type() || gate.shape() != spliced({old.dim(0), x.dim(-1)}, 1, 1, Shape(old.rank() - 2, 1)))
      continue;
    rewriter.builder().add_origins(gated.node()->origins);
    Values operands = rewriter.inputs(old);
    const Shape shape{old.dim(0), pixels, old.dim(-1)};
    const Value w = reshape(operands[1], {1, old.dim(-1), x.dim(-1)});
    operands[0] = reshape(x, {old.dim(0), pixels, x.dim(-1)});
    operands[1] = cast(widened(w) * widened(reshape(gate, {old.dim(0), 1, x.dim(-1)})), old.dtype());
    if (operands[3]) operands[3] = reshape(operands[3], shape);
    return reshape(rewriter.builder().add(op::MatMul{conv.epilogue}, operands, {old.dtype(), shape}), old.shape());
  }
  return {};
}

// Zeros at the end of each head let the fused kernel take any depth up to its greatest.
Value pad_heads(Rewriter& rewriter, Ref old, const passes::TargetRules& rules) {
  constexpr int64_t kDepthMultiple = 8;
  if (!is_static(Shape{old.input(0).dim(-1), old.dim(-1)})) return {};
  const int64_t depth = round_up(old.input(0).dim(-1).value(), kDepthMultiple);
  const int64_t value_depth = round_up(old.dim(-1).value(), kDepthMultiple);
  Values operands = rewriter.inputs(old);
  for (size_t i = 0; i < 3; ++i) operands[i] = pad_zeros(operands[i], 3, 0, i < 2 ? depth : value_depth);
  const Value padded =
      rewriter.builder().add(old.node()->op, operands, {old.dtype(), with_dim(old.shape(), 3, value_depth)});
  return rules.has_attention(padded) ? slice(padded, 3, 0, old.dim(-1)) : Value();
}

// In a chain of ever longer concatenations, every few are stored and the others start from those, so that each has few
// enough parts to be fused.
Value reuse_prefix(Rewriter& rewriter, Ref old, size_t most_parts) {
  const std::vector<ValueId>& parts = old.node()->inputs;
  if (parts.size() <= most_parts) return {};
  const size_t length = ((parts.size() - 2) / (most_parts - 1) * (most_parts - 1)) + 1;
  for (const Ref& earlier : rewriter.users(old.input(0))) {
    const Node& node = *earlier.node();
    if (earlier.id() >= old.id() || node.inputs.size() != length || node.op != old.node()->op ||
        !std::equal(node.inputs.begin(), node.inputs.end(), parts.begin()))
      continue;
    Values operands = rewriter.inputs(old);
    operands.erase(operands.begin() + 1, operands.begin() + length);
    operands[0] = rewriter(earlier);
    return rewriter.builder().add(node.op, operands, old.type());
  }
  return {};
}

// Lengthens an axis by repeating its elements from the first on.
Value pad_by_wrapping(Value x, int axis, int64_t size) {
  const int64_t length = x.dim(axis).value();
  Values parts;
  for (int64_t start = 0; start < size; start += length)
    parts.push_back(slice(x, axis, 0, std::min(length, size - start)));
  return concat(parts, axis);
}

// Weights for an input whose channels were padded by wrapping. Each is split among the copies of its channel, into
// parts of one sign that add up exactly.
Value split_among_copies(Value w, int64_t size) {
  const int last = w.rank() - 1;
  const int64_t length = w.dim(last).value();
  Values parts{w};
  for (int64_t start = length; start < size; start += length) {
    // Halving the parts in this order keeps them within a factor of two of each other.
    Value& whole = parts[parts.size() - std::bit_floor(parts.size())];
    const int64_t count = std::min(length, size - start);
    const Value first = slice(whole, last, 0, count);
    // An infinite weight is its own half.
    const Value half = first * 0.5;
    const Value rest = where(equal(first, half), first, first - half);
    whole = concat({rest, slice(whole, last, count, length - count)}, last);
    parts.push_back(half);
  }
  return concat(parts, last);
}

// Gives products with an odd number of channels copies of the first few, which the products after them read too.
class ChannelPadder {
 public:
  Value padded(Rewriter& rewriter, Ref old, int64_t multiple) {
    Op op = old.node()->op;
    auto* conv = std::get_if<op::Conv>(&op);
    Values operands = rewriter.inputs(old);
    const Value input = wide_form(old.input(0));
    const int64_t channels = old.dim(-1).value();
    int64_t wide = round_up(channels, multiple);
    if (conv != nullptr && conv->merged_groups > 1) return {};
    if (conv != nullptr && conv->groups > 1) {
      if (!input || operands[1].dim(-1) != 1 || conv->groups != channels) return {};
      conv->groups = wide;
    } else {
      if (!reads_in_place(rewriter, old, channels > multiple ? kDeepestView : 0)) wide = channels;
      if (!input && wide == channels) return {};
      if (input) operands[1] = split_among_copies(operands[1], input.dim(-1).value());
    }
    const int last = old.rank() - 1;
    if (input) operands[0] = input;
    operands[1] = pad_by_wrapping(operands[1], 0, wide);
    if (operands[2]) operands[2] = pad_by_wrapping(operands[2], 0, wide);
    if (operands[3]) {
      const Value residual = wide_form(old.input(3));
      operands[3] = residual && wide != channels ? residual : pad_by_wrapping(operands[3], last, wide);
    }
    const Value result = rewriter.builder().add(op, operands, {old.dtype(), with_dim(old.shape(), last, wide)});
    if (wide != channels) wide_forms_[{&old.graph(), old.id()}] = result;
    return slice(result, last, 0, channels);
  }

 private:
  static constexpr int kDeepestView = 4;

  // Whether every user skips the further channels without a copy. With a `depth` of 0 only products count.
  static bool reads_in_place(const Rewriter& rewriter, Ref value, int depth) {
    const std::vector<Ref>& users = rewriter.users(value);
    return std::ssize(users) == rewriter.uses(value) && std::ranges::all_of(users, [&](Ref user) {
             const Op& op = user.node()->op;
             if (depth == 0 || !is_fusable(op)) return has_constant_weights(user);
             return !is_view(op) || reads_in_place(rewriter, user, depth - 1);
           });
  }

  [[nodiscard]] Value wide_form(Ref old) const {
    const auto found = wide_forms_.find({&old.graph(), old.id()});
    return found != wide_forms_.end() ? found->second : Value();
  }

  std::map<std::pair<const Graph*, ValueId>, Value> wide_forms_;
};

}  // namespace

Graph widen(const Graph& graph, const PatternContext& context) {
  const passes::TargetTraits traits = context.rules.traits();
  const auto multiple_for = [&](Ref value) { return traits.alignment / size_of(value.dtype()); };
  const Graph merged = passes::rewrite(graph, [&](Rewriter& rewriter, Ref old) {
    if (old.as<op::Attention>() != nullptr) return pad_heads(rewriter, old, context.rules);
    if (old.as<op::Concat>() != nullptr) return reuse_prefix(rewriter, old, traits.most_fused_parts);
    const auto* conv = old.as<op::Conv>();
    if (conv == nullptr || !has_constant_weights(old)) return Value();
    if (conv->groups == 1) return gate_weights(rewriter, old);
    return old.input(1).dim(-1) == 1 ? Value() : merge_groups(rewriter, old, multiple_for(old));
  });
  ChannelPadder padder;
  return passes::rewrite(merged, [&](Rewriter& rewriter, Ref old) {
    return has_constant_weights(old) ? padder.padded(rewriter, old, multiple_for(old)) : Value();
  });
}

}  // namespace keel::cuda
