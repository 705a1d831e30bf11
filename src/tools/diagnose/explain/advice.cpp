#include "tools/diagnose/explain/advice.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace keelrt::diagnose {
namespace {

struct OperatorAdvice {
  std::string_view op_type;  // * stands for any text
  const char* advice;
  bool is_for_excess_work = false;  // and of no use where the kernel already has the right algorithm
};

constexpr const char* kForTransforms =
    "Use shorter frames, or compute the transform outside the model with an FFT library.";

constexpr auto kOperatorAdvice = std::to_array<OperatorAdvice>({
    {"DFT", kForTransforms, true},
    {"STFT", kForTransforms, true},
    {"TreeEnsemble*", "Give more rows in each run, or train fewer or shallower trees."},
    {"TopK", "Ask TopK for fewer values, or give it fewer to choose from."},
    {"NonMaxSuppression", "Raise its score threshold, or lower its number of boxes."},
    {"Scatter*", "Where most elements are written, a Where or a Gather is quicker than a scatter."},
    {"MaxPool", "A chain of small windows gives the same maxima as one large window.", true},
});

std::string_view advice_by_operator(const StepReport& step, bool is_on_gpu) {
  const auto comes_from = [&](std::string_view pattern) {
    return std::ranges::any_of(step.op_types,
                               [&](std::string_view type) { return keel::matches_pattern(type, pattern); });
  };
  const auto* known = std::ranges::find_if(kOperatorAdvice, comes_from, &OperatorAdvice::op_type);
  if (known != kOperatorAdvice.end() && (step.does_excess_work() || !known->is_for_excess_work)) return known->advice;
  if (step.operands == "f64") return "Export the model in float32.";
  // Only a GPU's GEMMs and attention have tactics to choose from.
  if (is_on_gpu && !step.operands.empty()) return "Run `keelrt build`, which times other kernels for it.";
  if (step.kind == "region" && comes_from("MatMul"))
    return "If that MatMul is of float64 or wide integers, use float32.";
  return {};
}

}  // namespace

std::string advice_for_kernel(const StepReport& step, bool is_on_gpu) {
  const std::string advice(advice_by_operator(step, is_on_gpu));
  return advice + (advice.empty() ? "Report" : " Otherwise report") + " the node to KeelRT, with the output of --json.";
}

std::string advice_for_host_step(const StepReport& step) {
  if (step.kernel == KEELRT_CONVERT_INPUTS)
    return "Give the model numbers, such as ids, in place of strings, sequences and maps.";
  if (step.kernel == KEELRT_CONVERT_OUTPUTS)
    return "Have the model give numbers in place of strings, sequences and maps, or ask only for the outputs that you "
           "need.";
  return "Take that operator out of the model, and do its work for the next request while this one runs.";
}

}  // namespace keelrt::diagnose
