// One segment of a plan with its sizes fixed: the launches, and where each scratch buffer lies.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "plan/plan.h"

namespace keel::runtime {

struct StepTiming {
  std::string kernel;
  std::vector<Origin> origins;
  double flops = 0;
  double bytes = 0;
  double seconds = 0;
  bool on_host = false;  // whatever the device
};

class Binding {
 public:
  // Throws if a requirement of the segment fails.
  Binding(const Plan& plan, const Segment& segment, SymbolValues symbols);

  [[nodiscard]] bool is_for(SymbolValues symbols) const;
  // The assumption that fails at these sizes, if one does. There is then nothing to run.
  [[nodiscard]] const Guard* refuted() const { return refuted_; }
  [[nodiscard]] int64_t scratch_bytes() const { return scratch_bytes_; }

  struct KeptBuffer {
    BufferId id = kNoBuffer;
    int64_t bytes = 0;
  };
  [[nodiscard]] const std::vector<KeptBuffer>& kept() const { return kept_; }

  // `addresses` has those of the plan's buffers that are not scratch. With `records`, the launches are recorded when
  // they meet the same addresses a second time, and replayed from then on.
  void run(Stream& stream, std::span<char* const> addresses, char* scratch, bool records);
  // Runs too.
  void profile(Stream& stream, std::span<char* const> addresses, char* scratch, bool records, SymbolValues symbols,
               std::vector<StepTiming>& timings);

  // For running it in parts. The steps are those of the segment that have results at these sizes.
  [[nodiscard]] const Segment& segment() const { return segment_; }
  [[nodiscard]] size_t step_count() const { return steps_.size(); }
  [[nodiscard]] const Step& step(size_t index) const { return *steps_[index].step; }
  [[nodiscard]] std::string kernel_name(size_t index) const { return steps_[index].launch->name(); }
  // Gives the addresses that the launches will use, which a recording of them depends on.
  const std::vector<char*>& set_bases(std::span<char* const> addresses, char* scratch);
  void launch(Stream& stream, size_t index) { launch(stream, steps_[index]); }

 private:
  // An offset from one of `bases_`; base 0 is always null, and base 1 is the scratch memory.
  struct Place {
    int base = 0;
    int64_t offset = 0;
  };

  struct BoundStep {
    const Step* step = nullptr;
    std::unique_ptr<Launch> launch;
    std::vector<Place> operands;
    Place workspace;
  };

  struct Replay {
    std::vector<char*> bases;
    std::unique_ptr<Recording> recording;
    uint64_t last_used = 0;
  };

  void bind_steps(const Plan& plan, SymbolValues symbols);
  void launch(Stream& stream, BoundStep& bound);
  void run_in_ranges(Stream& stream);

  const Segment& segment_;
  std::vector<int64_t> key_;
  const Guard* refuted_ = nullptr;
  int64_t scratch_bytes_ = 0;
  std::vector<KeptBuffer> kept_;
  std::vector<BoundStep> steps_;
  std::vector<BufferId> base_buffers_;  // of the bases from 2 on
  std::vector<char*> bases_;
  std::vector<void*> pointers_;
  // A loop's carried values come from three places, and callers alternate between two or three buffers.
  std::array<Replay, 4> replays_;
  uint64_t runs_ = 0;
  bool names_steps_;
};

}  // namespace keel::runtime
