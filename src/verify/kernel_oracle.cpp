#include "verify/kernel_oracle.h"

#include <algorithm>
#include <random>
#include <set>

#include "reference/evaluate.h"
#include "reference/primitives.h"
#include "verify/difference.h"

namespace keel::verify {
namespace {

DType widened(DType dtype) { return is_half(dtype) ? DType::F32 : dtype; }

Tensor disturbed(const Tensor& tensor, double noise, std::mt19937& random) {
  if (noise == 0 || !is_float(tensor.dtype())) return tensor;
  std::vector<double> elements = tensor.reals();
  std::uniform_real_distribution<double> factor(1 - noise, 1 + noise);
  for (double& element : elements) element *= factor(random);
  return Tensor::of(DType::F64, tensor.shape(), elements).cast(tensor.dtype());
}

using KnownTensors = std::unordered_map<ValueId, Tensor>;

// Evaluates a node with fp16 and bf16 kept in float32, as kernels keep them. A cast that is not the kernel's last step
// still rounds.
void evaluate_widened(const Graph& graph, const Node& node, bool is_last, SymbolValues symbols, KnownTensors& values) {
  reference::Tensors inputs;
  for (const ValueId input : node.inputs) inputs.push_back(values[input]);
  reference::Tensors results;
  if (is<op::NonZero>(node.op)) {
    results = reference::non_zero(inputs[0]);
  } else if (is<op::Bitcast>(node.op)) {
    const DType dtype = graph.values[node.outputs[0]].type.dtype;
    const Tensor result(dtype, inputs[0].shape());
    std::ranges::copy(inputs[0].cast(graph.values[node.inputs[0]].type.dtype).bytes(), result.data());
    results = {result.cast(widened(dtype))};
  } else if (const auto* loop = std::get_if<op::Loop>(&node.op)) {
    std::vector<Type> types;
    for (const ValueId output : node.outputs) types.push_back(graph.values[output].type);
    std::vector<int64_t> own(symbols.begin(), symbols.end());
    results = reference::evaluate_loop(*loop, inputs, types, own);
  } else if (const auto* composite = std::get_if<op::Composite>(&node.op)) {
    const Graph& body = *composite->body;
    KnownTensors inner;
    for (size_t i = 0; i < inputs.size(); ++i) inner[body.inputs[i]] = inputs[i];
    for (const Node& each : body.nodes) {
      if (each.outputs.empty()) continue;
      evaluate_widened(body, each, is_last && std::ranges::count(body.outputs, each.outputs[0]) > 0, symbols, inner);
    }
    for (const ValueId output : body.outputs) results.push_back(inner.at(output));
  } else {
    const auto& [dtype, shape] = graph.values[node.outputs[0]].type;
    const bool rounds = is<op::Cast>(node.op) && !is_last;
    results = {
        reference::evaluate(node.op, inputs, {rounds ? dtype : widened(dtype), shape}, symbols).cast(widened(dtype))};
  }
  for (size_t i = 0; i < results.size(); ++i) values[node.outputs[i]] = results[i];
}

bool multiplies(const Node& node) {
  if (const auto* loop = std::get_if<op::Loop>(&node.op)) return std::ranges::any_of(loop->body->nodes, multiplies);
  const auto* composite = std::get_if<op::Composite>(&node.op);
  return composite != nullptr ? std::ranges::any_of(composite->body->nodes, multiplies)
                              : is<op::MatMul, op::Conv, op::Attention>(node.op);
}

}  // namespace

KernelOracle::KernelOracle(Ref root, SymbolValues symbols, Reader read, bool is_copy) : root_(root), symbols_(symbols) {
  const Graph& graph = root.graph();
  std::set<int> producers;
  if (!is_copy) producers.insert(graph.values[root.id()].producer);
  for (auto pending = is_copy ? std::vector{root.id()} : root.node()->inputs; !pending.empty();) {
    const Ref value(graph, pending.back());
    pending.pop_back();
    if (!value || operands_.contains(value.id())) continue;
    if (const std::optional<Tensor> stored = value.is_constant() ? reference::evaluate_constant(value) : read(value)) {
      operands_[value.id()] = stored->cast(widened(value.dtype()));
    } else if (producers.insert(graph.values[value.id()].producer).second) {
      pending.insert(pending.end(), value.node()->inputs.begin(), value.node()->inputs.end());
    }
  }
  for (const int index : producers) nodes_.push_back(&graph.nodes[index]);
}

reference::Tensors KernelOracle::results(double noise) const {
  const Graph& graph = root_.graph();
  std::mt19937 random;
  KnownTensors values;
  for (const auto& [id, tensor] : operands_)
    values[id] = disturbed(tensor, graph.values[id].constant ? 0 : noise, random);
  if (nodes_.empty()) return {values.at(root_.id())};
  for (const Node* node : nodes_) evaluate_widened(graph, *node, node == root_.node(), symbols_, values);
  reference::Tensors results;
  for (const ValueId output : root_.node()->outputs) results.push_back(values.at(output));
  return results;
}

std::optional<Precision> KernelOracle::precision(Precision of_engine) const {
  std::optional<Precision> coarsest;
  const auto include = [&](ValueId id) {
    const DType dtype = id == kAbsent ? DType::Bool : root_.graph().values[id].type.dtype;
    if (is_float(dtype)) coarsest = coarser(coarsest.value_or(Precision::Fp32), dtype);
  };
  for (const Node* node : nodes_) {
    for (const ValueId input : node->inputs) include(input);
    for (const ValueId output : node->outputs) include(output);
  }
  return coarsest == Precision::Fp32 && multiplies(*root_.node()) && of_engine != Precision::Fp32 ? Precision::Tf32
                                                                                                  : coarsest;
}

}  // namespace keel::verify
