#include "onnx/operators/control/nested.h"

#include <algorithm>
#include <set>

namespace keel::onnx {
namespace {

// A loop of up to this many iterations is unrolled, since it costs more to run as a loop than its copies cost to
// compile.
constexpr int64_t kMostUnrolled = 4;

// Gives a symbol to each carried size that an iteration changes. Returns whether there was one.
bool loosen(NodeContext& node, std::vector<Type>& types, const Values& initial, const Values& next, bool is_usual) {
  if (next.size() < types.size()) fail(ErrorCode::InvalidModel, "its body has too few outputs");
  bool changed = false;
  for (size_t i = 0; i < types.size(); ++i) {
    expect_alike(types[i], next[i].type(), "two iterations");
    for (int axis = 0; axis < next[i].rank(); ++axis) {
      Dim& size = types[i].shape[axis];
      if (size != initial[i].dim(axis) || size == next[i].dim(axis)) continue;
      size = node.scope().new_symbol({0, kDimLimit}, is_usual);
      changed = true;
    }
  }
  return changed;
}

std::vector<SymbolChoice> changing_sizes(const std::vector<Type>& types, const Values& initial, const Values& next) {
  std::vector<SymbolChoice> sizes;
  for (size_t i = 0; i < types.size(); ++i) {
    for (int axis = 0; axis < initial[i].rank(); ++axis) {
      const Dim& size = types[i].shape[axis];
      if (size != initial[i].dim(axis)) sizes.push_back({size.symbol()->id, initial[i].dim(axis), next[i].dim(axis)});
    }
  }
  return sizes;
}

bool is_inner(const Dim& dim, SymbolId first_inner_symbol) {
  std::set<SymbolId> symbols;
  dim.collect_symbols(symbols);
  return symbols.lower_bound(first_inner_symbol) != symbols.end();
}

// No further plan could serve the other case of a size that changes inside a loop.
void require_assumptions(Graph& body, SymbolId first_inner_symbol, std::string_view message) {
  for (Node& node : body.nodes) {
    auto* require = std::get_if<op::Require>(&node.op);
    if (require != nullptr && require->guard.is_assumption() && is_inner(require->guard.condition, first_inner_symbol))
      require->guard = {require->guard.condition, std::string(message), {}};
  }
}

// Returns the shape of a scan output, in the sizes that are known outside the loop.
Shape stacked_shape(NodeContext& node, LoopControl& control, Shape shape, SymbolId first_inner_symbol) {
  for (Dim& dim : shape) {
    if (!is_inner(dim, first_inner_symbol)) continue;
    control.stacked_sizes.push_back({node.scope().state().symbol_count, 0, dim});
    dim = new_size(node);
  }
  return shape;
}

Values unrolled(NodeContext& node, int64_t trips, Values carried, LoopBody body) {
  std::vector<Values> stacks;
  for (int64_t trip = 0; trip < trips; ++trip) {
    Scope scope(node.scope().state(), node.builder(), &node.scope());
    scope.set_iteration(node.builder().size(trip));
    const Values outputs = body(scope, node.builder().size(trip), carried);
    if (outputs.size() < carried.size()) fail(ErrorCode::InvalidModel, "its body has too few outputs");
    std::copy_n(outputs.begin(), carried.size(), carried.begin());
    stacks.resize(outputs.size() - carried.size());
    for (size_t i = 0; i < stacks.size(); ++i) stacks[i].push_back(outputs[carried.size() + i]);
  }
  for (const Values& parts : stacks) carried.push_back(stack(parts, 0));
  return carried;
}

}  // namespace

Dim new_size(NodeContext& node) { return node.scope().new_symbol({0, kDimLimit}); }

void expect_alike(const Type& a, const Type& b, std::string_view where) {
  if (a.dtype != b.dtype) fail(ErrorCode::InvalidModel, "a value is {} and {} in {}", a.dtype, b.dtype, where);
  if (a.shape.size() != b.shape.size())
    throw DecidedByData(formatted("a value has different ranks in {}: {} and {}", where, a, b));
}

Values lower_loop(NodeContext& node, LoopControl& control, const Values& initial, LoopBody body,
                  std::string_view if_unusual, size_t joined) {
  const SymbolId first_inner_symbol = node.scope().state().symbol_count;
  std::vector<Type> types;
  for (const Value& value : initial) types.push_back(value.type());
  while (true) {
    Nested nested(node);
    const Value iteration = nested.builder.input({DType::I64, {}});
    nested.scope.set_iteration(iteration);
    Values carried;
    for (const Type& type : types) carried.push_back(nested.builder.input(type));
    const Values outputs = body(nested.scope, iteration, carried);
    if (loosen(node, types, initial, outputs, !if_unusual.empty())) continue;

    control.carried = static_cast<int>(initial.size());
    control.sizes = changing_sizes(types, initial, outputs);
    control.trips = node.scope().state().symbol_count;
    const Dim counted = new_size(node);
    const Dim trips = control.enters == 1 && control.continues == 1 ? max(control.most_trips, 0) : counted;
    for (const Value& scanned : std::span(outputs).first(outputs.size() - joined).subspan(initial.size())) {
      types.push_back(
          {scanned.dtype(), spliced(stacked_shape(node, control, scanned.shape(), first_inner_symbol), 0, 0, {trips})});
    }
    for (const Value& part : std::span(outputs).last(joined)) {
      const Dim total = new_size(node);
      control.sizes.push_back({total.symbol()->id, 0, total + part.dim(0)});
      types.push_back({part.dtype(), with_dim(part.shape(), 0, total)});
    }
    Values operands = initial;
    operands.insert(operands.end(), nested.scope.captured().begin(), nested.scope.captured().end());
    Graph graph = nested.builder.finish(outputs);
    if (!if_unusual.empty()) require_assumptions(graph, first_inner_symbol, if_unusual);
    return node.builder().append(op::Loop{control, std::make_shared<const Graph>(std::move(graph))}, operands,
                                 std::move(types));
  }
}

Values repeat(NodeContext& node, const Dim& trips, const Values& initial, LoopBody body) {
  if (trips.is_constant() && trips.value() > 0 && trips.value() <= kMostUnrolled)
    return unrolled(node, trips.value(), initial, body);
  LoopControl control{.most_trips = trips, .enters = 1, .continues = 1};
  return lower_loop(node, control, initial, body);
}

}  // namespace keel::onnx
