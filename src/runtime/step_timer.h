// Times the steps of whole runs, in such a way that the times add up.
//
// The CPU's steps follow one another, so a clock is read between them. A GPU's overlap inside a recording, which an
// event between them would prevent. There the steps are cut into stretches, and a step's time is what it adds to the
// recording of those before it in its stretch. One run times one such prefix of every stretch, so a round, which times
// each step once, takes as many runs as a stretch has steps.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "runtime/binding.h"
#include "runtime/probe.h"
#include "runtime/step_record.h"

namespace keel::runtime {

class StepTimer final : public SegmentProbe {
 public:
  // `run_seconds` is about what a run takes. `idle` queues an empty kernel, with which each prefix starts so that the
  // cost of starting a recording cancels out.
  StepTimer(const DeviceInfo& device, double run_seconds, FunctionRef<void(Stream&)> idle);

  // `run` runs the model with this probe. The first round only prepares.
  void add_round(FunctionRef<void()> run);
  // In the order in which they first ran. Needs at least two rounds.
  [[nodiscard]] std::vector<StepRecord> records() const;

  void visit(const Plan& plan, const Segment& segment, SymbolValues symbols, std::span<char* const> addresses,
             Stream& stream) override;
  bool run(Binding& binding, std::span<char* const> addresses, char* scratch, SymbolValues symbols,
           Stream& stream) override;
  void note_host_step(const void* subject, const StepTiming& step) override;

 private:
  using Clock = std::chrono::steady_clock;
  // The segment, its sizes, its addresses, and the step after the prefix.
  using PrefixKey = std::tuple<const Segment*, std::vector<int64_t>, std::vector<char*>, size_t>;

  // Totals over the calls of one round.
  struct Reading {
    double through = 0;  // from the start of the stretch to the end of the step
    double before = 0;   // to its start
  };

  struct Timed {
    StepRecord record;
    std::vector<Reading> rounds;
  };

  size_t place_of(const void* subject, FunctionRef<StepRecord()> describe);
  size_t place_of(const Binding& binding, size_t step, SymbolValues symbols);
  Reading& reading(size_t place);
  double time_prefix(PrefixKey key, Stream& stream, FunctionRef<void()> launches);
  void time_stretches(Binding& binding, PrefixKey key, SymbolValues symbols, Stream& stream);
  [[nodiscard]] std::vector<size_t> typical_rounds() const;

  bool records_;
  size_t stretch_ = 1;
  FunctionRef<void(Stream&)> idle_;
  size_t rounds_ = 0;  // that have ended
  size_t pass_ = 0;    // the run within the round

  std::vector<Timed> timed_;
  std::map<const void*, size_t> places_;  // of steps and endings in `timed_`
  std::map<PrefixKey, std::unique_ptr<Recording>> prefixes_;
  double idle_seconds_ = 0;
  const Segment* last_segment_ = nullptr;
  Clock::time_point last_end_;
};

}  // namespace keel::runtime
