#include "onnx/operators/math/fourier.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ir/composite.h"
#include "ir/fourier.h"
#include "onnx/operators/control/nested.h"

namespace keel::onnx {
namespace {

// The longest DFT that is done as one matmul, and the largest radix into which a longer one is split.
constexpr int64_t kLongestDirect = 2048;
constexpr int64_t kGreatestRadix = 256;

// The angles of `steps` in a turn of `period`. They are reduced as integers, and so exact however long the signal.
Value turn_angles(Value steps, const Dim& period, bool is_inverse) {
  const Value whole = steps.builder().size(period);
  return cast(binary(MapOp::Rem, steps, whole), DType::F64) * ((is_inverse ? 2 : -2) * std::numbers::pi) /
         cast(whole, DType::F64);
}

// i * j, as [i, j].
Value index_products(Builder& builder, const Dim& rows, const Dim& columns) {
  return along_axis(builder.iota(rows), 0, 2) * builder.iota(columns);
}

// e^(i * angle), along a new last axis.
Value phasors(Value angles, DType dtype) {
  return cast(stack({map(MapOp::Cos, {angles}), map(MapOp::Sin, {angles})}, angles.rank()), dtype);
}

// The last axis holds the real and imaginary parts. x may have only the first.
Value complex_product(Value x, Value y) {
  if (x.dim(-1) == 1) return x * y;
  const auto part = [&](int index) { return slice(y, y.rank() - 1, index, 1); };
  const Value signs = cast(x.builder().constant(Tensor::of<float>(DType::F32, {2}, {-1, 1})), x.dtype());
  return x * part(0) + reversed(x, x.rank() - 1) * part(1) * signs;
}

// Here and below, x is [row, time, 1 or 2] and the result is [row, frequency, 2]. `factors` may be absent.
Value direct_transform(Value x, const FourierTransform& transform, Value factors) {
  Builder& builder = x.builder();
  const auto& [length, frequencies, is_inverse] = transform;
  const Value angles = turn_angles(index_products(builder, frequencies, x.dim(1)), length, is_inverse);
  Value cosines = map(MapOp::Cos, {angles});
  Value sines = map(MapOp::Sin, {angles});
  const bool is_real = x.dim(2) == 1;
  if (is_real && !is_inverse)
    sines = where(equal(along_axis(builder.iota(frequencies), 0, 2), 0.0), Fourier::kVanishing, sines);
  if (factors) {
    cosines = cosines * factors;
    sines = sines * factors;
  }
  // [frequency, part of the result, time, part of x]
  const Value table =
      is_real ? stack({cosines, sines}, 1) : stack({stack({cosines, -sines}, 2), stack({sines, cosines}, 2)}, 1);
  const Dim depth = x.dim(1) * x.dim(2);
  const Value y = dot(reshape(x, {x.dim(0), depth}), cast(reshape(table, {frequencies * 2, depth}), x.dtype()));
  return reshape(y, {x.dim(0), frequencies, 2});
}

// The length is the product of the radices. Time is laid out as [radix, rest], and frequency as [rest, radix].
Value factorised_transform(Value x, std::span<const Dim> radices, bool is_inverse) {
  const Dim rows = x.dim(0);
  const Dim& radix = radices[0];
  const Dim rest = product(radices.subspan(1));
  const auto swapped = [&](Value v, const Dim& outer, const Dim& inner) {
    return transpose(reshape(v, {rows, outer, inner, v.dim(-1)}), {0, 2, 1, 3});
  };
  const Value columns = reshape(swapped(x, radix, rest), {rows * rest, radix, x.dim(2)});
  Value y = direct_transform(columns, {radix, radix, is_inverse}, {});
  if (radices.size() == 1) return y;
  const Value twiddles =
      phasors(turn_angles(index_products(x.builder(), radix, rest), radix * rest, is_inverse), x.dtype());
  y = complex_product(swapped(y, rest, radix), twiddles);
  y = factorised_transform(reshape(y, {rows * radix, rest, 2}), radices.subspan(1), is_inverse);
  return reshape(swapped(y, radix, rest), {rows, radix * rest, 2});
}

// Empty if the length is not fixed, or has a prime factor that is too large.
Dims radices_of(const Dim& length) {
  if (!length.is_constant()) return {};
  Dims radices;
  int64_t rest = length.value();
  while (rest > kGreatestRadix) {
    auto radix = std::min(kGreatestRadix, static_cast<int64_t>(std::sqrt(rest)));
    while (rest % radix != 0) --radix;
    if (radix == 1) break;
    radices.push_back(radix);
    rest /= radix;
  }
  radices.push_back(rest);
  return rest <= kLongestDirect ? radices : Dims();
}

// Three radices whose product is a little more than `least`, each within a small factor of its cube root.
Dims radices_covering(const Dim& least) {
  Dim radix = 16;
  for (int64_t next = 32; next <= 2 * kGreatestRadix; next *= 2)
    radix = max(radix, next * is_less(next * next * next / 2, least));
  return {radix, radix, max(ceil_div(least, radix * radix), 1)};
}

// Since 2 k n = k^2 + n^2 - (k - n)^2, the transform is a convolution with a chirp, and any longer length serves for
// that.
Value bluestein_transform(Value x, const FourierTransform& transform) {
  Builder& builder = x.builder();
  const auto chirp = [&](Value steps, bool is_inverse) {
    return phasors(turn_angles(steps * steps, 2 * transform.length, is_inverse), x.dtype());
  };
  const Dims radices = radices_covering(x.dim(1) + transform.frequencies);
  const Dim padded = product(radices);
  const Value places = builder.iota(padded);
  const Value lags = where(less(places, builder.size(transform.frequencies)), places, places - builder.size(padded));
  const Value kernel = with_unit_axis(chirp(lags, !transform.is_inverse), 0) / size_as(builder, padded, x.dtype());
  const Value signal = pad_zeros(complex_product(x, chirp(builder.iota(x.dim(1)), transform.is_inverse)), 1, 0, padded);
  const Value spectrum =
      complex_product(factorised_transform(signal, radices, false), factorised_transform(kernel, radices, false));
  return complex_product(slice(factorised_transform(spectrum, radices, true), 1, 0, transform.frequencies),
                         chirp(builder.iota(transform.frequencies), transform.is_inverse));
}

Value long_transform(Value x, const FourierTransform& transform, Value factors) {
  Builder& builder = x.builder();
  const Value scaled = widened(x) * along_axis(cast(factors, register_type(x.dtype())), 1, 3);
  const Dims radices = radices_of(transform.length);
  Value y = radices.empty()
                ? bluestein_transform(scaled, transform)
                : slice(factorised_transform(pad_zeros(scaled, 1, 0, transform.length), radices, transform.is_inverse),
                        1, 0, transform.frequencies);
  if (x.dim(2) == 1 && !transform.is_inverse) {
    const Value numbers = reshape(builder.iota(transform.frequencies * 2), {transform.frequencies, 2});
    y = where(equal(numbers, 1.0), reversed(y, 2) * Fourier::kVanishing, y);
  }
  return cast(y, x.dtype());
}

}  // namespace

Value fourier_transform(NodeContext& node, Value x, const FourierTransform& transform, Value factors) {
  if (x.dim(-1) != 1 && x.dim(-1) != 2)
    fail(ErrorCode::InvalidModel, "the last axis must have size 1 or 2, not {}", x.dim(-1));
  const Shape leading = subshape(x.shape(), 0, x.rank() - 2);
  const Value rows = reshape(x, {product(leading), x.dim(-2), x.dim(-1)});
  op::If choice{is_at_most(transform.length, kLongestDirect)};
  const auto composite = [&](decltype(&direct_transform) method, const Values& operands) {
    const auto body = [&](const Values& given) { return Values{method(given[0], transform, given[1])}; };
    return add_composite(std::make_shared<Fourier>(transform.length, transform.is_inverse), operands, body)[0];
  };
  Value y;
  if (choice.condition.is_constant()) {
    y = composite(choice.condition == 1 ? direct_transform : long_transform, {rows, factors});
  } else {
    Values operands;
    const auto branch = [&](decltype(&direct_transform) method) {
      Nested nested(node);
      const Value result = composite(method, {nested.scope.capture(rows), nested.scope.capture(factors)});
      operands = nested.scope.captured();
      return nested.finish({result});
    };
    choice.then_branch = branch(direct_transform);
    choice.else_branch = branch(long_transform);
    y = node.builder().append(std::move(choice), operands, {{x.dtype(), {rows.dim(0), transform.frequencies, 2}}})[0];
  }
  return reshape(y, spliced({transform.frequencies, 2}, 0, 0, leading));
}

}  // namespace keel::onnx
