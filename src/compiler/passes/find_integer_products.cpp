// QDQ pairs, the QLinear operators and dynamic quantisation all arrive as products of widened 8-bit values. Those
// become IntegerProducts here, and fold_epilogues then takes in what follows them.
#include <algorithm>
#include <numeric>
#include <utility>

#include "compiler/passes/passes.h"
#include "compiler/passes/quantised_forms.h"
#include "compiler/passes/rewrite.h"
#include "ir/decompose.h"
#include "reference/evaluate.h"

namespace keel::passes {
namespace {

// Chains of movement are short; the bound keeps the recursion so in any graph.
constexpr int kMostMoves = 32;

struct SignedWeights {
  Tensor elements;
  std::vector<int8_t> zero_points;
  std::vector<int32_t> sums;  // of each channel's elements less its zero point

  [[nodiscard]] bool is_symmetric() const { return std::ranges::count(zero_points, 0) == std::ssize(zero_points); }
};

// In runs of a fixed length, which the compiler vectorises. Every weight of a model passes through here.
int64_t sum_of(std::span<const int8_t> row) {
  constexpr size_t kRun = 64;
  int64_t total = 0;
  for (; row.size() >= kRun; row = row.subspan(kRun)) {
    int16_t sum = 0;
    for (size_t i = 0; i < kRun; ++i) sum = static_cast<int16_t>(sum + row[i]);
    total += sum;
  }
  return std::accumulate(row.begin(), row.end(), total);
}

// Nothing unless the elements and the zero points are constants of one range.
std::optional<SignedWeights> signed_weights(const Affine& w) {
  if (!w.elements.is_constant() || w.elements.size() == 0 || (w.zero_point && !w.zero_point.is_constant()))
    return std::nullopt;
  const int64_t channels = w.elements.dim(0).value();
  const int64_t depth = w.elements.size().value() / channels;
  const int shift = w.elements.dtype() == DType::U8 ? 128 : 0;
  const std::vector<int64_t> given =
      w.zero_point ? reference::evaluate_constant(w.zero_point).integers() : std::vector<int64_t>{0};
  if (std::ranges::any_of(given, [&](int64_t zero) { return zero < shift - 128 || zero > shift + 127; }))
    return std::nullopt;

  SignedWeights weights{reference::evaluate_constant(w.elements).in_memory()};
  if (shift != 0) {
    const Tensor flipped(DType::I8, weights.elements.shape());
    std::ranges::transform(weights.elements.elements<uint8_t>(), flipped.elements<uint8_t>().begin(),
                           [](uint8_t byte) { return static_cast<uint8_t>(byte ^ 0x80); });
    weights.elements = flipped;
  }
  for (int64_t channel = 0; channel < channels; ++channel) {
    const int64_t zero_point = given[given.size() == 1 ? 0 : channel] - shift;
    const std::span<const int8_t> row = weights.elements.elements<int8_t>().subspan(channel * depth, depth);
    weights.zero_points.push_back(static_cast<int8_t>(zero_point));
    weights.sums.push_back(static_cast<int32_t>(sum_of(row) - (zero_point * depth)));
  }
  return weights;
}

bool has_kernel(Ref product, const IntegerKernels& kernels) {
  const auto* conv = product.as<op::Conv>();
  if (conv == nullptr) return kernels.dense && product.input(1).rank() == 2;
  if (product.rank() > 4) return false;
  if (conv->groups == 1) return kernels.dense;
  return product.input(1).dim(-1) == 1 ? kernels.depthwise : kernels.grouped;
}

// Outside the image the input stands for 0. Returns it with that written out, unless the kernel can supply it.
Value with_padding(op::IntegerProduct& product, const Affine& x, Ref old, const IntegerKernels& kernels) {
  Value elements = x.elements;
  if (!x.zero_point) return elements;
  const std::optional<double> known = x.zero_point.scalar();
  if (known && (*known == 0 || kernels.padding_values)) {
    product.padding = static_cast<int32_t>(*known);
    return elements;
  }
  for (int at = 1; at <= std::ssize(product.conv.axes); ++at) {
    op::ConvAxis& axis = product.conv.axes[at - 1];
    const Dim reach = max((old.dim(at) - 1) * axis.stride + (old.input(1).dim(at) - 1) * axis.dilation + 1, 0);
    if (axis.pad == 0 && provably_at_most(reach, elements.dim(at))) continue;
    elements = pad(elements, at, std::exchange(axis.pad, 0), reach, cast(x.zero_point, elements.dtype()));
  }
  return elements;
}

Value integer_product(Rewriter& rewriter, Ref old, const IntegerKernels& kernels) {
  Op op = old.node()->op;
  const Values operands = rewriter.inputs(old);
  if (!has_kernel(old, kernels) || !epilogue_of(op)->steps.empty()) return {};
  const std::optional<Affine> x = as_affine(operands[0]);
  const auto is_vector = [](Value parameter) { return parameter && parameter.rank() > 0; };
  // The padding is held in the input's own type.
  if (!x || is_vector(x->zero_point) || is_vector(x->scale) || !zero_point_fits(*x)) return {};
  const std::optional<Affine> w = as_affine(operands[1]);
  const std::optional<SignedWeights> weights = w ? signed_weights(*w) : std::nullopt;
  if (!weights || !(weights->is_symmetric() || kernels.weight_zero_points)) return {};

  Builder& builder = rewriter.builder();
  const Shape channels{old.dim(-1)};
  const auto vector_of = [&](DType dtype, const auto& elements) {
    return builder.constant(Tensor::of(dtype, evaluate(channels, {}), elements));
  };
  const DType dtype = is_float(old.dtype()) ? DType::F32 : DType::I32;
  op::IntegerProduct product{.conv = conv_of(op) != nullptr ? *conv_of(op) : op::Conv{}};
  const Value input = with_padding(product, *x, old, kernels);
  const Value offsets =
      vector_of(DType::I32, weights->sums) * (x->zero_point ? -x->zero_point : builder.scalar(DType::I32, 0));
  Value scales;
  if (dtype == DType::F32) {
    product.conv.epilogue.steps.emplace_back(op::step::ColumnScales{});
    const Value one = builder.scalar(dtype, 1);
    scales = broadcast((w->scale ? w->scale : one) * (x->scale ? x->scale : one), channels);
  }
  const Value zero_points = weights->is_symmetric() ? Value() : vector_of(DType::I8, weights->zero_points);
  return cast(builder.add(product, {input, builder.constant(weights->elements), {}, {}, offsets, scales, zero_points},
                          {dtype, old.shape()}),
              old.dtype());
}

// How many of the first operands hold the elements that the op chooses among; 0 if it computes.
size_t chosen_operands(Ref value) {
  if (value.node() == nullptr) return 0;
  const Op& op = value.node()->op;
  if (is<op::Concat, op::Pad>(op)) return value.node()->inputs.size();
  const auto* reduce = std::get_if<op::Reduce>(&op);
  return is_view(op) || (reduce != nullptr && reduce->op == ReduceOp::Max) ? 1 : 0;
}

// Whether each element of `value` is a dequantised one or a constant. `budget` counts the nodes that may be visited.
bool chooses_dequantised(Ref value, int& budget) {
  if (value.scalar() || as_dequantised(value)) return true;
  const size_t count = chosen_operands(value);
  for (size_t i = 0; i < count; ++i) {
    --budget;
    if (budget < 0 || !chooses_dequantised(value.input(i), budget)) return false;
  }
  return count > 0;
}

// Quantising keeps the order of values, so it can go before max pooling, as before any movement.
Value quantised_early(Rewriter& rewriter, Ref value, const Grid& grid) {
  if (const auto source = as_dequantised(value); source && source->grid == grid) return rewriter(source->value);
  if (chosen_operands(value) == 0) return onto_grid(rewriter(value), grid);
  Values operands;
  for (size_t i = 0; i < chosen_operands(value); ++i)
    operands.push_back(quantised_early(rewriter, value.input(i), grid));
  rewriter.builder().add_origins(value.node()->origins);
  return rewriter.builder().add(value.node()->op, operands, {grid.dtype, value.shape()});
}

}  // namespace

Graph find_integer_products(const Graph& graph, const TargetRules& rules) {
  return rewrite(graph, [&](Rewriter& rewriter, Ref old) {
    const Op& op = old.node()->op;
    if (is<op::MatMul, op::Conv>(op)) return integer_product(rewriter, old, rules.traits().integer_kernels);
    const std::optional<OnGrid> reals = as_quantised(old);
    int budget = kMostMoves;
    return reals && chooses_dequantised(reals->value, budget) ? quantised_early(rewriter, reals->value, reals->grid)
                                                              : Value();
  });
}

}  // namespace keel::passes
