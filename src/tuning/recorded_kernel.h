// Makes tunable kernels follow an engine's records and its workspace limit, so that the runtime knows of neither.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "plan/plan.h"
#include "plan/resizing.h"
#include "plan/tunable.h"
#include "tuning/records.h"

namespace keel::tuning {

using Launches = std::vector<std::unique_ptr<Launch>>;

class RecordedKernel final : public Kernel, public Resizer {
 public:
  // Takes the step's kernel, which must be a TunableKernel.
  RecordedKernel(Step& step, std::shared_ptr<const Choices> choices);

  // The tactic on record for these sizes. For others, that of a record at about the same amount of work, if the
  // kernel's estimate ranks it near the top here too. A step with neither goes likewise by the records of its
  // relatives (related_steps.h). Failing all that, the default.
  [[nodiscard]] std::unique_ptr<Launch> bind(SymbolValues symbols) const override;
  // Only in an engine without records, since those may favour another tactic at any size.
  [[nodiscard]] bool resize(Launch& launch, SymbolValues symbols) const override;

  [[nodiscard]] Site site(SymbolValues symbols) const;
  [[nodiscard]] Launches tactics(SymbolValues symbols, size_t most) const { return tunable().bind_all(symbols, most); }
  // Null if there is none of that name within the limit. It is expected at about `rank`.
  [[nodiscard]] std::unique_ptr<Launch> named(SymbolValues symbols, std::string_view tactic, int64_t rank) const;
  // The place of the default in all the tactics: the first within the limit, or else the one that needs least.
  [[nodiscard]] size_t default_among(const Launches& all) const;
  [[nodiscard]] std::unique_ptr<Launch> bind_default(SymbolValues symbols) const;

 private:
  struct Advice {
    const Record* record = nullptr;
    bool is_for_this_size = false;
  };

  [[nodiscard]] const TunableKernel& tunable() const { return static_cast<const TunableKernel&>(*kernel_); }
  [[nodiscard]] bool fits(const Launch& launch) const { return launch.workspace_bytes() <= choices_->workspace_limit; }
  [[nodiscard]] std::unique_ptr<Launch> take(Launches& launches, std::string_view tactic) const;
  [[nodiscard]] const Record* nearest(const Site& site) const;
  [[nodiscard]] const Record* of_same_size(const Site& site) const;
  [[nodiscard]] Advice advice(SymbolValues symbols) const;

  std::unique_ptr<Kernel> kernel_;
  std::shared_ptr<const Choices> choices_;
  std::string text_;
  uint64_t operation_;
  Dim flops_;
  Dim bytes_;
  Dim results_;
  Dim main_results_;  // without a composite's further results, such as row sums
  mutable std::once_flag has_relatives_;
  mutable std::vector<uint64_t> relatives_;  // most steps never need them
};

// Has each tunable kernel and each choice of a body follow them, in the plan and in those nested in it. Returns whether
// there is any.
bool follow(Plan& plan, const std::shared_ptr<const Choices>& choices);

}  // namespace keel::tuning
