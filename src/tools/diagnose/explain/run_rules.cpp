// The causes that lie in how a model is run: where, with which kernels, how often, and with its tensors where.
#include <algorithm>

#include "base/format.h"
#include "tools/diagnose/explain/analysis.h"
#include "tools/diagnose/wording.h"

namespace keelrt::diagnose {
namespace {

using keel::formatted;
using Found = std::optional<Finding>;

Found unused_gpu(const Report& report) {
  if (!report.traits.gpu_was_passed_over) return {};
  return Finding{"gpu-not-used", Severity::Slow, "This machine has a GPU, but the model ran on the CPU.",
                 formatted("--device auto gave this reason: {}", report.reason),
                 "`keelrt doctor` names the broken link. With --device cuda this is an error instead."};
}

Found forced_kernels(const Report& report) {
  const std::string& best = report.traits.best_kernels;
  if (best.empty() || best == report.kernels) return {};
  const RunTimes& times = report.seconds;
  const double lost = times.best_kernels > 0 ? times.resident - times.best_kernels : 0;
  const bool is_harmless = times.best_kernels > 0 && lost < 0.1 * times.resident;
  return Finding{
      "forced-kernels",
      is_harmless ? Severity::Note : Severity::Slow,
      formatted("The {} kernels were forced on a device that can run the {} ones.", report.kernels, best),
      times.best_kernels > 0 ? formatted("A run takes {} with them, and {} with the {} kernels.",
                                         duration_text(times.resident), duration_text(times.best_kernels), best)
                             : formatted("A second engine with the {} kernels could not be loaded to compare.", best),
      report.is_gpu() ? "Drop --gpu-tier and unset KEELRT_GPU_TIER." : "Drop --cpu-isa and unset KEELRT_CPU_ISA.",
      lost / report.run_seconds};
}

Found pageable_copies(const Report& report) {
  const RunTimes& times = report.seconds;
  const double lost = times.pageable - times.pinned;
  if (report.copies != "pageable" || times.pinned <= 0 || lost < 0.15 * report.run_seconds) return {};
  return Finding{"pageable-copies",
                 Severity::Slow,
                 "Inputs and outputs are in pageable memory, so each byte is copied twice.",
                 formatted("A run takes {} from pageable memory and {} from pinned memory. Uploads reach {} and {}.",
                           duration_text(times.pageable), duration_text(times.pinned),
                           amount_text(report.ceilings.pageable_upload_bytes_per_second, "B/s"),
                           amount_text(report.ceilings.pinned_upload_bytes_per_second, "B/s")),
                 "Keep them in memory from keelrt_tensor_allocate_pinned(), or pinned by PyTorch or CuPy.",
                 lost / report.run_seconds};
}

// What is left of the copies once their memory is pinned.
Found copies(const Report& report) {
  const RunTimes& times = report.seconds;
  const bool copies = report.copies != "none";
  const double with_copies =
      copies && times.pinned > 0 ? std::min(times.pinned, report.busy_seconds()) : times.pageable;
  const double lost = with_copies - times.resident;
  if (lost < (copies ? 0.25 * report.run_seconds : times.resident)) return {};
  return Finding{
      "copies",
      copies ? Severity::Slow : Severity::Note,
      copies ? "Moving inputs and outputs across the bus takes much of each run."
             : "With inputs and outputs on the host, copies would take longer than the model.",
      formatted("Inputs and outputs are {}. A run takes {} with them on the GPU, and {} with them in {} host memory.",
                amount_text(report.traits.copied_bytes, "B"), duration_text(times.resident), duration_text(with_copies),
                copies && times.pinned > 0 ? "pinned" : "pageable"),
      "Keep tensors on the GPU between models, send images as uint8, ask only for the outputs that you need, or run "
      "two requests at once so that one's copies overlap the other's kernels.",
      copies ? lost / report.run_seconds : 0};
}

Found idle_gaps(const Report& report) {
  const RunTimes& times = report.seconds;
  const double lost = times.after_pause - report.busy_seconds();
  const bool matters = report.has_gaps ? lost > 0.25 * times.after_pause : lost > std::max(report.busy_seconds(), 1e-3);
  if (!matters) return {};
  const Clocks& clocks = report.clocks;
  const bool clock_falls = clocks.idle_sm_mhz && clocks.most_sm_mhz && *clocks.idle_sm_mhz < 0.8 * *clocks.most_sm_mhz;
  return Finding{
      "idle-gaps",
      report.has_gaps ? Severity::Slow : Severity::Note,
      "A run that follows a pause is slower than one that follows another run.",
      formatted("It takes {} after {} of idleness, and {} back to back. {}", duration_text(times.after_pause),
                duration_text(times.pause), duration_text(report.busy_seconds()),
                clock_falls ? formatted("The GPU's clock falls from {} to {} MHz in the pause.", *clocks.most_sm_mhz,
                                        *clocks.idle_sm_mhz)
                            : "In the pause the host's threads fall asleep and its caches go cold."),
      clock_falls ? "Keep the GPU awake with a run every few milliseconds, or have its clocks locked (nvidia-smi -lgc; "
                    "on Windows, \"Prefer maximum performance\")."
                  : "Gather requests into batches, or keep the engine warm with a run every few milliseconds.",
      report.has_gaps ? lost / report.run_seconds : 0};
}

Found warm_up(const Report& report) {
  const RunTimes& times = report.seconds;
  if (report.traits.compiled_for_inputs || times.first < std::max(3 * times.resident, times.resident + 5e-3)) return {};
  return Finding{"warm-up", Severity::Note, "The first run is much slower than the rest.",
                 formatted("Loading took {} and the first run {}; later ones take {}.", duration_text(times.load),
                           duration_text(times.first), duration_text(times.resident)),
                 "Run twice at each shape before timing or serving."};
}

Found own_plan(const Report& report) {
  if (!report.traits.compiled_for_inputs) return {};
  return Finding{"compiles-in-run", Severity::Slow,
                 "These inputs needed a plan of their own, so new ones may stall a run while another is compiled.",
                 formatted("The first run compiled, and took {}; later ones take {}.",
                           duration_text(report.seconds.first), duration_text(report.seconds.resident)),
                 "Declare the rank of each input, and make constants of inputs that give axes, scales or shapes."};
}

Found tuned_elsewhere(const Report& report) {
  if (!report.traits.tuned_elsewhere) return {};
  return Finding{"tuned-elsewhere", Severity::Slow, "The engine file was tuned for something else, and runs untuned.",
                 formatted("None of its tuning records is for {} with the {} kernels in {} and this release.",
                           report.device_name, report.kernels, report.precision),
                 "Run `keelrt build` on the engine file here; it keeps the other records."};
}

Found tuned_far(const Report& report) {
  if (report.traits.tuned_for.empty()) return {};
  return Finding{"tuned-for-other-shapes", Severity::Slow, "The engine was tuned for shapes far from these.",
                 formatted("It was tuned for {}, and ran at {}.", report.traits.tuned_for, to_text(report.inputs)),
                 "Run `keelrt build` with these shapes as --opt-shapes, or as a further profile."};
}

}  // namespace

std::vector<Finding> run_findings(const Report& report) {
  std::vector<Finding> findings;
  for (const auto& rule : {unused_gpu, forced_kernels, pageable_copies, copies, idle_gaps, own_plan, tuned_elsewhere,
                           tuned_far, warm_up}) {
    if (Found found = rule(report)) findings.push_back(std::move(*found));
  }
  return findings;
}

}  // namespace keelrt::diagnose
