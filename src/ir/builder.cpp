#include "ir/builder.h"

#include <algorithm>

#include "ir/example_sizes.h"
#include "ir/simplify.h"

namespace keel {
namespace {

// Lowerings may double a rank.
constexpr size_t kMostAxes = 64;

std::vector<ValueId> ids_of(const Values& values) {
  std::vector<ValueId> ids;
  ids.reserve(values.size());
  for (const Value& value : values) ids.push_back(value.id());
  return ids;
}

uint64_t hash_of(const Op& op, const std::vector<ValueId>& inputs, const Type& type) {
  uint64_t hash = op.index();
  const auto include = [&](uint64_t part) { hash = (hash * 1000003) ^ part; };
  for (const ValueId input : inputs) include(input);
  for (const Dim& dim : type.shape) include(dim.hash());
  for (const Dim& dim : dims_of(op)) include(dim.hash());
  if (const auto* constant = std::get_if<op::Constant>(&op)) {
    const std::string_view bytes = constant->tensor.bytes();
    include(constant->is_compared_by_content() ? std::hash<std::string_view>{}(bytes)
                                               : reinterpret_cast<uintptr_t>(bytes.data()));
  }
  return hash;
}

// False for an absent operand, a constant, sizes and an iota.
bool holds_data(const Value& value) {
  return value && !value.is_constant() && value.as<op::Sizes>() == nullptr && value.as<op::Iota>() == nullptr;
}

}  // namespace

Value::Value(Builder& builder, ValueId id) : Ref(builder.graph(), id), builder_(&builder) {}

Values Value::operands() const {
  Values values;
  for (const ValueId id : node()->inputs) values.emplace_back(*builder_, id);
  return values;
}

Value Builder::input(Type type) {
  graph_.inputs.push_back(static_cast<ValueId>(graph_.values.size()));
  graph_.values.push_back({std::move(type)});
  return {*this, graph_.inputs.back()};
}

Value Builder::add(Op op, const Values& inputs, Type type) {
  if (const Value simpler = simplify(op, inputs, type)) return simpler;
  if (const Value folded = folder_ != nullptr ? folder_(*this, op, inputs, type) : Value()) return folded;

  const std::vector<ValueId> ids = ids_of(inputs);
  const uint64_t hash = hash_of(op, ids, type);
  for (auto [entry, end] = by_hash_.equal_range(hash); entry != end; ++entry) {
    const Value known(*this, entry->second);
    if (known.node()->inputs != ids || known.type() != type || known.node()->op != op) continue;
    // Unrelated nodes share constants, sizes and their broadcasts, and would otherwise be named in each other's steps.
    if (!is_fusable(op) || std::ranges::any_of(inputs, holds_data))
      merge_origins(graph_.nodes[graph_.values[known.id()].producer].origins, origins_);
    return known;
  }

  const bool constant = is_fusable(op) && is_static(type.shape) && is_static(dims_of(op)) && !is<op::CheckIndex>(op) &&
                        std::ranges::all_of(inputs, &Value::is_constant);
  const Value result = append(std::move(op), inputs, {std::move(type)})[0];
  graph_.values[result.id()].constant = constant;
  by_hash_.emplace(hash, result.id());
  return result;
}

Values Builder::append(Op op, const Values& inputs, std::vector<Type> types) {
  Values results;
  for (Type& type : types) {
    if (type.shape.size() > kMostAxes)
      fail(ErrorCode::Unsupported, "a value has {} axes; the limit is {}", type.shape.size(), kMostAxes);
    results.emplace_back(*this, static_cast<ValueId>(graph_.values.size()));
    graph_.values.push_back({std::move(type), static_cast<int>(graph_.nodes.size())});
  }
  graph_.nodes.push_back({std::move(op), ids_of(inputs), ids_of(results), origins_});
  return results;
}

Value Builder::constant(Tensor tensor) {
  Type type{tensor.dtype(), Shape(tensor.shape().begin(), tensor.shape().end())};
  return add(op::Constant{std::move(tensor)}, {}, std::move(type));
}

Value Builder::scalar(DType dtype, double value) {
  return constant(Tensor::of<double>(DType::F64, {}, {value}).cast(dtype));
}

Value Builder::sizes(std::vector<Dim> elements, Shape shape, DType dtype) {
  if (is_static(elements))
    return constant(Tensor::of(DType::I64, evaluate(shape, {}), evaluate(elements, {})).cast(dtype));
  return add(op::Sizes{std::move(elements)}, {}, {dtype, std::move(shape)});
}

void Builder::require(const Dim& condition, std::string message, std::vector<Shape> shapes) {
  Guard guard{condition, std::move(message), std::move(shapes)};
  if (condition == 0) throw Error(ErrorCode::InvalidModel, guard.explain());
  add_guard(std::move(guard));
}

bool Builder::assume(const Dim& condition) {
  if (condition == 0 || condition.depends_on_data() || ExampleSizes::refute(condition)) return false;
  add_guard({condition, {}, {}});
  return true;
}

Dim Builder::broadcast_size(const Dim& a, const Dim& b) {
  const auto behind = [&](const Dim& size) {
    std::vector<Dim> sizes;
    for (auto [entry, end] = broadcasts_.equal_range(size.hash()); entry != end; ++entry) {
      if (entry->second.first == size) sizes.push_back(entry->second.second);
    }
    return sizes.empty() ? std::vector{size} : sizes;
  };
  std::vector<Dim> all = behind(a);
  const size_t of_a = all.size();
  const std::vector<Dim> of_b = behind(b);
  for (const Dim& size : of_b) {
    if (std::ranges::find(all, size) == all.end()) all.push_back(size);
  }
  if (all.size() == of_a) return a;
  if (all.size() == of_b.size()) return b;
  const Dim result = select(is_equal(a, 1), b, a);
  if (behind(result).size() == 1) {
    for (const Dim& size : all) broadcasts_.emplace(result.hash(), std::pair(result, size));
  }
  return result;
}

void Builder::add_guard(Guard guard) {
  if (guard.condition.is_constant()) return;
  const auto [first, end] = guarded_.equal_range(guard.condition.hash());
  if (std::any_of(first, end, [&](const auto& entry) { return entry.second == guard.condition; })) return;
  guarded_.emplace(guard.condition.hash(), guard.condition);
  append(op::Require{std::move(guard)}, {}, {});
}

Graph Builder::finish(const Values& outputs) {
  graph_.outputs = ids_of(outputs);
  return pruned(std::move(graph_));
}

}  // namespace keel
