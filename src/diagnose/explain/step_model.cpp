#include "diagnose/explain/step_model.h"

#include <algorithm>
#include <cmath>

namespace keelrt::diagnose {

void estimate_step(StepReport& step, const Card& card, std::string_view /*precision*/) {
  const double arithmetic =
      step.flops / (0.65e12 * (step.operands.empty() ? card.float32_teraflops
                                                     : std::max(card.half_teraflops, card.float32_teraflops)));
  const double memory = step.bytes / (0.9e9 * card.gigabytes_per_second);
  step.seconds = (1.5e-6 * static_cast<double>(step.calls)) + std::hypot(arithmetic, memory);
  step.bound = arithmetic > memory ? "arithmetic" : "memory";
}

}  // namespace keelrt::diagnose
