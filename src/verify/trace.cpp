#include "verify/trace.h"

#include <algorithm>

#include "ir/text.h"
#include "runtime/engine.h"
#include "verify/difference.h"

namespace keel::verify {
namespace {

// Bounds the bytes of the values that one compilation adds as outputs. Each is held three times.
constexpr int64_t kMostBytes = int64_t{256} << 20;

class HostRequest final : public runtime::Request {
 public:
  HostRequest(const Tensors& inputs, size_t output_count) : inputs_(inputs), outputs_(output_count) {}

  [[nodiscard]] std::span<const int64_t> input_shape(size_t index) const override { return inputs_[index].shape(); }
  [[nodiscard]] runtime::Memory input(size_t index) const override { return {inputs_[index].data(), false}; }
  [[nodiscard]] bool wants_output(size_t /*index*/) const override { return true; }
  runtime::Memory output(size_t index, DType dtype, std::span<const int64_t> shape) override {
    outputs_[index] = Tensor(dtype, {shape.begin(), shape.end()});
    return {outputs_[index].data(), false};
  }

  [[nodiscard]] const Tensor& result(size_t index) const { return outputs_[index]; }

 private:
  const Tensors& inputs_;
  Tensors outputs_;
};

// The results of these ONNX nodes, as opposed to the values within their lowerings. Ascending, and so in order.
std::set<ValueId> results_of(const Graph& graph, const std::set<int>& ends) {
  std::set<ValueId> results;
  const auto consider = [&](ValueId id, const Origins& of_user) {
    const Node* node = Ref(graph, id).node();
    if (node != nullptr && !graph.values[id].constant && node->origins != of_user && !node->origins.empty() &&
        ends.contains(node->origins.back()))
      results.insert(id);
  };
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) consider(input, node.origins);
  }
  for (const ValueId output : graph.outputs) consider(output, {});
  return results;
}

Finding first_among(const Subject& subject, const Snapshot& run, const std::vector<ValueId>& watched, double limit) {
  Module module = run.module;
  std::vector<ValueId>& outputs = module.graph.outputs;
  outputs.insert(outputs.begin(), watched.begin(), watched.end());
  Tensors inputs = run.inputs;
  // This is the new engine's first run.
  if (module.counts_runs) inputs.back() = Tensor::of<int64_t>(DType::I64, {}, {0});
  HostRequest request(inputs, outputs.size());
  if (!runtime::Engine(subject.compiled(module), subject.device()).run(request)) return {};

  outputs = watched;
  std::vector<int64_t> symbols = run.symbols;
  const Tensors wanted = reference::evaluate(pruned(std::move(module.graph)), inputs, symbols);
  for (size_t i = 0; i < watched.size(); ++i) {
    const Tensor& got = request.result(i);
    const double error = error_of(got, wanted[i], true);
    if (error <= limit) continue;
    const std::string nodes = nodes_of(run.module, watched[i]);
    if (subject.precision() == Precision::Fp16 && greatest_lost(got, wanted[i]) > 0) {
      return {Verdict::Overflows, nodes, "",
              formatted("The first overflow is at {}: a weight or an operand of it passes {}, where float16 ends.",
                        nodes, kGreatestFloat16)};
    }
    return {
        Verdict::Departs, nodes, "",
        formatted("The first departure is at {}: its result {}. Each kernel is right for its own operands, so either "
                  "rounding adds up here or the compiler changed the meaning.",
                  nodes, difference_text(got, wanted[i], error, limit))};
  }
  return {};
}

}  // namespace

Finding trace(const Subject& subject, const Snapshot& run, const std::set<int>& ends, double limit) {
  const std::set<ValueId> candidates = results_of(run.module.graph, ends);
  Finding finding;
  for (auto next = candidates.begin(); next != candidates.end() && finding.verdict == Verdict::Agrees;) {
    std::vector<ValueId> watched;
    for (int64_t bytes = 0; next != candidates.end() && bytes < kMostBytes; ++next) {
      watched.push_back(*next);
      bytes += byte_size(run.module.graph.values[*next].type).evaluate(run.symbols);
    }
    finding = first_among(subject, run, watched, limit);
  }
  return finding;
}

std::string nodes_of(const Module& module, ValueId value) {
  const Node* node = Ref(module.graph, value).node();
  return node != nullptr ? origin_text(node->origins, module.origins) : "an input";
}

}  // namespace keel::verify
