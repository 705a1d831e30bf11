// A piece of work that is timed repeatedly, and the rule by which one is taken to be faster than another.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "plan/device.h"

namespace keel::tuning {

class Trial {
 public:
  // What is queued, untimed, before each sample. On a GPU it also keeps the device busy while the sample is submitted.
  using LeadIn = std::function<void(Trial& trial)>;

  // `work` queues the same thing `repeats` times. It is recorded if the device can, as a real run is, and run once.
  Trial(Stream& stream, bool records, std::function<void()> work, int repeats, LeadIn lead_in);

  void queue();
  void sample();

  // Of one repeat. There must be a sample.
  [[nodiscard]] double seconds() const { return at_percentile(50); }
  [[nodiscard]] double least_seconds() const { return at_percentile(0); }
  // By more than noise: its slower samples are quicker than the other's quicker ones.
  [[nodiscard]] bool beats(const Trial& other) const;

  // Samples them in turn, so that drifting clocks treat all alike. Earlier samples are dropped.
  static void sample_in_turn(std::span<Trial* const> trials);

 private:
  [[nodiscard]] double at_percentile(double percent) const;

  Stream* stream_;
  std::function<void()> work_;
  std::unique_ptr<Recording> recording_;
  int repeats_;
  LeadIn lead_in_;
  std::vector<double> samples_;
};

}  // namespace keel::tuning
