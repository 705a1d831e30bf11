// `keelrt explain --on`: what a model would take on cards that are not here.
#pragma once

#include "nvidia/cards.h"
#include "tools/diagnose/explain/report.h"

namespace keelrt::diagnose {

struct CardEstimate {
  const keel::nvidia::Card* card = nullptr;
  std::string kernels;
  std::vector<StepReport> steps;
  size_t unknown_steps = 0;  // left out, since the data decides them
  double seconds = 0;
  double low_seconds = 0;
  std::optional<double> high_seconds;  // none if steps are left out
  std::string bound;                   // of the steps that take the most time
  double bound_share = 0;
};

struct Estimate {
  std::string model;
  std::vector<InputReport> inputs;
  std::string precision;
  std::vector<CardEstimate> cards;
  std::vector<Finding> findings;
};

// Fails, with the list of cards that have figures, unless the name is one of theirs.
const keel::nvidia::Card& find_card(std::string_view name);

// Needs no GPU. Of `options` it reads the precision and the tier.
Estimate estimate(const std::string& path, const Options& options, std::span<const TensorView> inputs,
                  std::span<const keel::nvidia::Card* const> cards);

std::string estimate_text(const Estimate& estimate);
Json estimate_json(const Estimate& estimate);

}  // namespace keelrt::diagnose
