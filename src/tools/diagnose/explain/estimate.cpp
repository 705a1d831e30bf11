#include "tools/diagnose/explain/estimate.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "nvidia/architectures.h"
#include "tools/diagnose/explain/step_model.h"
#include "tools/diagnose/wording.h"

namespace keelrt::diagnose {
namespace {

using keel::formatted;
using keel::nvidia::Card;

const keel::nvidia::TierFacts& tier_of(const Card& card) {
  return tier_facts(keel::nvidia::best_tier(card.architecture));
}

struct PlannedSteps {
  std::vector<StepReport> steps;
  size_t unknown = 0;
  double least_bytes = 0;
  std::string precision;
};

PlannedSteps plan_for(const std::string& path, Options options, std::span<const TensorView> inputs) {
  const KeelrtEngineOptions raw = detail::raw(options);
  const char* precision = nullptr;
  const KeelrtStepRecords* records = nullptr;
  KeelrtOwner* owner = nullptr;
  detail::check(
      keelrt_plan_steps(path.c_str(), &raw, detail::raw(inputs.data()), inputs.size(), &precision, &records, &owner));
  const detail::Owner held(owner);
  return {step_reports(*records), records->unknown_count, static_cast<double>(records->least_bytes), precision};
}

CardEstimate estimate_on(const Card& card, const PlannedSteps& plan) {
  if ((plan.precision == "tf32" || plan.precision == "bf16") && !tier_of(card).has_tf32)
    keel::fail(keel::ErrorCode::InvalidArgument, "the {} lacks {}; use fp16 or fp32", card.name, plan.precision);
  CardEstimate result{&card, std::string(tier_of(card).name), plan.steps, plan.unknown, kRunOverheadSeconds};
  std::map<std::string, double> by_bound{{"launch", kRunOverheadSeconds}};
  for (StepReport& step : result.steps) {
    estimate_step(step, card, plan.precision);
    result.seconds += step.seconds;
    by_bound[step.bound] += step.seconds;
  }
  const auto& [bound, seconds] = *std::ranges::max_element(by_bound, {}, [](const auto& each) { return each.second; });
  result.bound = bound;
  result.bound_share = seconds / result.seconds;
  // The model of a step was checked only on Hopper, and smaller cards often cannot hold their boost clock.
  const bool was_checked = tier_of(card).tier == keel::nvidia::Tier::Hopper;
  result.low_seconds = result.seconds * (was_checked ? 0.75 : 0.65);
  if (plan.unknown == 0) result.high_seconds = result.seconds * (was_checked ? 1.4 : 1.8);
  return result;
}

std::optional<Finding> lack_of_memory(const Card& card, const PlannedSteps& plan) {
  if (plan.least_bytes <= card.memory_gibibytes * (1 << 30)) return {};
  return Finding{"does-not-fit", Severity::Broken, formatted("The {} has too little memory for this run.", card.name),
                 formatted("Weights, inputs and working memory need at least {}, and it has {:.0f} GiB.",
                           amount_text(plan.least_bytes, "B"), card.memory_gibibytes),
                 "Use a smaller batch, or fp16."};
}

// The card that leads furthest in the figure that is most often quoted, and keeps less than the square root of its
// lead.
std::optional<Finding> misleading_figure(const Estimate& estimate) {
  const CardEstimate* grand = nullptr;
  const CardEstimate* modest = nullptr;
  double greatest_lead = 1.2;
  for (const CardEstimate& one : estimate.cards) {
    for (const CardEstimate& other : estimate.cards) {
      const double lead = one.card->float32_teraflops / other.card->float32_teraflops;
      if (lead <= greatest_lead || one.seconds * std::sqrt(lead) < other.seconds) continue;
      std::tie(grand, modest, greatest_lead) = std::tuple(&one, &other, lead);
    }
  }
  if (grand == nullptr) return {};
  const Card& a = *grand->card;
  const Card& b = *modest->card;
  return Finding{
      "card-strengths", Severity::Note,
      formatted("The {} has {:.1f} times the fp32 rate of the {}, but should run this model at {:.2f} times its speed.",
                a.name, greatest_lead, b.name, modest->seconds / grand->seconds),
      formatted("It has {:.0f} against {:.0f} TFLOP/s in fp32, but {:.0f} against {:.0f} on tensor cores, and {:.0f} "
                "against {:.0f} GB/s. {} of its time "
                "should go to steps bound by {}.",
                a.float32_teraflops, b.float32_teraflops, a.half_teraflops, b.half_teraflops, a.gigabytes_per_second,
                b.gigabytes_per_second, percent_text(grand->bound_share), grand->bound),
      "Nothing is broken. Choose a card by the figure that bounds the model."};
}

}  // namespace

const Card& find_card(std::string_view name) {
  const std::optional<keel::nvidia::NamedGpu> gpu = keel::nvidia::gpu_named(name);
  if (gpu && gpu->figures != nullptr) return *gpu->figures;
  const std::string keys = keel::joined(keel::nvidia::keys_of_cards_with_figures(), ", ");
  if (!gpu) keel::fail(keel::ErrorCode::InvalidArgument, "the card \"{}\" is unknown; the table has {}", name, keys);
  keel::fail(keel::ErrorCode::InvalidArgument,
             "\"{}\" is sm_{}, but an estimate needs the card's rates and bandwidth, which the table has only for {}",
             name, gpu->architecture, keys);
}

Estimate estimate(const std::string& path, const Options& options, std::span<const TensorView> inputs,
                  std::span<const Card* const> cards) {
  Estimate result{path, input_reports(inputs)};
  std::map<keel::nvidia::Tier, PlannedSteps> plans;
  for (const Card* card : cards) {
    const keel::nvidia::TierFacts& tier = tier_of(*card);
    const auto [plan, is_new] = plans.try_emplace(tier.tier);
    if (is_new) {
      const Options for_tier{
          .precision = options.precision, .gpu_tier = std::string(tier.name), .operators = options.operators};
      plan->second = plan_for(path, for_tier, inputs);
    }
    result.precision = plan->second.precision;
    result.cards.push_back(estimate_on(*card, plan->second));
    if (std::optional<Finding> found = lack_of_memory(*card, plan->second))
      result.findings.push_back(std::move(*found));
  }
  if (std::optional<Finding> found = misleading_figure(result)) result.findings.push_back(std::move(*found));
  return result;
}

std::string estimate_text(const Estimate& estimate) {
  std::string text =
      paragraph(formatted("This is an estimate, from the plan, the makers' figures and kernels timed on an H100; "
                          "nothing was run. It is for one "
                          "run of {} in {} at {}, "
                          "untuned, with inputs and outputs on the GPU.",
                          estimate.model, estimate.precision, to_text(estimate.inputs)));
  text += formatted("\n{:16}{:>9}  {:20}{:>10}  {}\n", "card", "estimate", "range", "speed", "mostly bound by");
  size_t unknown = 0;
  for (const CardEstimate& each : estimate.cards) {
    const std::string range =
        duration_text(each.low_seconds) + (each.high_seconds ? " to " + duration_text(*each.high_seconds) : " or more");
    text += formatted("{:16}{:>9}  {:20}{:>9.2f}x  {} ({})\n", each.card->name, duration_text(each.seconds), range,
                      estimate.cards.front().seconds / each.seconds, each.bound, percent_text(each.bound_share));
    unknown = std::max(unknown, each.unknown_steps);
  }
  if (unknown > 0) {
    text += "\n" + paragraph(formatted("This leaves out {} whose work depends on the data, so the real time is longer.",
                                       counted(unknown, "step")));
  }
  return estimate.findings.empty() ? text : text + "\n" + to_text(estimate.findings);
}

Json estimate_json(const Estimate& estimate) {
  Json cards = Json::array();
  for (const CardEstimate& each : estimate.cards) {
    cards.push_back({{"card", each.card->key()},
                     {"name", each.card->name},
                     {"kernels", each.kernels},
                     {"seconds", each.seconds},
                     {"low_seconds", each.low_seconds},
                     {"high_seconds", each.high_seconds ? Json(*each.high_seconds) : Json()},
                     {"bound", each.bound},
                     {"unknown_steps", each.unknown_steps},
                     {"steps", each.steps}});
  }
  return {{"kind", "estimate"},
          {"format", kReportFormat},
          {"version", version()},
          {"model", estimate.model},
          {"inputs", estimate.inputs},
          {"precision", estimate.precision},
          {"findings", estimate.findings},
          {"cards", std::move(cards)}};
}

}  // namespace keelrt::diagnose
