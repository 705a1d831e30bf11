// Plain runs of an engine, with its inputs and outputs in one kind of memory.
#pragma once

#include <chrono>
#include <vector>

#include "keelrt/keelrt.hpp"

namespace keelrt::diagnose {

enum class Placement : std::uint8_t { Device, Pageable, Pinned };

class Timer {
 public:
  [[nodiscard]] double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

class Runner {
 public:
  // Copies the inputs, and runs once.
  Runner(const Engine& engine, std::span<const TensorView> inputs, Placement placement);

  [[nodiscard]] double first_seconds() const { return first_seconds_; }
  [[nodiscard]] std::span<const TensorView> inputs() const { return inputs_; }
  // Of the inputs and the outputs.
  [[nodiscard]] double bytes() const;

  // Gives the time by the wall clock.
  double run();
  // Adds the times of at least one run.
  void run_for(double seconds, std::vector<double>& times);
  // The median, after the runs that bind and record.
  double steady_seconds(double seconds);

 private:
  const Engine& engine_;
  Location location_;
  bool reuses_outputs_;
  std::vector<Tensor> held_;
  std::vector<TensorView> inputs_;
  std::vector<TensorView> outputs_;
  double first_seconds_ = 0;
};

}  // namespace keelrt::diagnose
