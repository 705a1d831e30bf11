// The Kernel of a loop program.
#include <utility>

#include "backends/cuda/device/stream.h"
#include "backends/cuda/loops/kernel_writer.h"
#include "backends/cuda/ops/makers.h"
#include "base/checked.h"
#include "plan/resizing.h"

namespace keel::cuda {
namespace {

constexpr size_t kMostSlots = 4096 / sizeof(uint64_t);

class ProgramKernel final : public Kernel, public Resizer {
 public:
  ProgramKernel(KernelLoader& loader, const loop::Program& program)
      : schedule_(choose_schedule(program)),
        arguments_(program.inputs.size() + program.outputs.size()),
        output_packs_(count_of(schedule_.output_digits)),
        reduced_packs_(count_of(schedule_.reduced_digits)),
        multiprocessors_(loader.machine().gpu.multiprocessors) {
    function_ = loader.generated(write_kernel(program, schedule_, loader.ptx_architecture(), arguments_));
    if (arguments_.slot_count() > kMostSlots) {
      fail(ErrorCode::Unsupported, "a fused region with {} inputs needs more parameters than a GPU kernel takes",
           program.inputs.size());
    }
    for (const loop::Register total : reductions_of(program)) total_bytes_ += size_of(program.code[total].type);
  }

  [[nodiscard]] std::unique_ptr<Launch> bind(SymbolValues symbols) const override {
    return std::make_unique<Bound>(*this, symbols);
  }

  [[nodiscard]] bool resize(Launch& launch, SymbolValues symbols) const override {
    static_cast<Bound&>(launch).resize(symbols);
    return true;
  }

 private:
  class Bound final : public Launch {
   public:
    Bound(const ProgramKernel& kernel, SymbolValues symbols) : kernel_(kernel), slots_(kernel.arguments_.slot_count()) {
      resize(symbols);
    }

    void resize(SymbolValues symbols) {
      kernel_.arguments_.set_sizes(slots_, symbols);
      packs_ = kernel_.output_packs_.evaluate(symbols);
      const Schedule& schedule = kernel_.schedule_;
      const int64_t reduced_packs = kernel_.reduced_packs_.evaluate(symbols);
      index_sized(checked_mul(packs_, schedule.output_lanes()), "output elements");
      index_sized(checked_mul(reduced_packs, schedule.lanes / schedule.output_lanes()), "reduced elements");
      shape_ = choose_shape(schedule, packs_, reduced_packs, kernel_.multiprocessors_);
      if (parts() == 1) return;
      const Schedule merging{.lanes = schedule.lanes, .teamwork = schedule.teamwork};
      merge_shape_ = choose_shape(merging, packs_, parts(), kernel_.multiprocessors_);
    }

    [[nodiscard]] std::string name() const override {
      std::string_view kind = kernel_.total_bytes_ == 0 ? "map" : "reduce window";
      if (kernel_.schedule_.teamwork == Teamwork::Rows) kind = "reduce rows";
      if (kernel_.schedule_.teamwork == Teamwork::Columns) kind = "reduce columns";
      return formatted("{} x{}{}", kind, kernel_.schedule_.lanes, parts() > 1 ? formatted(" split {}", parts()) : "");
    }

    [[nodiscard]] int64_t workspace_bytes() const override {
      return parts() == 1 ? 0 : parts() * packs_ * kernel_.schedule_.output_lanes() * kernel_.total_bytes_;
    }

    void run(Stream& queue, std::span<void* const> operands, void* workspace) override {
      CudaStream& stream = CudaStream::of(queue);
      for (size_t i = 0; i < operands.size(); ++i) slots_[i] = device_address(operands[i]);
      slot(FixedSlot::Fault) = stream.fault_address();
      slot(FixedSlot::Workspace) = device_address(workspace);
      slot(FixedSlot::PartsToMerge) = 0;
      const void* const parameter = slots_.data();
      const size_t bytes = std::span(slots_).size_bytes();
      const KernelArguments arguments{{&parameter, 1}, {&bytes, 1}};
      stream.launch_indirect(*kernel_.function_, shape_, arguments);
      if (parts() == 1) return;
      slot(FixedSlot::PartsToMerge) = parts();
      stream.launch_indirect(*kernel_.function_, merge_shape_, arguments);
    }

   private:
    [[nodiscard]] int64_t parts() const { return shape_.blocks.y; }
    uint64_t& slot(FixedSlot which) { return slots_[kernel_.arguments_.slot(which)]; }

    const ProgramKernel& kernel_;
    std::vector<uint64_t> slots_;
    int64_t packs_ = 0;
    LaunchShape shape_;
    LaunchShape merge_shape_;
  };

  Schedule schedule_;
  Arguments arguments_;
  Dim output_packs_;
  Dim reduced_packs_;
  int multiprocessors_;
  int64_t total_bytes_ = 0;  // of the running totals of one lane; 0 without a reduction
  FunctionSlot function_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const loop::Program& program) {
  return std::make_unique<ProgramKernel>(loader, program);
}

}  // namespace keel::cuda
