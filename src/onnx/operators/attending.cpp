#include "onnx/operators/attending.h"

#include <cmath>

namespace keel::onnx {

Value split_heads(Value x, int64_t heads) {
  if (x.rank() != 3 || heads < 1) fail(ErrorCode::InvalidModel, "{} cannot be split into {} heads", x.type(), heads);
  return transpose(split_axis(x, 2, heads, "the size {} cannot be split into {} heads"), {0, 2, 1, 3});
}

Value merge_heads(Value x) { return reshape(transpose(x, {0, 2, 1, 3}), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)}); }

void AttentionMask::add(Value mask, double hidden) {
  const Value term =
      mask.dtype() == DType::Bool ? where(mask, mask.builder().scalar(DType::F32, 0), hidden) : cast(mask, DType::F32);
  bias_ = bias_ ? bias_ + term : term;
}

Value key_distances(Value first_query, const Dim& queries, const Dim& keys) {
  Builder& builder = first_query.builder();
  return first_query + along_axis(builder.iota(queries), 0, 2) - builder.iota(keys);
}

AttentionSteps attend(Value q, Value k, Value v, const AttentionMask& mask, float scale, float softcap) {
  if (q.rank() != 4 || k.rank() != 4 || v.rank() != 4)
    fail(ErrorCode::InvalidModel, "q, k and v must have the same rank, 3 or 4");
  Builder& builder = q.builder();
  const auto for_each_head = [&](Value x) {
    const Dim sharing = floor_div(q.dim(1), x.dim(1));
    builder.require(is_equal(sharing * x.dim(1), q.dim(1)), "{} heads cannot share {}", {{q.dim(1)}, {x.dim(1)}});
    return x.dim(1) == q.dim(1) ? x : repeat_each(x, 1, sharing);
  };
  const Value factor =
      scale != 0 ? builder.scalar(DType::F32, scale) : 1.0 / sqrt(cast(builder.size(q.dim(3)), DType::F32));
  AttentionSteps steps;
  steps.scores = dot(q, for_each_head(k)) * cast(factor, register_type(q.dtype()));
  steps.capped = softcap != 0 ? tanh(steps.scores / softcap) * softcap : steps.scores;
  steps.biased = mask.bias()
                     ? steps.capped + broadcast(cast(mask.bias(), register_type(q.dtype())), steps.scores.shape())
                     : steps.capped;
  steps.weights = softmax(steps.biased);
  if (mask.bias()) steps.weights = where(is_nan(steps.weights), 0.0, steps.weights);
  steps.result = dot(cast(steps.weights, v.dtype()), transposed(for_each_head(v)));
  return steps;
}

Value rotate(Value x, Value cosines, Value sines, bool interleaved) {
  const int last = x.rank() - 1;
  const Dim pairs = cosines.dim(-1);
  x.builder().require(is_at_most(2 * pairs, x.dim(last)), "{} pairs do not fit vectors of {}",
                      {{pairs}, {x.dim(last)}});
  const Value first = slice(x, last, 0, pairs, interleaved ? 2 : 1);
  const Value second = slice(x, last, interleaved ? 1 : pairs, pairs, interleaved ? 2 : 1);
  cosines = broadcast(cosines, first.shape());
  sines = broadcast(sines, first.shape());
  const Values turned{first * cosines - second * sines, first * sines + second * cosines};
  const Value rest = slice(x, last, 2 * pairs, x.dim(last) - 2 * pairs);
  if (!interleaved) return concat({turned[0], turned[1], rest}, last);
  return concat({reshape(stack(turned, last + 1), with_dim(x.shape(), last, 2 * pairs)), rest}, last);
}

}  // namespace keel::onnx
