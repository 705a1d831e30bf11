// Before each segment of a run, launches its kernels one at a time and compares each result with the reference
// evaluator's for the same operands. It stops at the first finding.
#pragma once

#include <set>
#include <unordered_map>

#include "verify/verify.h"

namespace keel::verify {

// What a run started from.
struct Snapshot {
  Module module;  // as imported
  Tensors inputs;
  std::vector<int64_t> symbols;
};

class KernelChecker final : public runtime::SegmentProbe {
 public:
  explicit KernelChecker(Subject& subject) : subject_(subject) {}

  void visit(const Plan& plan, const Segment& segment, SymbolValues symbols, std::span<char* const> addresses,
             Stream& stream) override;
  // Later runs only update the snapshot.
  void stop_checking() { checks_ = false; }

  [[nodiscard]] const Finding& finding() const { return finding_; }
  [[nodiscard]] int64_t kernels_checked() const { return kernels_checked_; }
  // Of the latest run.
  [[nodiscard]] const Snapshot& snapshot() const { return snapshot_; }
  // The last ONNX node of each kernel and each If or Loop in the outermost plan, as indices into Module::origins.
  [[nodiscard]] const std::set<int>& ends_of_kernels() const { return ends_; }

 private:
  // A plan's graph, and which of its values have buffers.
  struct Source {
    const Graph* graph = nullptr;
    std::unordered_map<ValueId, BufferId> buffers;
    // The convolutions that write into a concatenation, and where.
    std::unordered_map<ValueId, StepOperand> parts;
  };
  class Memory;

  void start(Module module, const Plan& plan, const Memory& memory, SymbolValues symbols);
  void match(const Plan& plan, const Graph& graph);
  void check_step(const Plan& plan, const Step& step, const Launch& launch, const Memory& memory, SymbolValues symbols);
  // `part` is what the step wrote into a concatenation for the root, if that is where it went.
  void check(const Plan& plan, const Step& step, Ref root, const std::optional<Tensor>& part, const Launch& launch,
             const Memory& memory, SymbolValues symbols);

  Subject& subject_;
  bool checks_ = true;
  Finding finding_;
  int64_t kernels_checked_ = 0;
  Snapshot snapshot_;
  std::set<int> ends_;
  Graph legalised_;
  std::unordered_map<const Plan*, Source> sources_;
};

}  // namespace keel::verify
