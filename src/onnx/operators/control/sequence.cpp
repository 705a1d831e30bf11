// Sequences and optionals. A sequence of known length is a list of values that exists only while compiling; see
// packed_sequence.h for the others.
#include <algorithm>
#include <array>

#include "onnx/import/packed_sequence.h"
#include "onnx/import/registry.h"
#include "onnx/operators/control/item_loop.h"
#include "onnx/operators/tensor/sort_and_search.h"

namespace keel::onnx {
namespace {

// Longer than this, a sequence is packed even if its length is known.
constexpr int64_t kLongestTuple = 256;
constexpr Range kSizes{0, kDimLimit};

bool is_sequence(const Item& item) { return item.is(Container::Tuple) || item.is(Container::Sequence); }

Item sequence_input(const NodeContext& node) {
  Item item = node.item(0).unwrapped();
  item.expect_sequence();
  return item;
}

Item single(const Item& tensor) { return {{Container::Tuple, tensor.form.is_text}, {tensor.tensor()}}; }

bool is_uniform(const Item& sequence) {
  return sequence.form.element_shape && std::ranges::count(*sequence.form.element_shape, Dim(kVaries)) == 0;
}

// The tensors of a sequence in which they all have this shape, along a new first axis.
Value stacked(const Item& sequence, const Shape& shape) {
  const Shape all = spliced(shape, 0, 0, {length_of(sequence)});
  return reshape(expect_shape(sequence.parts[0], {product(all)}, "a sequence holds {} elements, not {}"), all);
}

const Shape& element_shape(const Item& sequence) {
  if (!sequence.form.element_shape) throw DecidedByData("the tensors of its sequence differ in rank");
  return *sequence.form.element_shape;
}

// How many elements the tensors before `position` hold.
Value elements_before(const Item& sequence, Value position) {
  const Value is_before = less(position.builder().iota(length_of(sequence)), position);
  return reduce_all(ReduceOp::Sum, where(is_before, shape_column(sequence, kCountColumn), 0.0));
}

Value elements_at(const Item& sequence, const Dim& start, const Dim& count) {
  const Value all = sequence.parts[0];
  all.builder().require(min(is_at_most(0, min(start, count)), is_at_most(start + count, all.dim(0))),
                        "a sequence's shapes do not fit its elements");
  return slice(all, 0, max(start, 0), max(count, 0));
}

// A position may count from the end, and lies below `limit`.
Dim checked_position(Builder& builder, const Dim& given, const Dim& length, const Dim& limit) {
  builder.require(min(is_at_most(-length, given), is_less(given, limit)),
                  "the position {} is out of range for a sequence of length {}", {{given}, {length}});
  return max(select(is_less(given, 0), given + length, given), 0);
}

Item element_at(Scope& scope, const Item& given, Value index) {
  Builder& builder = scope.builder();
  const Dim length = length_of(given);
  builder.require(is_less(0, length), "the sequence is empty");
  const std::optional<Dims> known = reference::known_elements(index);
  if (given.is(Container::Tuple) && known && known->front().is_constant())
    return {given.parts[checked_position(builder, known->front(), length, length).value()], given.form.is_text};

  const Item sequence = packed(given);
  Shape shape = element_shape(sequence);
  const Value position = checked_positions(index, length);
  if (is_uniform(sequence)) return {gather(stacked(sequence, shape), 0, position), given.form.is_text};
  const Value sizes = slice(gather(sequence.parts[1], 0, position), 0, kFirstSizeColumn, std::ssize(shape));
  const Dims read = read_dims(scope, concat({sizes, flat(elements_before(sequence, position))}, 0), kSizes);
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = shape[axis] == kVaries ? read[axis] : shape[axis];
  return {reshape(elements_at(sequence, read.back(), product(shape)), shape), given.form.is_text};
}

// The sequence with the tensors from `begin` to `end` replaced by those of another.
Item replaced(Scope& scope, const Item& given, const Dim& begin, const Dim& end, const Item& middle) {
  if (given.is(Container::Tuple) && begin.is_constant()) {
    const auto at = [&](const Dim& position) { return given.parts.begin() + position.value(); };
    return concatenated({{given.form, {at(0), at(begin)}}, middle, {given.form, {at(end), given.parts.end()}}});
  }
  if (length_of(given) == 0) return middle;
  const Item sequence = packed(given);
  const auto offset = [&](const Dim& position) {
    if (is_uniform(sequence)) return position * product(element_shape(sequence));
    if (position == 0 || position == length_of(sequence)) return position == 0 ? 0 : sequence.parts[0].dim(0);
    return read_dims(scope, elements_before(sequence, scope.builder().size(position)), kSizes)[0];
  };
  const auto part = [&](const Dim& first, const Dim& last) {
    const Dim start = offset(first);
    return Item(sequence.form, {elements_at(sequence, start, offset(last) - start),
                                slice(sequence.parts[1], 0, first, max(last - first, 0))});
  };
  return concatenated({part(0, begin), middle, part(end, length_of(sequence))});
}

Items empty(NodeContext& node) {
  node.ignore("dtype");  // that of the first tensor
  return {Item({Container::Tuple}, {})};
}

Items construct(NodeContext& node) {
  Items singles;
  for (const Item& element : node.items()) singles.push_back(single(element));
  return {concatenated(singles)};
}

Items length(NodeContext& node) {
  const bool holds_maps = node.item(0).is(Container::Maps);
  return {node.builder().size(holds_maps ? node.item(0).parts[1].dim(0) : length_of(sequence_input(node)))};
}

Items at(NodeContext& node) { return {element_at(node.scope(), sequence_input(node), node.scalar_input(1))}; }

Items insert(NodeContext& node) {
  const Item sequence = sequence_input(node);
  if (!node.has_input(2)) return {concatenated({sequence, single(node.item(1))})};
  const Dim count = length_of(sequence);
  const Dim position = checked_position(node.builder(), node.dim(node.input(2)), count, count + 1);
  return {replaced(node.scope(), sequence, position, position, single(node.item(1)))};
}

Items erase(NodeContext& node) {
  const Item sequence = sequence_input(node);
  const Dim count = length_of(sequence);
  const Dim position = checked_position(node.builder(), node.has_input(1) ? node.dim(node.input(1)) : -1, count, count);
  return {replaced(node.scope(), sequence, position, position + 1, {{Container::Tuple}, {}})};
}

// A tensor of `shape` is cut along an axis into pieces of the given lengths, which are packed. Seen as rows that hold
// the axes after that one, this is where each of its rows goes.
Value row_places(const Shape& shape, int axis, Value lengths) {
  Builder& builder = lengths.builder();
  const Dim outer = product(subshape(shape, 0, axis));
  const Value ends = running_sums(lengths);
  const Value pieces =
      running_sums(scattered(shape[axis], ends, broadcast(builder.size(1), ends.shape()), ReduceOp::Sum));
  const Value starts = gather(ends - lengths, 0, pieces);
  return flat(starts * builder.size(outer - 1) + builder.iota(shape[axis]) +
              along_axis(builder.iota(outer), 0, 2) * gather(lengths, 0, pieces));
}

Shape as_rows(const Shape& shape, int axis) {
  return {product(subshape(shape, 0, axis + 1)), product(subshape(shape, axis + 1, static_cast<int>(shape.size())))};
}

Item cut_into(Value x, bool is_text, int axis, Value lengths) {
  Builder& builder = x.builder();
  const Value rows = reshape(x, as_rows(x.shape(), axis));
  const Shape unit = with_dim(x.shape(), axis, 1);
  // Starts from the table for pieces of length 1, and scales the two columns that depend on the length.
  Item pieces = unstacked(blank(builder, {x.dtype(), spliced(unit, 0, 0, {lengths.dim(0)})}), is_text);
  const Value columns = builder.iota(kShapeColumns);
  const Value is_scaled =
      either(equal(columns, builder.size(kCountColumn)), equal(columns, builder.size(kFirstSizeColumn + axis)));
  pieces.parts = {flat(axis == 0 ? x : scattered(rows.dim(0), row_places(x.shape(), axis, lengths), rows)),
                  pieces.parts[1] * where(is_scaled, along_axis(lengths, 0, 2), 1.0)};
  pieces.form.element_shape = with_dim(unit, axis, kVaries);
  return pieces;
}

Items split(NodeContext& node) {
  Builder& builder = node.builder();
  const Value x = node.item(0).tensor();
  const bool is_text = node.item(0).form.is_text;
  const int axis = to_axis(node.integer("axis", 0), x.rank());
  const bool keeps_axis = node.flag("keepdims", true);
  // PyTorch writes unbind with a length of 1, for which ONNX Runtime too drops the axis.
  const bool unbinds = !keeps_axis && node.has_input(1) && node.input(1).rank() == 0 &&
                       fixed_size(node.dim(node.input(1)), "without keepdims, the pieces' length") == 1;
  if (!node.has_input(1) || unbinds)
    return {unstacked(move_axis(keeps_axis ? with_unit_axis(x, axis + 1) : x, axis, 0), is_text)};

  Value lengths = cast(node.input(1), DType::I64);
  if (lengths.rank() == 0) {
    const Dim step = node.dim(lengths);
    builder.require(is_less(0, step), "the pieces must have a positive length, not {}", {{step}});
    const Dim count = ceil_div(x.dim(axis), max(step, 1));
    if (count * step == x.dim(axis))
      return {unstacked(move_axis(reshape(x, spliced(x.shape(), axis, axis + 1, {count, step})), axis, 0), is_text)};
    if (!count.is_constant() || count.value() > kLongestTuple)
      return {cut_into(x, is_text, axis, minimum(builder.size(x.dim(axis)) - builder.iota(count) * lengths, lengths))};
    Dims sizes(count.value(), step);
    if (!sizes.empty()) sizes.back() = x.dim(axis) - (count - 1) * step;
    return {Item({Container::Tuple, is_text}, split_into(node, x, axis, sizes))};
  }
  lengths = flat(lengths);
  if (lengths.size().is_constant() && lengths.size().value() <= kLongestTuple)
    return {Item({Container::Tuple, is_text}, split_into(node, x, axis, node.dims(lengths)))};
  const Dims seen = node.dims(stack(
      {reduce_all(ReduceOp::Sum, lengths), reduce_all(ReduceOp::Min, lengths), reduce_all(ReduceOp::Max, lengths)}, 0));
  builder.require(min(is_equal(seen[0], x.dim(axis)), min(is_at_most(0, seen[1]), is_at_most(seen[2], seen[0]))),
                  "the pieces' lengths must not be negative, and must add up to {}", {{x.dim(axis)}});
  return {cut_into(x, is_text, axis, lengths)};
}

// `axis` is the one along which the tensors may differ, if there is one. It gets the sum of their sizes.
Shape joined_shape(NodeContext& node, const Item& sequence, std::optional<int> axis) {
  Shape shape = element_shape(sequence);
  const Value sizes = slice(sequence.parts[1], 1, kFirstSizeColumn, std::ssize(shape));
  const auto over_all = [&](ReduceOp op) { return flat(reduce(op, sizes, {0})); };
  const Dims seen = read_dims(
      node.scope(), concat({over_all(ReduceOp::Min), over_all(ReduceOp::Max), over_all(ReduceOp::Sum)}, 0), kSizes);
  for (int i = 0, rank = static_cast<int>(shape.size()); i < rank; ++i) {
    if (i == axis) {
      shape[i] = seen[(2 * rank) + i];
    } else if (shape[i] == kVaries) {
      node.builder().require(is_equal(seen[i], seen[rank + i]), "its tensors have sizes from {} to {} along axis {}",
                             {{seen[i]}, {seen[rank + i]}, {i}});
      shape[i] = seen[i];
    }
  }
  return shape;
}

Value joined_tensors(NodeContext& node, const Item& sequence) {
  node.builder().require(is_less(0, length_of(sequence)), "the sequence is empty");
  const bool adds_axis = node.flag("new_axis");
  const bool is_tuple = sequence.is(Container::Tuple);
  const int rank = is_tuple ? sequence.parts[0].rank() : static_cast<int>(element_shape(sequence).size());
  const int axis = to_axis(node.required<int64_t>("axis"), rank + (adds_axis ? 1 : 0));
  if (is_tuple) {
    if (!packed_form(sequence).element_shape) fail(ErrorCode::InvalidModel, "its tensors differ in rank");
    return adds_axis ? stack(sequence.parts, axis) : concat(sequence.parts, axis);
  }
  if (adds_axis || is_uniform(sequence)) {
    const Shape shape = is_uniform(sequence) ? element_shape(sequence) : joined_shape(node, sequence, std::nullopt);
    const Value all = move_axis(stacked(sequence, shape), 0, axis);
    return adds_axis ? all : reshape(all, with_dim(shape, axis, length_of(sequence) * shape[axis]));
  }
  const Shape shape = joined_shape(node, sequence, axis);
  const Value rows = reshape(elements_at(sequence, 0, product(shape)), as_rows(shape, axis));
  const Value lengths = shape_column(sequence, kFirstSizeColumn + axis);
  return reshape(axis == 0 ? rows : gather(rows, 0, row_places(shape, axis, lengths)), shape);
}

Items join(NodeContext& node) {
  const Item sequence = sequence_input(node);
  return {Item(joined_tensors(node, sequence), sequence.form.is_text)};
}

Items map_over(NodeContext& node) {
  const auto graph = node.required<GraphAttribute>("body");
  const Dim count = length_of(sequence_input(node));
  for (const Item& input : node.items()) {
    if (!is_sequence(input)) continue;
    node.builder().require(is_equal(length_of(input), count), "its sequences have the lengths {} and {}",
                           {{count}, {length_of(input)}});
  }
  const auto step = [&](Scope& scope, Value position, Items results) {
    Items inputs;
    for (const Item& outer : node.items()) {
      const Item input = scope.capture(outer.unwrapped());
      inputs.push_back(is_sequence(input) ? element_at(scope, input, position) : input);
    }
    const Items outputs = scope.lower(*graph, inputs);
    for (size_t i = 0; i < results.size(); ++i) results[i] = concatenated({results[i], single(outputs[i])});
    return results;
  };
  Items results(graph->outputs.size(), Item({Container::Tuple}, {}));
  if (count != 0 && !node.item(0).is(Container::Tuple)) {
    LoopControl control{.most_trips = count, .enters = 1, .continues = 1};
    return lower_item_loop(node, control, results, std::vector(results.size(), Growth{.inserts = true}), step);
  }
  for (int64_t position = 0; position < count.value(); ++position) {
    Scope scope(node.scope().state(), node.builder(), &node.scope());
    scope.set_iteration(node.builder().size(position));
    results = step(scope, node.builder().size(position), results);
  }
  return results;
}

// Any value can stand where an optional is expected.
Items wrap(NodeContext& node) {
  node.ignore("type");
  return {node.items().empty() ? Item() : node.items()[0]};
}

Items has_element(NodeContext& node) { return {node.builder().sizes({wrap(node)[0].is_present()}, {}, DType::Bool)}; }

Items get_element(NodeContext& node) { return {wrap(node)[0].unwrapped()}; }

}  // namespace

Operators sequence_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"SequenceEmpty", empty},
      {"SequenceConstruct", construct},
      {"SequenceLength", length},
      {"SequenceAt", at},
      {"SequenceInsert", insert},
      {"SequenceErase", erase},
      {"SplitToSequence", split},
      {"ConcatFromSequence", join},
      {"SequenceMap", map_over},
      {"Optional", wrap},
      {"OptionalHasElement", has_element},
      {"OptionalGetElement", get_element},
  });
  return kRows;
}

}  // namespace keel::onnx
