// The time of one step on a card that is known only from a table.
#pragma once

#include "nvidia/cards.h"
#include "tools/diagnose/explain/report.h"

namespace keelrt::diagnose {

// Sets the step's time and its roofline.
void estimate_step(StepReport& step, const keel::nvidia::Card& card, std::string_view precision);

// What a run costs beyond its steps, and what a wait in mid-run does.
constexpr double kRunOverheadSeconds = 4e-6;
constexpr double kRoundTripSeconds = 15e-6;

}  // namespace keelrt::diagnose
