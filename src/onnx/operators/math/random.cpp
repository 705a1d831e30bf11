// Random numbers. Each is a hash of the node's seed, the run's number and its own position, so every run differs and
// both devices draw the same.
#include <array>
#include <bit>
#include <numbers>

#include "onnx/import/registry.h"

namespace keel::onnx {
namespace {

// The finaliser of SplitMix64.
Value scrambled(Value x) {
  const auto stirred = [](Value v, double shift) { return binary(MapOp::Xor, v, binary(MapOp::ShiftRight, v, shift)); };
  const auto word = [&](uint64_t bits) { return x.builder().constant(Tensor::of<uint64_t>(DType::U64, {}, {bits})); };
  return stirred(
      stirred(stirred(x + word(0x9e3779b97f4a7c15), 30) * word(0xbf58476d1ce4e5b9), 27) * word(0x94d049bb133111eb), 31);
}

Value random_bits(NodeContext& node, const Shape& shape, std::optional<float> seed) {
  const uint64_t start = seed ? std::bit_cast<uint32_t>(*seed) : node.scope().state().next_seed++;
  Value state = node.builder().constant(Tensor::of<uint64_t>(DType::U64, {}, {start}));
  for (const Value& counter : node.scope().counters()) state = scrambled(state) + cast(counter, DType::U64);
  return reshape(scrambled(scrambled(state) + cast(node.builder().iota(product(shape)), DType::U64)), shape);
}

Value random_bits(NodeContext& node, const Shape& shape) { return random_bits(node, shape, node.find<float>("seed")); }

// In [0, 1), from 24 of the bits.
Value fraction(Value bits, double shift) {
  return cast(binary(MapOp::And, binary(MapOp::ShiftRight, bits, shift), 0xffffff), DType::F32) * 0x1p-24;
}

Value uniform(NodeContext& node, Value bits) {
  const float low = node.real("low", 0);
  return fraction(bits, 0) * (node.real("high", 1) - low) + low;
}

// The Box-Muller transform.
Value normal(NodeContext& node, Value bits) {
  const Value standard =
      sqrt(log(1.0 - fraction(bits, 0)) * -2.0) * map(MapOp::Cos, {fraction(bits, 32) * (2 * std::numbers::pi)});
  return standard * node.real("scale", 1) + node.real("mean", 0);
}

Values in_type(NodeContext& node, Value x, DType otherwise) {
  return {cast(x, element_type(node.integer("dtype", static_cast<int64_t>(otherwise))))};
}

template <Value (*kDraw)(NodeContext&, Value)>
Values with_shape(NodeContext& node) {
  Shape shape;
  for (const int64_t size : node.required<Integers>("shape")) shape.push_back(node.as_size(size));
  return in_type(node, kDraw(node, random_bits(node, shape)), DType::F32);
}

template <Value (*kDraw)(NodeContext&, Value)>
Values like_input(NodeContext& node) {
  return in_type(node, kDraw(node, random_bits(node, node.input(0).shape())), node.input(0).dtype());
}

Values bernoulli(NodeContext& node) {
  const Value chance = node.input(0);
  return in_type(node, less(fraction(random_bits(node, chance.shape()), 0), cast(chance, DType::F32)), chance.dtype());
}

// The class whose score is the greatest, once each has Gumbel noise added.
Values multinomial(NodeContext& node) {
  const Value scores = with_unit_axis(cast(node.input(0, 2), DType::F32), 1);
  if (scores.rank() != 3) fail(ErrorCode::InvalidModel, "its input needs 2 axes, not {}", scores.rank() - 1);
  const Shape shape = with_dim(scores.shape(), 1, node.as_size(node.integer("sample_size", 1)));
  const Value noisy = scores - log(-log(maximum(fraction(random_bits(node, shape), 0), 0x1p-25)));
  return in_type(node, reshape(position_of_extreme(ReduceOp::Max, noisy, 2, false), subshape(shape, 0, 2)), DType::I32);
}

Values dropout(NodeContext& node) {
  // The ratio matters only in training.
  node.ignore("ratio");
  node.ignore_input(1);
  const std::optional<int64_t> seed = node.find<int64_t>("seed");
  const Value x = node.input(0);
  const DType mask_type = node.opset() < 10 ? x.dtype() : DType::Bool;
  if (!node.has_input(2) || node.constant_input(2).integers() == Integers{0})
    return {x, broadcast(node.builder().scalar(mask_type, 1), x.shape())};
  const Value ratio =
      node.has_input(1) ? cast(node.scalar_input(1), DType::F32) : node.builder().scalar(DType::F32, 0.5);
  const Value is_kept = at_most(ratio, fraction(random_bits(node, x.shape(), seed), 0));
  return {where(is_kept, x / cast(1.0 - ratio, register_type(x.dtype())), 0.0), cast(is_kept, mask_type)};
}

}  // namespace

Operators random_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"RandomUniform", with_shape<uniform>},
      {"RandomUniformLike", like_input<uniform>},
      {"RandomNormal", with_shape<normal>},
      {"RandomNormalLike", like_input<normal>},
      {"Bernoulli", bernoulli},
      {"Multinomial", multinomial},
      {"Dropout", dropout},
  });
  return kRows;
}

}  // namespace keel::onnx
