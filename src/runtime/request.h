// What the runtime asks of its caller in one run.
#pragma once

#include <span>
#include <string>

#include "runtime/probe.h"

namespace keel::runtime {

struct Memory {
  void* data = nullptr;
  bool on_device = false;
  bool is_new = false;  // it was allocated for this output, so it overlaps nothing
};

// Of a run's segments, without the copies of its inputs and outputs.
struct RunTimes {
  double submit_seconds = 0;
  double device_seconds = 0;
};

// One run's inputs and outputs, numbered as in the plan. The inputs' types have been checked.
class Request {
 public:
  virtual ~Request() = default;

  [[nodiscard]] virtual std::span<const int64_t> input_shape(size_t index) const = 0;
  [[nodiscard]] virtual Memory input(size_t index) const = 0;
  [[nodiscard]] virtual bool wants_output(size_t index) const = 0;
  // Called at most once a run for each wanted output, when its shape is known.
  virtual Memory output(size_t index, DType dtype, std::span<const int64_t> shape) = 0;
  // The memory of the caller's inputs. An output may start where one of them does, and may overlap them in no other
  // way.
  [[nodiscard]] virtual size_t callers_input_count() const { return 0; }
  [[nodiscard]] virtual std::span<const char> callers_input(size_t /*index*/) const { return {}; }
  // Whether the plan's inputs are the caller's, each whole. Only then may steps update them in place.
  [[nodiscard]] virtual bool has_callers_inputs() const { return true; }
  // For messages.
  [[nodiscard]] virtual std::string output_name(size_t index) const { return std::to_string(index); }
  // Called when the run ends because an assumption of the plan fails.
  virtual void refute(const Guard& /*assumption*/) {}
  [[nodiscard]] virtual SegmentProbe* probe() { return nullptr; }
  [[nodiscard]] virtual RunTimes* times() { return nullptr; }
};

}  // namespace keel::runtime
