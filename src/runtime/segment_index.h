// One segment in the form in which it is bound and launched: its distinct sizes and addresses, and the steps that use
// each. All the bindings of the segment in one context share it.
#pragma once

#include <span>
#include <vector>

#include "plan/plan.h"
#include "runtime/dim_table.h"
#include "runtime/launch_cache.h"

namespace keel::runtime {

// Some of a segment's steps. It allocates nothing once it is made.
class StepSet {
 public:
  explicit StepSet(size_t steps) : contains_(steps) { members_.reserve(steps); }

  void insert(int step) {
    if (contains_[step] == 0) members_.push_back(step);
    contains_[step] = 1;
  }
  void clear() {
    for (const int step : members_) contains_[step] = 0;
    members_.clear();
  }
  [[nodiscard]] std::span<const int> members() const { return members_; }
  [[nodiscard]] size_t size() const { return members_.size(); }

 private:
  std::vector<char> contains_;
  std::vector<int> members_;
};

class SegmentIndex {
 public:
  static constexpr int kScratchBase = 1;

  // An operand lies at its base, plus the offset of its block in the arena, plus the value of its Dim. Base 0 is null,
  // and block 0 is empty.
  struct Operand {
    int base = 0;
    int block = 0;
    int offset = 0;
  };

  struct IndexedStep {
    int results = 0;  // a Dim
    int cache = 0;
    int first_place = 0;  // each step has a place for each operand, and one for its workspace
    std::vector<Operand> operands;
  };

  struct SizedBuffer {
    BufferId id = kNoBuffer;
    int bytes = 0;  // a Dim
  };

  // `is_skipped` has an entry for each step, or none.
  SegmentIndex(const Plan& its_plan, const Segment& its_segment, const std::vector<bool>& is_skipped);

  // Sets `values`, or gives the assumption that fails at these sizes. Throws if a requirement fails.
  [[nodiscard]] const Guard* evaluate(SymbolValues symbols);
  // `addresses` has those of the plan's buffers that are not scratch.
  void set_bases(std::span<char* const> addresses, char* scratch);
  // Those that may change from run to run.
  [[nodiscard]] std::span<char* const> variable_bases() const { return std::span(bases).first(steps_of_base.size()); }

  const Plan& plan;
  const Segment& segment;
  std::vector<IndexedStep> steps;
  int place_count = 0;
  std::vector<LaunchCache> caches;
  std::vector<SizedBuffer> blocks;  // the Scratch buffers, from block 1 on
  std::vector<SizedBuffer> kept;
  std::vector<std::vector<int>> steps_of_dim;
  std::vector<std::vector<int>> steps_of_base;

  // These belong to the run in progress.
  std::vector<int64_t> values;  // of the Dims
  std::vector<char*> bases;
  std::vector<void*> pointers;
  StepSet changed;

 private:
  void index_operands();
  void index_kernels();

  DimTable dims_;
  std::vector<int> guards_;
  int first_kernel_dim_ = 0;  // from here on, only kernels use them
  std::vector<BufferId> base_buffers_;
};

}  // namespace keel::runtime
