#include "compiler/regions/lower_region.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <map>
#include <utility>

#include "compiler/regions/program_writer.h"
#include "ir/build.h"

namespace keel::compiler {
namespace {

using loop::Register;

// One element of a value. Where the guard is false the positions may lie anywhere, and the element is not used.
struct Request {
  Ref value;
  Positions positions;
  std::optional<Register> guard;

  bool operator==(const Request&) const = default;

  // The same element of an operand, after broadcasting.
  [[nodiscard]] Request of_operand(size_t index) const {
    Request request{value.input(index), positions, guard};
    request.positions.resize(request.value.rank());
    for (int axis = 0; axis < request.value.rank(); ++axis) {
      if (request.value.dim(axis) == 1) request.positions[axis] = {};
    }
    return request;
  }

  [[nodiscard]] Request of_source(Positions at) const { return {value.input(0), std::move(at), guard}; }

  [[nodiscard]] Positions replacing(int begin, int end, const Position& position) const {
    Positions result(positions.begin(), positions.begin() + begin);
    result.push_back(position);
    result.insert(result.end(), positions.begin() + end, positions.end());
    return result;
  }
};

// The first element and the step along each axis, if a value is one size, or a small constant vector of evenly spaced
// I64 numbers that fit any index type.
std::optional<Layout> as_progression(Ref value) {
  Layout steps{0, std::vector<Dim>(value.rank())};
  if (const auto* sizes = value.as<op::Sizes>(); sizes != nullptr && sizes->elements.size() == 1) {
    steps.offset = sizes->elements[0];
    return steps;
  }
  const auto* constant = value.as<op::Constant>();
  if (constant == nullptr || !constant->is_compared_by_content() || value.size() == 0) return std::nullopt;
  const std::vector<int64_t> numbers = constant->tensor.integers();
  if (std::ranges::any_of(numbers, [](int64_t n) { return n < 0 || n > std::numeric_limits<int32_t>::max(); }))
    return std::nullopt;
  steps.offset = numbers[0];
  if (numbers.size() == 1) return steps;
  const int64_t step = numbers[1] - numbers[0];
  const auto axis = std::ranges::find(value.shape(), value.size()) - value.shape().begin();
  if (axis == value.rank() ||
      std::ranges::adjacent_find(numbers, [&](int64_t a, int64_t b) { return b - a != step; }) != numbers.end())
    return std::nullopt;
  steps.strides[axis] = step;
  return steps;
}

class RegionLowering {
 public:
  RegionLowering(const RegionGroup& group, const RegionSetting& setting, ProgramWriter& writer)
      : group_(group), setting_(setting), writer_(writer) {}

  Register element(const Request& request) {
    const auto [first, end] = answered_.equal_range(request.value.id());
    const auto known = std::find_if(first, end, [&](const auto& entry) { return entry.second.first == request; });
    if (known != end) return known->second.second;
    const Register result = as_stored(request.value, compute(request));
    answered_.emplace(request.value.id(), std::pair(request, result));
    return result;
  }

  Region finish(loop::Program program) {
    for (const RegionInput& input : inputs_) program.inputs.push_back(without_coding(input.dtype));
    return {std::move(program), std::move(inputs_), std::move(origins_)};
  }

 private:
  [[nodiscard]] bool is_loaded(ValueId id) const {
    return setting_.stored[id] && std::ranges::count(group_.roots, id) == 0;
  }

  // A result that is also used further is rounded first, so that all its readers see the same number.
  Register as_stored(Ref value, Register computed) {
    const auto stores_it = [&](const RegionResult& result) { return result.place.base == value.id(); };
    if (!is_half(value.dtype()) || std::ranges::none_of(group_.results, stores_it)) return computed;
    const auto* narrowed = std::get_if<loop::Narrow>(&writer_[computed].op);
    return narrowed != nullptr && narrowed->storage == value.dtype() ? computed
                                                                     : writer_.narrow(computed, value.dtype());
  }

  Register compute(const Request& request) {
    const Ref value = request.value;
    if (const auto* constant = value.as<op::Constant>(); constant != nullptr && constant->tensor.size() == 1)
      return literal(constant->tensor);
    if (!is_loaded(value.id())) merge_origins(origins_, value.node()->origins);
    const std::optional<View> view = view_of(value, [&](ValueId id) { return is_loaded(id); });
    if (view && is_loaded(view->base) && (view->base == value.id() || !Ref(value.graph(), view->base).scalar()))
      return load(*view, request, value.dtype());
    return std::visit([&](const auto& op) { return lower(op, request); }, value.node()->op);
  }

  Register literal(const Tensor& scalar) {
    const Tensor wide = scalar.cast(register_type(scalar.dtype()));
    loop::Literal literal;
    std::memcpy(&literal.bits, wide.data(), wide.bytes().size());
    if (wide.dtype() == DType::Bool) literal.bits = literal.bits != 0 ? 1 : 0;
    return writer_.write({wide.dtype(), literal});
  }

  Register load(const View& view, const Request& request, DType stored_as) {
    const RegionInput source{view.base, stored_as};
    const auto input = std::ranges::find(inputs_, source) - inputs_.begin();
    if (input == std::ssize(inputs_)) inputs_.push_back(source);
    return writer_.write(
        {register_type(stored_as),
         loop::Load{static_cast<int>(input), flattened(request.positions, view.layout.strides, view.layout.offset),
                    request.guard}});
  }

  Register wide(const Dim& number) { return writer_.write({DType::I64, loop::Index{{number}}}); }

  Register both(std::optional<Register> a, Register b) { return a ? writer_.apply(MapOp::And, {*a, b}) : b; }

  Register is_within(Register position, const Dim& size) {
    return both(writer_.apply(MapOp::LessEqual, {wide(0), position}),
                writer_.apply(MapOp::Less, {position, wide(size)}));
  }

  // The source's element where `inside` holds, and `fill` elsewhere.
  Register where_inside(Request source, Register inside, Register fill) {
    source.guard = both(source.guard, inside);
    const Register value = element(source);
    Register loaded = value;
    while (std::holds_alternative<loop::Narrow>(writer_[loaded].op))
      loaded = std::get<loop::Narrow>(writer_[loaded].op).value;
    const bool is_zero_already = std::holds_alternative<loop::Load>(writer_[loaded].op) &&
                                 writer_[fill] == loop::Instruction{writer_[fill].type, loop::Literal{}};
    return is_zero_already ? value : writer_.apply(MapOp::Select, {inside, value, fill});
  }

  Register lower(const op::Sizes& sizes, const Request& request) {
    const Register number = writer_.index(flattened(request.positions, dense_strides(request.value.shape())));
    Register chosen = wide(sizes.elements[0]);
    for (int64_t i = 1; i < std::ssize(sizes.elements); ++i) {
      chosen = writer_.apply(
          MapOp::Select, {writer_.apply(MapOp::Equal, {number, writer_.index({i})}), wide(sizes.elements[i]), chosen});
    }
    return writer_.narrow(chosen, request.value.dtype());
  }

  Register lower(const op::Iota& /*iota*/, const Request& request) {
    return writer_.convert(writer_.index(request.positions[0]), DType::I64);
  }

  Register lower(const op::Map& map, const Request& request) {
    std::vector<Register> operands;
    operands.reserve(arity(map.op));
    for (int i = 0; i < arity(map.op); ++i) operands.push_back(element(request.of_operand(i)));
    const Register result = writer_.apply(map.op, std::move(operands));
    return is_half(request.value.dtype()) ? result : writer_.narrow(result, request.value.dtype());
  }

  Register lower(const op::Cast& /*cast*/, const Request& request) {
    return writer_.narrow(element(request.of_operand(0)), request.value.dtype());
  }

  Register lower(const op::CheckIndex& check, const Request& request) {
    const Register index = element(request.of_operand(0));
    const Register position = writer_.apply(
        MapOp::Select,
        {writer_.apply(MapOp::Less, {index, wide(0)}), writer_.apply(MapOp::Add, {index, wide(check.size)}), index});
    Register valid = is_within(position, check.size);
    if (request.guard) valid = writer_.apply(MapOp::Or, {valid, writer_.apply(MapOp::Not, {*request.guard})});
    return writer_.write({DType::I64, loop::Check{position, valid, setting_.fault_of(*request.value.node())}});
  }

  Register lower(const op::Reshape& /*reshape*/, const Request& request) { return element(before_reshape(request)); }

  Request before_reshape(const Request& request) {
    if (request.value.as<op::Reshape>()->keeps_axes) return request.of_operand(0);
    const Shape& from = request.value.input(0).shape();
    const Shape& to = request.value.shape();
    Positions positions(from.size());
    for (const AxisGroup& group : reshape_groups(from, to)) {
      Position number;
      for (size_t axis = group.to_begin; axis < group.to_end; ++axis)
        number = number * to[axis] + request.positions[axis];
      const auto begin = static_cast<int>(group.from_begin);
      std::ranges::move(writer_.unflattened(number, subshape(from, begin, static_cast<int>(group.from_end))),
                        positions.begin() + begin);
    }
    return request.of_source(std::move(positions));
  }

  Register lower(const op::Transpose& transpose, const Request& request) {
    return element(request.of_source(permuted(request.positions, inverse(transpose.order))));
  }

  Register lower(const op::Broadcast& /*broadcast*/, const Request& request) { return element(request.of_operand(0)); }

  Register lower(const op::Slice& slice, const Request& request) {
    const Position position = request.positions[slice.axis] * slice.step + Position{slice.start};
    return element(request.of_source(request.replacing(slice.axis, slice.axis + 1, position)));
  }

  Register lower(const op::Window& window, const Request& request) {
    const Position position =
        request.positions[window.axis] * window.stride + request.positions[window.axis + 1] * window.dilation;
    return element(request.of_source(request.replacing(window.axis, window.axis + 2, position)));
  }

  Register lower(const op::Pad& pad, const Request& request) {
    const Position position = request.positions[pad.axis] + Position{-pad.before};
    const Dim& size = request.value.input(0).dim(pad.axis);
    std::optional<Register> inside;
    if (!provably_at_most(pad.before, 0))
      inside = writer_.apply(MapOp::LessEqual, {writer_.index({}), writer_.index(position)});
    if (!inside || !provably_at_most(request.value.dim(pad.axis) - pad.before, size)) {
      inside = both(inside, writer_.apply(MapOp::Less, {writer_.index(position), writer_.index({size})}));
    }
    return where_inside(request.of_source(request.replacing(pad.axis, pad.axis + 1, position)), *inside,
                        element(request.of_operand(1)));
  }

  Register lower(const op::Concat& concat, const Request& request) {
    const Register at = writer_.index(request.positions[concat.axis]);
    const size_t count = request.value.node()->inputs.size();
    std::optional<Register> chosen;
    std::optional<Register> has_begun;
    Dim start;
    for (size_t i = 0; i < count; ++i) {
      const Ref part = request.value.input(i);
      const Position position = request.positions[concat.axis] + Position{-start};
      start = start + part.dim(concat.axis);
      Request source{part, request.replacing(concat.axis, concat.axis + 1, position), request.guard};
      if (has_begun) source.guard = both(source.guard, *has_begun);
      if (i + 1 < count) source.guard = both(source.guard, writer_.apply(MapOp::Less, {at, writer_.index({start})}));
      const Register value = element(source);
      chosen = chosen ? writer_.apply(MapOp::Select, {*has_begun, value, *chosen}) : value;
      if (i + 1 < count) has_begun = writer_.apply(MapOp::LessEqual, {writer_.index({start}), at});
    }
    return *chosen;
  }

  // An I64 element as index arithmetic, if it is a multiple of a position along an axis plus a size.
  std::optional<Position> as_strides(const Request& request) {
    const Ref value = request.value;
    if (value.as<op::Iota>() != nullptr) return request.positions[0];
    if (value.as<op::Reshape>() != nullptr) return as_strides(before_reshape(request));
    if (value.is_map(MapOp::Mul) && value.input(0).unreshaped().as<op::Iota>() != nullptr) {
      const std::optional<Layout> factor = value.input(1).size() == 1 ? as_progression(value.input(1)) : std::nullopt;
      return factor ? std::optional(*as_strides(request.of_operand(0)) * factor->offset) : std::nullopt;
    }
    const std::optional<Layout> steps = as_progression(value);
    return steps ? std::optional(flattened(request.positions, steps->strides, steps->offset)) : std::nullopt;
  }

  Position as_term(Register value) { return {0, {}, {{writer_.convert(value, writer_.index_type()), 1}}}; }

  // An element of a gather's positions, which need no check. The parts of a sum that only count along an axis become
  // strides, which cost no instructions and tell the back end how the load moves through memory.
  Position as_position(const Request& request) {
    const Ref value = request.value;
    for (size_t side = 0; side < 2 && value.is_map(MapOp::Add) && !setting_.stored[value.id()]; ++side) {
      if (const std::optional<Position> counted = as_strides(request.of_operand(side))) {
        merge_origins(origins_, value.node()->origins);
        return *counted + as_position(request.of_operand(1 - side));
      }
    }
    const bool is_table = value.is_constant() && value.size().value() > op::Constant::kMostFoldedElements;
    const std::optional<View> view =
        is_table ? view_of(value, [&](ValueId id) { return is_loaded(id); }) : std::nullopt;
    return as_term(view && is_loaded(view->base) ? load(*view, request, writer_.index_type()) : element(request));
  }

  Register lower(const op::Gather& gather, const Request& request) {
    const Ref chooser = request.value.input(1);
    const auto first = request.positions.begin() + gather.axis;
    const Request choice{chooser, Positions(first, first + chooser.rank()), request.guard};
    const auto source_at = [&](const Position& position) {
      return request.of_source(request.replacing(gather.axis, gather.axis + chooser.rank(), position));
    };
    if (gather.in_range) return element(source_at(as_position(choice)));
    const Register chosen = element(choice);
    const Request source = source_at(as_term(chosen));
    return where_inside(source, is_within(chosen, source.value.dim(gather.axis)),
                        writer_.write({register_type(request.value.dtype()), loop::Literal{}}));
  }

  Register lower(const op::Reduce& reduce, const Request& request) {
    ensure(!request.guard, "a region holds a reduction that it cannot compute");
    Request source = request.of_source(request.positions);
    Shape extents;
    for (const int axis : reduce.axes) extents.push_back(source.value.dim(axis));
    if (!reduced_extents_) {
      reduced_extents_ = extents;
      for (const Dim& extent : extents) reduced_positions_.push_back(writer_.add_axis(extent, true));
    }
    ensure(reduced_extents_ == extents, "the reductions of a region differ in their axes");
    for (size_t i = 0; i < extents.size(); ++i) source.positions[reduce.axes[i]] = reduced_positions_[i];
    const Register term = element(source);
    const Register total = writer_.write({writer_[term].type, loop::Reduce{reduce.op, term}});
    return is_half(request.value.dtype()) ? total : writer_.narrow(total, request.value.dtype());
  }

  static Register lower(const auto& /*other*/, const Request& /*request*/) {
    fail(ErrorCode::Internal, "internal error: a region holds an op that cannot be fused");
  }

  const RegionGroup& group_;
  const RegionSetting& setting_;
  ProgramWriter& writer_;
  std::multimap<ValueId, std::pair<Request, Register>> answered_;
  std::vector<RegionInput> inputs_;
  Origins origins_;
  std::optional<Shape> reduced_extents_;
  Positions reduced_positions_;
};

}  // namespace

Region lower_region(const Graph& graph, const RegionGroup& group, const RegionSetting& setting) {
  AxisSplits splits;
  while (true) {
    ProgramWriter writer(setting.index_type, splits);
    Positions axes;
    for (const Dim& extent : graph.values[group.results[0].value].type.shape) {
      if (extent != 1) axes.push_back(writer.add_axis(extent, false));
    }
    RegionLowering lowering(group, setting, writer);
    std::vector<loop::Output> outputs;
    for (const auto& [id, place] : group.results) {
      const Ref value(graph, id);
      Positions positions;
      auto axis = axes.begin();
      for (const Dim& extent : value.shape()) positions.push_back(extent != 1 ? *axis++ : Position{});
      outputs.push_back({without_coding(value.dtype()), lowering.element({value, positions, std::nullopt}),
                         flattened(positions, place.layout.strides, place.layout.offset)});
    }
    if (!writer.better_splits()) return lowering.finish(writer.finish(std::move(outputs)));
    splits = *writer.better_splits();
  }
}

}  // namespace keel::compiler
