#include "tuning/recorded_kernel.h"

#include <algorithm>

#include "base/hash.h"
#include "plan/composite.h"
#include "tuning/body_choice.h"
#include "tuning/related_steps.h"

namespace keel::tuning {
namespace {

// A tactic's time jumps where its tiles need another wave. The cost model knows where that is, and a record from
// another size does not, so such a record is used only if the model agrees with it.
constexpr double kNearWorkRatio = 1.5;
constexpr size_t kNearRanks = 6;
// At one size, a relative's work differs by the bytes of a bias, a residual or a mask.
constexpr double kSameSizeWorkRatio = 1.25;

double work_ratio(const Site& a, const Site& b) {
  const auto [less, more] = std::minmax(a.work, b.work);
  return static_cast<double>(more) / static_cast<double>(std::max<int64_t>(less, 1));
}

Dim main_results_of(const Step& step) {
  const auto* composite = std::get_if<operation::Composite>(&step.operation);
  if (composite == nullptr || composite->results.size() == 1) return step.results;
  // A matmul's result follows the sums of its rows; attention's precedes its cache.
  const std::optional<Operation> nearest = composite->kind->nearest(*composite);
  const bool is_last = nearest && std::holds_alternative<operation::MatMul>(*nearest);
  return product((is_last ? composite->results.back() : composite->results.front()).shape);
}

}  // namespace

RecordedKernel::RecordedKernel(Step& step, std::shared_ptr<const Choices> choices)
    : kernel_(std::move(step.kernel)),
      choices_(std::move(choices)),
      text_(to_string(step.operation)),
      operation_(hash_of(text_)),
      flops_(step.flops),
      bytes_(step.bytes),
      results_(step.results),
      main_results_(main_results_of(step)) {}

Site RecordedKernel::site(SymbolValues symbols) const {
  return {operation_, flops_.evaluate(symbols) + bytes_.evaluate(symbols), results_.evaluate(symbols)};
}

std::unique_ptr<Launch> RecordedKernel::bind(SymbolValues symbols) const {
  const auto [record, is_for_this_size] = advice(symbols);
  if (record == nullptr || !record->improves) return bind_default(symbols);
  if (is_for_this_size) {
    if (auto launch = named(symbols, record->tactic, record->rank)) return launch;
  } else {
    Launches best = tactics(symbols, kNearRanks);
    if (auto launch = take(best, record->tactic)) return launch;
    if (fits(*best.front())) return std::move(best.front());
  }
  return bind_default(symbols);
}

bool RecordedKernel::resize(Launch& launch, SymbolValues symbols) const {
  const auto* resizer = dynamic_cast<const Resizer*>(kernel_.get());
  return resizer != nullptr && choices_->records.empty() && resizer->resize(launch, symbols);
}

RecordedKernel::Advice RecordedKernel::advice(SymbolValues symbols) const {
  const Records& records = choices_->records;
  if (records.empty()) return {};
  const Site here = site(symbols);
  if (const auto found = records.find(here); found != records.end()) return {&found->second, true};
  if (const Record* record = nearest(here)) return {record};
  std::call_once(has_relatives_, [this] { relatives_ = hashes_of_relatives(text_); });
  const int64_t results = main_results_.evaluate(symbols);
  Advice nearby;
  for (const uint64_t relative : relatives_) {
    const Site there{relative, here.work, results};
    if (const Record* record = of_same_size(there)) return {record, true};
    if (nearby.record == nullptr) nearby.record = nearest(there);
  }
  return nearby;
}

const Record* RecordedKernel::of_same_size(const Site& site) const {
  const Records& records = choices_->records;
  for (auto each = records.lower_bound({site.operation}); each != records.end(); ++each) {
    const auto& [other, record] = *each;
    if (other.operation != site.operation) break;
    if (other.results == site.results && work_ratio(site, other) <= kSameSizeWorkRatio) return &record;
  }
  return nullptr;
}

const Record* RecordedKernel::nearest(const Site& site) const {
  const Records& records = choices_->records;
  const Record* best = nullptr;
  double least_ratio = kNearWorkRatio;
  const auto consider = [&](const Site& other, const Record& record) {
    const double ratio = work_ratio(site, other);
    if (other.operation != site.operation || ratio > least_ratio) return;
    least_ratio = ratio;
    best = &record;
  };
  const auto after = records.lower_bound(site);
  if (after != records.begin()) consider(std::prev(after)->first, std::prev(after)->second);
  if (after != records.end()) consider(after->first, after->second);
  return best;
}

std::unique_ptr<Launch> RecordedKernel::take(Launches& launches, std::string_view tactic) const {
  const auto found = std::ranges::find_if(launches, [&](const auto& launch) { return launch->name() == tactic; });
  return found != launches.end() && fits(**found) ? std::move(*found) : nullptr;
}

std::unique_ptr<Launch> RecordedKernel::named(SymbolValues symbols, std::string_view tactic, int64_t rank) const {
  const size_t expected = static_cast<size_t>(std::max<int64_t>(rank, 0)) + 1;
  Launches launches = tactics(symbols, expected);
  if (launches.back()->name() == tactic && fits(*launches.back())) return std::move(launches.back());
  if (launches.size() == expected) launches = tactics(symbols, kAllTactics);
  return take(launches, tactic);
}

size_t RecordedKernel::default_among(const Launches& all) const {
  const auto need = [&](const auto& launch) { return fits(*launch) ? 0 : launch->workspace_bytes(); };
  return std::ranges::min_element(all, {}, need) - all.begin();
}

std::unique_ptr<Launch> RecordedKernel::bind_default(SymbolValues symbols) const {
  if (std::unique_ptr<Launch> first = kernel_->bind(symbols); fits(*first)) return first;
  Launches all = tactics(symbols, kAllTactics);
  return std::move(all[default_among(all)]);
}

bool follow(Plan& plan, const std::shared_ptr<const Choices>& choices) {
  bool any = false;
  for (Segment& segment : plan.segments) {
    for (Step& step : segment.steps) {
      if (dynamic_cast<const TunableKernel*>(step.kernel.get()) == nullptr) continue;
      step.kernel = std::make_unique<RecordedKernel>(step, choices);
      any = true;
    }
    for (BodyChoice& choice : segment.body_choices) follow(choice, segment, choices);
    any |= !segment.body_choices.empty();
    if (const auto* branch = std::get_if<Branch>(&segment.ending)) {
      any |= follow(*branch->then_plan, choices);
      any |= follow(*branch->else_plan, choices);
    }
    if (const auto* repeat = std::get_if<Repeat>(&segment.ending)) any |= follow(*repeat->body, choices);
  }
  return any;
}

}  // namespace keel::tuning
