// The time of one step on a card that is known only from a table.
#pragma once

#include "diagnose/explain/cards.h"
#include "diagnose/explain/report.h"

namespace keelrt::diagnose {

// Sets the step's `seconds` and `bound`.
void estimate_step(StepReport& step, const Card& card, std::string_view precision);

// What a run costs beyond its steps: starting it, and waiting for its end.
constexpr double kRunOverheadSeconds = 8e-6;

}  // namespace keelrt::diagnose
