// Attention, rotary embeddings and caches of keys and values.
#include <array>

#include "onnx/import/registry.h"
#include "onnx/operators/attention/attending.h"
#include "onnx/operators/control/nested.h"
#include "onnx/operators/nn/interpolation.h"

namespace keel::onnx {
namespace {

Values standard_attention(NodeContext& node) {
  node.ignore("softmax_precision");  // float32 or better in any case
  Builder& builder = node.builder();
  const auto by_head = [&](size_t index, std::string_view heads) {
    const int64_t count = node.integer(heads, 0);
    return node.input(index, 3).rank() == 3 ? split_heads(node.input(index), count) : node.input(index);
  };
  const Value q = by_head(0, "q_num_heads");
  const Value k = after_past(node.optional_input(4), by_head(1, "kv_num_heads"));
  const Value v = after_past(node.optional_input(5), by_head(2, "kv_num_heads"));

  AttentionMask mask;
  if (node.has_input(3)) {
    const Value given = node.input(3, 1);
    const double hidden = given.dtype() == DType::Bool ? 0 : -std::numeric_limits<double>::infinity();
    mask.add(pad(given, given.rank() - 1, 0, max(k.dim(2), given.dim(-1)), builder.scalar(given.dtype(), hidden)));
  }
  mask.first_position = node.has_input(4) ? node.input(4).dim(2) : 0;
  if (node.has_input(6)) {
    mask.lengths = cast(node.input(6), DType::I64);
    mask.first_positions =
        node.has_input(4) ? builder.size(mask.first_position) : mask.lengths - builder.size(q.dim(2));
  }
  const auto reach = [&](std::string_view attribute) {
    const int64_t size = node.integer(attribute, -1);
    return size < 0 ? KeyWindow::kUnbounded : std::min(size, KeyWindow::kUnbounded);
  };
  mask.window = {reach("left_window_size"), reach("right_window_size")};
  if (node.flag("is_causal")) mask.window.ahead = 0;

  const Attended attended = attend(q, k, v, mask, node.real("scale", 0), node.real("softcap", 0));
  const AttentionSteps& steps = attended.steps;
  const Values shown{steps.scores, steps.capped, steps.biased, steps.weights};
  const Value result = cast(attended.result, q.dtype());
  return {node.input(0).rank() == 3 ? merge_heads(result) : result, k, v,
          cast(shown[to_axis(node.integer("qk_matmul_output_mode", 0), 4)], q.dtype())};
}

// x after the graph in an attribute, if there is one.
Value modified(NodeContext& node, std::string_view attribute, Value x) {
  const std::optional<GraphAttribute> graph = node.find<GraphAttribute>(attribute);
  if (!graph) return x;
  const Items outputs = Scope(node.scope().state(), node.builder(), &node.scope()).lower(**graph, {x});
  if (outputs.size() != 1) fail(ErrorCode::InvalidModel, "its {} must have one output", attribute);
  return expect_shape(cast(outputs[0].tensor(), x.dtype()), x.shape(), "a modifier gives shape {}, but must keep {}");
}

Values flex_attention(NodeContext& node) {
  const Value q = node.input(0, 4);
  const auto shared = [&](size_t index) { return for_each_head(node.input(index, 4), q.dim(1)); };
  const DType wide = register_type(q.dtype());
  const DType precision = element_type(node.integer("softmax_precision", static_cast<int64_t>(wide)));
  const Value factor = cast(score_factor(node.builder(), node.real("scale", 0), q.dim(3)), wide);
  const Value scores = modified(node, "score_mod", cast(dot(q, shared(1)) * factor, precision));
  const Value weights = modified(node, "prob_mod", softmax(scores));
  return {cast(dot(weights, transposed(cast(shared(2), precision))), q.dtype())};
}

Values rotary(NodeContext& node, Value cosines, Value sines, Value positions, int64_t heads) {
  const Value x = node.input(0, 3);
  const Value y = rotated(x.rank() == 3 ? split_heads(x, heads) : x, cosines, sines, positions,
                          node.integer("rotary_embedding_dim", 0), node.flag("interleaved"));
  return {x.rank() == 3 ? merge_heads(y) : y};
}

Values standard_rotary(NodeContext& node) {
  return rotary(node, node.input(1, 2), node.input(2, 2), node.optional_input(3), node.integer("num_heads", 0));
}

int64_t microsoft_rotary_heads(NodeContext& node) {
  node.ignore("is_packed_batching");  // such a batch is one long sample, whose positions start again
  const Value x = node.input(0, 3);
  const int64_t heads = node.integer("num_heads", 0);
  if (heads != 0 || x.rank() != 3) return heads;
  return fixed_size(floor_div(x.dim(2), 2 * node.input(2, 2).dim(1)), "the number of heads");
}

Values microsoft_rotary(NodeContext& node) {
  node.ignore("scale");  // as ONNX Runtime does
  const Value x = node.input(0, 3);
  Value positions = node.input(1);
  // A single number is the position of the first.
  if (positions.rank() < 2) positions = node.scalar_input(1) + along_axis(node.builder().iota(x.dim(-2)), 1, 2);
  return rotary(node, node.input(2, 2), node.input(3, 2), positions, microsoft_rotary_heads(node));
}

// A token has a position in time, height and width, and each pair turns by one of the three.
Values multimodal_rotary(NodeContext& node) {
  Builder& builder = node.builder();
  const auto given = node.required<Integers>("mrope_section");
  if (given.size() != 3) fail(ErrorCode::InvalidModel, "mrope_section needs 3 sizes");
  const Dims sections{node.as_size(given[0]), node.as_size(given[1]), node.as_size(given[2])};
  const Value pairs = builder.iota(sections[0] + sections[1] + sections[2]);
  const auto is_below = [&](const Dim& end) { return less(pairs, builder.size(end)); };
  const bool alternates = to_axis(node.integer("mrope_layout", 0), 2) == 1;
  const auto turns_by = [&](int which) {
    if (!alternates) return map(MapOp::Not, {is_below(sections[0] + (which == 2 ? sections[1] : 0))});
    return both(equal(binary(MapOp::Rem, pairs, 3.0), which), is_below(3 * sections[which]));
  };
  const Value positions =
      expect_shape(node.input(1), with_dim(node.input(1, 3).shape(), 0, 3), "the positions have shape {}, but need {}");
  const auto angles = [&](size_t index) {
    const Value table = node.input(index, 2);
    builder.require(is_at_most(pairs.dim(0), table.dim(1)), "{} pairs do not fit a table of shape {}",
                    {pairs.shape(), table.shape()});
    const Value all =
        gather(slice(table, 1, 0, pairs.dim(0)), 0, checked_starts(cast(positions, DType::I64), table.dim(0)));
    const auto by = [&](int64_t which) { return take(all, 0, builder.size(which)); };
    return where(turns_by(2), by(2), where(turns_by(1), by(1), by(0))) * node.real("scale", 1);
  };
  return rotary(node, angles(2), angles(3), {}, microsoft_rotary_heads(node));
}

Values tensor_scatter(NodeContext& node) {
  const Value cache = node.input(0, 2);
  const int axis = to_axis(node.integer("axis", -2), cache.rank());
  if (axis == 0) fail(ErrorCode::InvalidModel, "the first axis is the batch");
  const Value update = node.input(1, cache.rank());
  const bool circular = node.choice("mode", {"linear", "circular"}) == "circular";
  Value start = node.has_input(2) ? cast(node.input(2), DType::I64) : node.builder().size(0);
  if (!circular) start = checked_starts(start, cache.dim(axis) - update.dim(axis) + 1);
  // As a scatter of rows, it writes only the new ones if the cache is updated in place.
  const Value rows = expect_shape(update, with_dim(cache.shape(), axis, update.dim(axis)),
                                  "the update has shape {}, but the cache needs {}");
  Builder& builder = node.builder();
  const Shape places{cache.dim(0), product(subshape(cache.shape(), 1, axis)), rows.dim(axis)};
  const Value length = builder.size(cache.dim(axis));
  Value steps = builder.iota(places[2]) + along_axis(start, 0, 3);
  if (circular) steps = wrapped(steps, cache.dim(axis));
  const Value lines = reshape(builder.iota(places[0] * places[1]), {places[0], places[1], 1});
  const Value positions = reshape(broadcast(lines * length + steps, places), {product(places)});
  const Dim columns = product(subshape(cache.shape(), axis + 1, cache.rank()));
  const Value data = reshape(cache, {places[0] * places[1] * cache.dim(axis), columns});
  return {reshape(builder.add(op::Scatter{}, {data, positions, reshape(rows, {product(places), columns})}, data.type()),
                  cache.shape())};
}

}  // namespace

Operators attention_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"Attention", standard_attention},
      {"RotaryEmbedding", standard_rotary},
      {"TensorScatter", tensor_scatter},
      {"ai.onnx.preview.FlexAttention", flex_attention},
      {"com.microsoft.RotaryEmbedding", microsoft_rotary},
      {"com.microsoft.MRotaryEmbedding", multimodal_rotary},
  });
  return kRows;
}

}  // namespace keel::onnx
