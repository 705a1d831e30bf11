// Compares an engine with the reference evaluator on one set of inputs, in up to three ways.
//
// Each kernel of the engine's own plan is checked on the operands that it really gets, so that no error is blamed on a
// later node. The outputs are checked against the model as it was imported, which covers the passes. If they depart
// although every kernel is right, the values between the kernels are traced to the first that does.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "reference/evaluate.h"
#include "runtime/probe.h"

namespace keel::verify {

using reference::Tensors;

// An engine and its inputs.
class Subject {
 public:
  virtual ~Subject() = default;

  // An ordinary run. Gives all the outputs.
  virtual Tensors run(runtime::SegmentProbe& probe) = 0;
  // During a run: the module of the running plan, unless it has been taken already. A plan whose assumptions fail
  // midway is followed by another.
  virtual std::optional<Module> take_started_module() = 0;
  // As the engine does these.
  [[nodiscard]] virtual Graph legalised(Module module) const = 0;
  [[nodiscard]] virtual ModelPlan compiled(Module module) const = 0;

  [[nodiscard]] virtual std::shared_ptr<Device> device() const = 0;
  [[nodiscard]] virtual Precision precision() const = 0;
  [[nodiscard]] virtual std::string output_name(size_t index) const = 0;
};

// The values are those of the C API's KeelrtVerdict.
enum class Verdict : std::uint8_t { Agrees, Departs, Overflows };

struct Finding {
  Verdict verdict = Verdict::Agrees;
  std::string nodes;
  std::string kernel;  // empty unless one kernel is to blame
  std::string text;    // whole sentences
};

struct OutputCheck {
  std::string name;
  double error = 0;
  double limit = 0;
};

struct Report {
  Finding finding;
  int64_t kernels_checked = 0;
  std::vector<OutputCheck> outputs;  // none if the finding made the run fail
};

// `tolerance` is for the outputs, or 0 for that of the precision.
Report verify(Subject& subject, double tolerance);

}  // namespace keel::verify
