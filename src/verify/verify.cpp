#include "verify/verify.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "compiler/passes/rewrite.h"
#include "ir/packed_weights.h"
#include "verify/difference.h"
#include "verify/kernel_checker.h"
#include "verify/trace.h"

namespace keel::verify {
namespace {

Precision coarsest_in(const Graph& graph, Precision precision) {
  for (const ValueInfo& value : graph.values) {
    if (!value.constant) precision = coarser(precision, value.type.dtype);
  }
  for (const Node& node : graph.nodes) {
    for (const auto* nested : nested_graphs(node.op)) precision = coarsest_in(**nested, precision);
  }
  return precision;
}

// Returns the graph with an error added to each GEMM and norm, such as another order of its float32 sums would leave.
// A product that may round its input to int8 does so.
Graph with_rounding_noise(const Graph& graph) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) {
    if (!is<op::MatMul, op::Conv, op::Attention, op::Norm>(old.node()->op) || old.dtype() != DType::F32) return Value();
    constexpr double kNoise = 4e-7;
    Builder& builder = rewriter.builder();
    Values operands = rewriter.inputs(old);
    if (const Ref weights = packed_weights_of(old); weights && kind_of<PackedWeights>(weights)->allows_int8)
      operands[0] = rounded_to_int8(operands[0], packed_block_of(old));
    const Value y = builder.add(old.node()->op, operands, old.type());
    const Value position = cast(builder.iota(y.size()), DType::F64);
    const Value noise = cast(map(MapOp::Sin, {position * position * std::numbers::phi}), DType::F32);
    return y + reshape(noise, y.shape()) * sqrt(mean(y * y, {y.rank() - 1})) * kNoise;
  });
}

// Quantisation, phases and thresholds can magnify float32's rounding until no two right answers agree. Returns whether
// that raised a limit.
bool allow_for_rounding(const Snapshot& run, const Tensors& wanted, std::vector<OutputCheck>& outputs) {
  constexpr double kMargin = 4;
  std::vector<int64_t> symbols = run.symbols;
  const Tensors disturbed = reference::evaluate(with_rounding_noise(run.module.graph), run.inputs, symbols);
  bool raised = false;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const double limit = kMargin * error_of(disturbed[i], wanted[i]);
    if (std::isinf(limit) || limit <= outputs[i].limit) continue;
    outputs[i].limit = limit;
    raised = true;
  }
  return raised;
}

bool departs(const OutputCheck& output) { return output.error > output.limit; }

}  // namespace

Report verify(Subject& subject, double tolerance) {
  KernelChecker checker(subject);
  Tensors got;
  try {
    subject.run(checker);
    checker.stop_checking();
    // From the third run on, a GPU replays a CUDA graph.
    subject.run(checker);
    got = subject.run(checker);
  } catch (const Error& error) {
    // A wrong value may have become a wrong index or size.
    if (checker.finding().verdict == Verdict::Agrees || error.code() != ErrorCode::InvalidArgument) throw;
    return {checker.finding(), checker.kernels_checked(), {}};
  }

  Report report{checker.finding(), checker.kernels_checked(), {}};
  Snapshot run = checker.snapshot();
  const Tensors wanted = reference::evaluate(run.module.graph, run.inputs, run.symbols);
  const bool chooses_limit = tolerance == 0;
  if (chooses_limit) tolerance = default_tolerance(coarsest_in(run.module.graph, subject.precision()));
  for (size_t i = 0; i < got.size(); ++i)
    report.outputs.push_back({subject.output_name(i), error_of(got[i], wanted[i], true), tolerance});
  if (report.finding.verdict != Verdict::Agrees) return report;

  const bool is_sensitive =
      chooses_limit && std::ranges::any_of(report.outputs, departs) && allow_for_rounding(run, wanted, report.outputs);
  const auto departed = std::ranges::find_if(report.outputs, departs);
  if (departed == report.outputs.end()) {
    report.finding.text =
        formatted("In {}, every kernel and every output agrees with the reference.", subject.precision());
    if (is_sensitive) {
      report.finding.text +=
          " The outputs have wider limits than usual, because rounding alone moves the reference that much.";
    }
    return report;
  }
  report.finding = trace(subject, run, checker.ends_of_kernels(), departed->limit);
  if (report.finding.verdict != Verdict::Agrees) return report;
  const auto index = departed - report.outputs.begin();
  const std::string nodes = nodes_of(run.module, run.module.graph.outputs[index]);
  report.finding = {Verdict::Departs, nodes, "",
                    formatted("The output \"{}\" of {} {}. No value departs when all are made outputs.", departed->name,
                              nodes, difference_text(got[index], wanted[index], departed->error, departed->limit))};
  return report;
}

}  // namespace keel::verify
