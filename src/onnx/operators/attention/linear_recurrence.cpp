// A single token runs without a loop. A prompt takes an iteration for each chunk of tokens, whose updates are solved
// for together with matrix products (Yang et al., "Gated Delta Networks"). Other forms take an iteration for each
// token.
#include "onnx/operators/attention/linear_recurrence.h"

#include "onnx/operators/control/nested.h"

namespace keel::onnx {
namespace {

constexpr int64_t kChunkTokens = 32;

// Gives the next state, the token's outputs, and the state again if each one is kept.
Values update_state(Scope& scope, Value token, Value state, const TokenTerms& terms, bool has_keys_last,
                    bool keeps_states) {
  const int key_axis = has_keys_last ? 3 : 2;
  const int value_axis = 5 - key_axis;
  const auto now = [&](Value x, int unit_axis) { return with_unit_axis(take(scope.capture(x), 1, token), unit_axis); };
  const Value key = now(terms.keys, value_axis);
  const Value decay = terms.decay ? exp(now(terms.decay, value_axis)) : scalar_like(state, 1);
  Value update = now(terms.values, key_axis);
  // The decay goes with the key here, so that the decayed state is never stored.
  if (terms.rate) update = now(terms.rate, 2) * (update - reduce(ReduceOp::Sum, state * (decay * key), {key_axis}));
  state = state * decay + key * update;
  const Value read =
      reduce(ReduceOp::Sum, with_unit_axis(state, 2) * now(terms.queries, value_axis + 1), {key_axis + 1});
  Values outputs{state, reshape(read, spliced(read.shape(), key_axis + 1, key_axis + 2, {}))};
  if (keeps_states) outputs.push_back(state);
  return outputs;
}

Values token_by_token(NodeContext& node, const Dim& tokens, const TokenTerms& terms, Value state, bool has_keys_last,
                      bool keeps_states) {
  Values results =
      repeat(node, tokens, {node.scope().capture(state)}, [&](Scope& scope, Value token, const Values& carried) {
        return update_state(scope, token, carried[0], terms, has_keys_last, keeps_states);
      });
  for (Value& stacked : std::span(results).subspan(1)) stacked = move_axis(stacked, 0, 1);
  return results;
}

// The inverse of I + a, for the part of each matrix a that lies below its diagonal. The inverses of diagonal blocks are
// joined in pairs, which is as stable as substitution.
Value unit_triangular_inverse(Value a, Value row, Value column) {
  const auto joining = [&](int64_t size) {
    const auto block = [](Value index, int64_t length) { return index / static_cast<double>(length); };
    return where(
        both(equal(block(row, 2 * size), block(column, 2 * size)), less(block(column, size), block(row, size))), a,
        0.0);
  };
  Value inverse = cast(equal(row, column), DType::F32) - joining(1);
  for (int64_t size = 2; size < kChunkTokens; size *= 2)
    inverse = inverse - matrix_product(matrix_product(inverse, joining(size)), inverse);
  return inverse;
}

// The state has its keys last, and the decay is one number for each head.
Values chunk_by_chunk(NodeContext& node, const TokenTerms& terms, Value state) {
  Builder& builder = node.builder();
  const Dim tokens = terms.keys.dim(1);
  const Dim chunks = ceil_div(tokens, kChunkTokens);
  // As [chunk, batch, head, ..., token, element]. Tokens of zeros leave the state as it is.
  const auto chunked = [&](Value x) {
    x = pad_zeros(node.scope().capture(x), 1, 0, chunks * kChunkTokens);
    x = move_axis(reshape(x, spliced(x.shape(), 1, 2, {chunks, kChunkTokens})), 1, 0);
    return move_axis(x, 2, x.rank() - 2);
  };
  const Value keys = chunked(terms.keys);
  const Value grouped = chunked(terms.queries);
  const auto as_rows = [](Value x) { return reshape(x, spliced(x.shape(), 3, 5, {x.dim(3) * kChunkTokens})); };
  const Value decay = terms.decay ? chunked(terms.decay) : blank(builder, {DType::F32, with_dim(keys.shape(), 4, 1)});

  // Each stretch of decays is summed by itself, since a difference of two long sums would lose a short one.
  const Value column = builder.iota(kChunkTokens);
  const Value row = along_axis(column, 0, 2);
  const auto running = [&](Value x) {
    const Value lines = reshape(x, {product(subshape(x.shape(), 0, 3)), kChunkTokens, x.dim(4)});
    return reshape(builder.add(op::CumSum{}, {lines}, lines.type()), x.shape());
  };
  const Value since_start = exp(running(decay));
  const Value between = where(at_most(column, row), exp(running(where(less(column, row), decay, 0.0))), 0.0);
  const auto at_end = [](Value x) { return slice(x, 3, kChunkTokens - 1, 1); };

  // A chunk's updates are `given`, less `erasing` times the state before it.
  Value given = chunked(terms.values);
  Value erasing;
  if (terms.rate) {
    const Value rate = chunked(terms.rate);
    const Value solver = unit_triangular_inverse(dot(keys, keys) * between * rate, row, column) * transposed(rate);
    given = matrix_product(solver, given);
    erasing = matrix_product(solver, keys * since_start);
  }
  const Value queries = as_rows(grouped * with_unit_axis(since_start, 3));
  const Value scores = as_rows(reshape(dot(as_rows(grouped), keys), with_dim(grouped.shape(), 5, kChunkTokens)) *
                               with_unit_axis(between, 3));
  const Value final_keys = transposed(keys) * at_end(between);
  const Value final_decay = at_end(since_start);

  const Values results = repeat(node, chunks, {state}, [&](Scope& scope, Value chunk, const Values& carried) {
    const auto now = [&](Value x) { return take(scope.capture(x), 0, chunk); };
    const Value updates = transposed(erasing ? now(given) - dot(now(erasing), carried[0]) : now(given));
    return Values{carried[0] * now(final_decay) + dot(updates, now(final_keys)),
                  dot(now(queries), carried[0]) + dot(now(scores), updates)};
  });
  const Value y = transpose(reshape(results[1], with_dim(grouped.shape(), 5, given.dim(4))), {1, 0, 4, 2, 3, 5});
  return {results[0], slice(reshape(y, spliced(y.shape(), 1, 3, {chunks * kChunkTokens})), 1, 0, tokens)};
}

}  // namespace

Recurrence run_recurrence(NodeContext& node, const TokenTerms& terms, Value state, bool has_keys_last,
                          bool keeps_states) {
  const Dim tokens = terms.keys.dim(1);
  state = cast(state, DType::F32);
  const auto one = [&](NodeContext& branch) {
    return token_by_token(branch, 1, terms, state, has_keys_last, keeps_states);
  };
  const auto several = [&](NodeContext& branch) {
    if (keeps_states || (terms.decay && terms.decay.dim(3) != 1))
      return token_by_token(branch, tokens, terms, state, has_keys_last, keeps_states);
    const auto oriented = [&](Value x) { return has_keys_last ? x : transposed(x); };
    const Values results = chunk_by_chunk(branch, terms, oriented(branch.scope().capture(state)));
    // Within a chunk, a NaN or an infinity also reaches the earlier tokens, through the zeros above the diagonal.
    const Value differences = flat(results[1] - results[1]);
    const Dim is_spoiled = is_less(0, branch.dim(cast(is_nan(reduce(ReduceOp::Sum, differences, {0})), DType::I64)));
    return branch_on(
        branch, is_spoiled,
        [&](NodeContext& again) { return token_by_token(again, tokens, terms, state, has_keys_last, false); },
        [&](NodeContext& keep) {
          return Values{oriented(keep.scope().capture(results[0])), keep.scope().capture(results[1])};
        });
  };
  const Values results = branch_on(node, is_equal(tokens, 1), one, several);
  return {results[0], results[1], keeps_states ? results[2] : Value()};
}

}  // namespace keel::onnx
