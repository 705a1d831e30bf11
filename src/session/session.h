// A loaded model: what the C API calls an engine. One plan, compiled at load, serves nearly every model at every size.
// A request that it cannot serve gets a plan of its own, which is kept for the next like it, or else
// runs in pieces.
#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "compiler/passes/precisions.h"
#include "compiler/planning/uploaded_weights.h"
#include "session/defaults.h"
#include "session/io/call.h"
#include "session/io/copier.h"
#include "session/io/input_specs.h"
#include "session/io/value_signature.h"
#include "session/metadata.h"
#include "session/options.h"
#include "session/row_proofs.h"
#include "session/variants.h"
#include "source/source.h"

namespace keel::verify {
struct Report;
}

namespace keel::session {

class OperatorNeeds;
struct StepWork;

class Session {
 public:
  Session(std::unique_ptr<const Source> source, Options options);

  [[nodiscard]] const KeelrtEngineInfo& info() const { return info_; }
  [[nodiscard]] const Declarations& inputs() const { return input_values_.declarations(); }
  [[nodiscard]] const Declarations& outputs() const { return output_values_.declarations(); }
  [[nodiscard]] const Declarations& inferred_outputs() const { return inferred_ ? *inferred_ : outputs(); }
  [[nodiscard]] const ValueList& input_values() const { return input_values_; }
  [[nodiscard]] const ValueList& output_values() const { return output_values_; }
  [[nodiscard]] const Declarations& overridable() const { return defaults_.declared(); }
  [[nodiscard]] const KeelrtMetadata& metadata() const { return metadata_.raw(); }
  [[nodiscard]] Device& device() const { return *device_; }
  [[nodiscard]] const Backend& backend() const { return *chosen_.backend; }
  [[nodiscard]] Precision precision() const { return chosen_.precision; }
  [[nodiscard]] const Source& source() const { return *source_; }
  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] RowProofs& row_proofs() { return row_proofs_; }
  [[nodiscard]] bool has_general_plan() const { return general_ != nullptr; }
  [[nodiscard]] const Plan* general_plan() const { return general_ ? &general_->plan() : nullptr; }
  [[nodiscard]] bool may_have_tactics() const { return has_tactics_ || !general_; }

  // With this session's precisions, and kernels that follow its tuning records.
  [[nodiscard]] ModelPlan compile(Module module) const;
  // So that kernels are chosen anew. No run may be in progress.
  void forget_bindings();
  // Gives back the working memory that no run is using.
  void release_memory();

  void run(std::span<const KeelrtTensor> inputs, std::span<KeelrtTensor> outputs,
           std::vector<runtime::StepTiming>* timings, const Watchers& watchers = {});
  // Times each step of a run alone.
  std::vector<runtime::StepTiming> profile(std::span<const KeelrtTensor> inputs);
  // See OperatorNeeds::judge. The steps of a run that the general plan does not serve are left as they are.
  void judge_by_needs(std::span<const KeelrtTensor> inputs, std::span<StepWork> steps);
  // These three are the functions of keelrt/queue.h.
  void enqueue(std::span<const KeelrtTensor> inputs, std::span<KeelrtTensor> outputs, void* stream);
  void wait(void* stream);
  void release_captures();
  keel::verify::Report verify(std::span<const KeelrtTensor> inputs, double tolerance);
  void copy(KeelrtTensor& to, const KeelrtTensor& from) { copier_.copy(*device_, to, from); }

 private:
  class Verified;
  class VerifiedWhole;
  class VerifiedPiece;
  friend class Variants;

  [[nodiscard]] Module imported(const InputSpecs& specs) const;
  [[nodiscard]] std::unique_ptr<runtime::Engine> compile(const InputSpecs& specs) const;
  void run_once(std::span<const KeelrtTensor> inputs, std::span<KeelrtTensor> outputs,
                std::vector<runtime::StepTiming>* timings, const Watchers& watchers);
  [[nodiscard]] ModelPlan compile(Module module, const passes::Precisions& precisions) const;
  [[nodiscard]] passes::Precisions precisions_for(const std::vector<Origin>& origins) const;
  // Fails if a node's precision names none of these.
  [[nodiscard]] passes::Precisions checked_precisions(const std::vector<Origin>& origins) const;
  [[nodiscard]] PieceHost host_of_pieces();
  [[nodiscard]] std::string why_not_general(const Call& call) const;
  void notify_compiled(const Call& call) const;
  void run_in_pieces(Call& call, std::vector<runtime::StepTiming>* timings);
  keel::verify::Report verify_pieces(std::span<const KeelrtTensor> inputs, double tolerance);
  // Null if nothing but the inputs' sizes can keep the general plan from queueing this run.
  [[nodiscard]] const char* why_run_waits(std::span<const KeelrtTensor> inputs,
                                          std::span<const KeelrtTensor> outputs) const;
  // False if the general plan is not for these sizes, or lacks memory that a wait might free.
  bool try_enqueue(std::span<const KeelrtTensor> inputs, std::span<KeelrtTensor> outputs, const CallersStream& stream);
  // For inputs or outputs that are not all tensors of numbers.
  void run_converting(std::span<const KeelrtTensor> inputs, std::span<KeelrtTensor> outputs,
                      std::vector<runtime::StepTiming>* timings, const Watchers& watchers);
  void run_parts(std::span<const KeelrtTensor> inputs, std::span<KeelrtTensor> outputs,
                 std::vector<runtime::StepTiming>* timings, const Watchers& watchers);

  std::unique_ptr<const Source> source_;
  const Signature& signature_ = source_->signature();
  Options options_;
  Declarations inputs_;  // the tensors that the plans take and give
  Declarations outputs_;
  ValueList input_values_{signature_.inputs, "input"};
  ValueList output_values_{signature_.outputs, "output"};
  std::optional<Declarations> inferred_;
  Defaults defaults_{*source_, options_};
  RawMetadata metadata_{source_->metadata()};
  RowProofs row_proofs_{*source_, input_values_, output_values_};
  ChosenBackend chosen_;
  std::shared_ptr<Device> device_;
  KeelrtEngineInfo info_{};
  std::unique_ptr<runtime::Engine> general_;
  mutable std::atomic<bool> has_tactics_ = false;
  std::atomic<std::shared_ptr<const OperatorNeeds>> needs_;  // made for the first profile
  std::string why_not_general_;
  bool needs_pieces_ = false;  // whatever its inputs are
  Variants variants_{*this};
  Copier copier_;
  std::optional<OutputMemory> output_memory_;
  mutable compiler::UploadedWeights weights_;
  std::unique_ptr<PieceRunner> pieces_;  // null if the source has none
};

}  // namespace keel::session
