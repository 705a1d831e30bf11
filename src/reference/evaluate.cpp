#include "reference/evaluate.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "base/host_function.h"
#include "base/overloaded.h"
#include "ir/decompose.h"
#include "reference/folding_limit.h"
#include "reference/primitives.h"

namespace keel::reference {
namespace {

bool is_present(const Tensor& tensor) { return tensor.size() != 0 || !tensor.shape().empty(); }

// Whether float64 holds every partial sum of a matmul of these integers exactly.
bool sums_exactly(const Tensor& a, const Tensor& b) {
  const auto greatest = [](const Tensor& x) {
    double magnitude = 0;
    for (const double element : x.reals()) magnitude = std::max(magnitude, std::abs(element));
    return magnitude;
  };
  return greatest(a) * greatest(b) * static_cast<double>(a.shape().back()) < 0x1p52;
}

// Evaluates the nodes that `build` adds. Floats are widened, so that the result is rounded only once.
Tensor by_building(const Tensors& inputs, FunctionRef<Value(const Values&)> build) {
  Builder builder;
  Values operands;
  for (const Tensor& input : inputs) {
    operands.push_back(is_present(input) ? builder.constant(is_float(input.dtype()) ? input.cast(DType::F64) : input)
                                         : Value());
  }
  std::vector<int64_t> no_symbols;
  return evaluate(builder.finish({build(operands)}), {}, no_symbols)[0];
}

Tensor with_epilogue(const op::Epilogue& epilogue, const Tensor& sums, Tensors inputs) {
  if (epilogue.steps.empty()) return sums;
  inputs[0] = sums;
  inputs[1] = {};
  return by_building(inputs, [&](const Values& operands) { return apply_epilogue(epilogue, operands[0], operands); });
}

Tensor by_decomposition(Op op, const Tensors& inputs, DType dtype, const Sizes& shape, SymbolValues symbols) {
  if (op::Conv* conv = conv_of(op)) {
    for (op::ConvAxis& axis : conv->axes) axis.pad = axis.pad.evaluate(symbols);
  }
  if (auto* attention = std::get_if<op::Attention>(&op))
    attention->first_position = attention->first_position.evaluate(symbols);
  ensure(is_static(dims_of(op)), "an op to decompose has a symbolic size");
  const Type type{is_float(dtype) ? DType::F64 : dtype, Shape(shape.begin(), shape.end())};
  return by_building(inputs, [&](const Values& operands) { return decompose(op, operands, type); });
}

Tensors evaluate_if(const op::If& branch, const Tensors& inputs, std::vector<int64_t>& symbols) {
  const bool taken = branch.condition.evaluate(symbols) != 0;
  Tensors results = evaluate(taken ? *branch.then_branch : *branch.else_branch, inputs, symbols);
  for (const SymbolChoice& size : branch.sizes)
    symbols[size.symbol] = (taken ? size.first : size.second).evaluate(symbols);
  return results;
}

Tensors evaluate_host(const op::Host& host, const Tensors& inputs, std::vector<int64_t>& symbols) {
  std::vector<int64_t> sizes(host.symbols.size());
  Tensors results = host.function->run(inputs, sizes);
  for (size_t i = 0; i < sizes.size(); ++i) symbols[host.symbols[i]] = sizes[i];
  return results;
}

Tensors evaluate_node(const Op& op, const Tensors& inputs, const std::vector<Type>& types,
                      std::vector<int64_t>& symbols) {
  return std::visit(
      Overloaded{
          [&](const op::NonZero&) { return non_zero(inputs[0]); },
          [&](const op::Composite& composite) { return evaluate(*composite.body, inputs, symbols); },
          [&](const op::If& branch) { return evaluate_if(branch, inputs, symbols); },
          [&](const op::Loop& loop) { return evaluate_loop(loop, inputs, types, symbols); },
          [&](const op::Host& host) { return evaluate_host(host, inputs, symbols); },
          [&](const op::Bitcast&) {
            const Tensor result(types[0].dtype, inputs[0].shape());
            std::ranges::copy(inputs[0].bytes(), result.data());
            return Tensors{result};
          },
          [&](const op::Read& read) {
            for (size_t i = 0; i < read.symbols.size(); ++i) {
              symbols[read.symbols[i]] = std::clamp(inputs[0].elements<int64_t>()[i], -kDimLimit, kDimLimit);
            }
            return Tensors{};
          },
          [&](const op::Require& require) {
            const Guard& guard = require.guard;
            if (guard.condition.evaluate(symbols) != 0) return Tensors{};
            throw Error(ErrorCode::InvalidArgument,
                        guard.is_assumption() ? "the graph was built for other shapes" : guard.explain(symbols));
          },
          [&](const auto&) { return Tensors{evaluate(op, inputs, types[0], symbols)}; },
      },
      op);
}

// Holds each value only until its last use.
class Interpreter {
 public:
  Interpreter(const Graph& graph, std::vector<int64_t>& symbols) : graph_(graph), symbols_(symbols) {}

  void define(ValueId id, Tensor tensor) { values_[id].tensor = std::move(tensor); }

  Tensors run(const std::vector<const Node*>& nodes, const std::vector<ValueId>& outputs) {
    for (const Node* node : nodes) expect(node->inputs);
    expect(outputs);
    for (const Node* node : nodes) {
      std::vector<Type> types;
      for (const ValueId output : node->outputs) types.push_back(graph_.values[output].type);
      Tensors results = evaluate_node(node->op, take(node->inputs), types, symbols_);
      for (size_t i = 0; i < results.size(); ++i) define(node->outputs[i], std::move(results[i]));
    }
    return take(outputs);
  }

 private:
  struct Held {
    Tensor tensor;
    int uses = 0;
  };

  void expect(const std::vector<ValueId>& ids) {
    for (const ValueId id : ids) ++values_[id].uses;
  }

  Tensors take(const std::vector<ValueId>& ids) {
    Tensors tensors;
    for (const ValueId id : ids) {
      tensors.push_back(values_[id].tensor);
      if (--values_[id].uses == 0) values_.erase(id);
    }
    return tensors;
  }

  const Graph& graph_;
  std::vector<int64_t>& symbols_;
  std::unordered_map<ValueId, Held> values_;
};

}  // namespace

Tensors evaluate_loop(const op::Loop& loop, Tensors inputs, const std::vector<Type>& types,
                      std::vector<int64_t>& symbols) {
  const LoopControl& control = loop.control;
  control.start(symbols);
  inputs.insert(inputs.begin(), Tensor());
  std::vector<std::string> stacked(types.size());
  int64_t trips = 0;
  for (bool going = control.enters.evaluate(symbols) != 0; going && trips < control.most_trips.evaluate(symbols);
       ++trips) {
    inputs[0] = Tensor::of<int64_t>(DType::I64, {}, {trips});
    const Tensors outputs = evaluate(*loop.body, inputs, symbols);
    std::copy_n(outputs.begin(), control.carried, inputs.begin() + 1);
    for (size_t i = control.carried; i < outputs.size(); ++i) stacked[i] += outputs[i].bytes();
    going = control.continues.evaluate(symbols) != 0;
    control.settle_stacked_sizes(trips, symbols);
    const std::vector<int64_t> before = symbols;
    for (const SymbolChoice& size : control.sizes) symbols[size.symbol] = size.second.evaluate(before);
  }
  symbols[control.trips] = trips;
  Tensors results(inputs.begin() + 1, inputs.begin() + 1 + control.carried);
  for (size_t i = control.carried; i < types.size(); ++i) {
    std::ranges::copy(stacked[i], results.emplace_back(types[i].dtype, keel::evaluate(types[i].shape, symbols)).data());
  }
  return results;
}

Tensor evaluate(const Op& op, const Tensors& inputs, const Type& type, SymbolValues symbols) {
  const Sizes shape = keel::evaluate(type.shape, symbols);
  if (std::ranges::find(shape, 0) != shape.end()) return {type.dtype, shape};
  const auto filled = [&](const auto& fill) {
    Tensor result(type.dtype, shape);
    fill(result);
    return result;
  };
  using Out = const Tensor&;
  const auto compute = Overloaded{
      [&](const op::Constant& constant) { return constant.tensor; },
      [&](const op::Sizes& sizes) { return Tensor::of(DType::I64, shape, keel::evaluate(sizes.elements, symbols)); },
      [&](const op::Iota&) {
        return filled([](Out y) { std::iota(y.elements<int64_t>().begin(), y.elements<int64_t>().end(), int64_t{0}); });
      },
      [&](const op::Map& o) { return map(o.op, inputs, shape); },
      [&](const op::Cast&) { return inputs[0]; },
      [&](const op::CheckIndex& o) {
        return filled([&](Out y) { check_index(o.size.evaluate(symbols), inputs[0], y); });
      },
      [&](const op::Pad& o) {
        return filled([&](Out y) { pad(o.axis, o.before.evaluate(symbols), inputs[0], inputs[1], y); });
      },
      [&](const op::Concat& o) { return filled([&](Out y) { concat(o.axis, inputs, y); }); },
      [&](const op::Gather& o) { return filled([&](Out y) { gather(o.axis, inputs[0], inputs[1], y); }); },
      [&](const op::Reduce& o) { return reduce(o, inputs[0], shape); },
      [&](const op::Sort& o) { return filled([&](Out y) { sort(o.descending, inputs[0], y); }); },
      [&](const op::CumSum&) { return cumulative_sum(inputs[0]); },
      [&](const op::Scatter& o) { return scatter(o, inputs[0], inputs[1], inputs[2]); },
      [&](const op::NonMaxSuppression& o) {
        return filled([&](Out y) { non_max_suppression(o.limit.evaluate(symbols), inputs, y); });
      },
      [&](const op::MatMul& o) {
        if (!is_float(type.dtype) && !sums_exactly(inputs[0], inputs[1]))
          return by_decomposition(op, inputs, type.dtype, shape, symbols);
        const Tensor result = with_epilogue(o.epilogue, matmul(inputs, shape), inputs);
        return is_float(type.dtype) ? result : result.cast(DType::I64);
      },
      [&](const auto&) {
        return is_view(op) ? view(op, inputs[0], shape, symbols)
                           : by_decomposition(op, inputs, type.dtype, shape, symbols);
      },
  };
  return std::visit(compute, op).cast(type.dtype);
}

Tensors evaluate(const Graph& graph, const Tensors& inputs, std::vector<int64_t>& symbols) {
  Interpreter interpreter(graph, symbols);
  for (size_t i = 0; i < inputs.size(); ++i) interpreter.define(graph.inputs[i], inputs[i].in_memory());
  std::vector<const Node*> nodes;
  for (const Node& node : graph.nodes) nodes.push_back(&node);
  return interpreter.run(nodes, graph.outputs);
}

Tensor evaluate_constant(Ref value) {
  std::vector<int64_t> no_symbols;
  const std::vector<const Node*> steps = ancestors(value);
  check_folded_bytes(value.graph(), steps);
  return Interpreter(value.graph(), no_symbols).run(steps, {value.id()})[0];
}

bool is_finite_constant(Ref value) {
  return value.is_constant() &&
         std::ranges::all_of(evaluate_constant(value).reals(), [](double element) { return std::isfinite(element); });
}

}  // namespace keel::reference
