// One segment of a plan with its sizes fixed: the launches, and where each scratch buffer lies. It can move on to other
// sizes at which the same steps run, and then binds only the steps that change.
#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "plan/plan.h"
#include "runtime/arena.h"
#include "runtime/in_place.h"
#include "runtime/replays.h"
#include "runtime/segment_index.h"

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
  static constexpr int kNoStep = std::numeric_limits<int>::max();

  // Here and in the next two, the index holds the values of the new sizes.
  Binding(SegmentIndex& index, SymbolValues symbols);
  // The share of the steps that change, or nothing if other steps run or far more or less memory is needed.
  [[nodiscard]] std::optional<double> share_to_bind();
  // Call it right after share_to_bind(). If it throws, the binding is of no further use.
  void move_to(SymbolValues symbols);

  // The values of the segment's symbols.
  [[nodiscard]] std::span<const int64_t> key() const { return key_; }
  [[nodiscard]] bool is_for(SymbolValues symbols) const;
  // Call it for each run, with its number among those of the segment. It repeats if the sizes have run before.
  void count_run(uint64_t number, bool repeats);
  // Whether this is the run that is to make its first recording.
  [[nodiscard]] bool is_first_repeat() const { return repeats_ == 1; }
  [[nodiscard]] bool has_repeated() const { return repeats_ > 0; }
  [[nodiscard]] bool is_unstable() const { return replays_.is_unstable(); }

  [[nodiscard]] int64_t scratch_bytes() const { return scratch_bytes_; }
  [[nodiscard]] const std::vector<SegmentIndex::SizedBuffer>& kept() const { return index_.kept; }
  [[nodiscard]] int64_t bytes_of(const SegmentIndex::SizedBuffer& buffer) const { return values_[buffer.bytes]; }
  const InPlaceRules& in_place_rules();

  // `addresses` has those of the plan's buffers that are not scratch. With `records`, the launches may be recorded and
  // replayed. The run cannot be cancelled once the segment's step `final_step` has begun.
  void run(Stream& stream, std::span<char* const> addresses, char* scratch, bool records, int final_step);
  // Runs too.
  void profile(Stream& stream, std::span<char* const> addresses, char* scratch, bool records, SymbolValues symbols,
               std::vector<StepTiming>& timings);

  // For running it in parts. The steps are those of the segment that have results at these sizes.
  [[nodiscard]] const Segment& segment() const { return index_.segment; }
  [[nodiscard]] size_t step_count() const { return active_.size(); }
  [[nodiscard]] const Step& step(size_t index) const { return segment().steps[active_[index]]; }
  [[nodiscard]] std::string kernel_name(size_t index) const { return launches_[active_[index]]->name(); }
  // Gives the addresses that the launches will use, which a recording of them depends on.
  std::span<char* const> set_bases(std::span<char* const> addresses, char* scratch);
  void launch(Stream& stream, size_t index) { launch_step(stream, active_[index]); }

 private:
  struct Place {
    int base = 0;
    int64_t offset = 0;
  };

  void bind_steps(std::span<const int> steps, SymbolValues symbols);
  [[nodiscard]] size_t workspace_of(size_t step) const { return index_.blocks.size() + step; }
  void find_places(size_t step);
  void launch_step(Stream& stream, size_t step);

  SegmentIndex& index_;
  std::vector<int64_t> key_;
  std::vector<int64_t> values_;
  std::vector<int> active_;
  std::vector<std::shared_ptr<Launch>> launches_;  // for each step of the segment; null if it is skipped
  std::vector<uint64_t> step_revisions_;
  uint64_t revision_ = 0;
  uint64_t repeats_ = 0;
  uint64_t last_run_ = 0;
  bool is_rare_ = false;            // its last run was its second, and came long after the first
  std::vector<ArenaBlock> blocks_;  // the index's, then each step's workspace; they may be larger than is needed
  std::vector<Place> places_;  // of each step's operands and then its workspace, summed once since small steps feel it
  int64_t scratch_bytes_ = 0;
  Replays replays_;
  std::optional<InPlaceRules> in_place_rules_;
  bool names_steps_;
};

}  // namespace keel::runtime
