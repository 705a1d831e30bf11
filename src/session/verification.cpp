// A session as the subject of a verification.
#include <cmath>
#include <utility>

#include "compiler/compile.h"
#include "frontend/strings.h"
#include "session/io/input_parts.h"
#include "session/session.h"
#include "verify/verify.h"

namespace keel::session {

namespace {

// Thrown out of a run that no one plan serves.
struct RunsInPieces : std::exception {};

}  // namespace

// What is the same for a whole model and for a piece of one.
class Session::Verified : public keel::verify::Subject {
 public:
  explicit Verified(Session& session) : session_(session) {}

  [[nodiscard]] Graph legalised(Module module) const override {
    const passes::Precisions precisions = session_.precisions_for(module.origins);
    return compiler::legalised(std::move(module.graph), precisions, *session_.chosen_.backend);
  }

  [[nodiscard]] ModelPlan compiled(Module module) const override {
    const passes::Precisions precisions = session_.precisions_for(module.origins);
    return session_.compile(std::move(module), precisions);
  }

  [[nodiscard]] std::shared_ptr<Device> device() const override { return session_.device_; }

  // The coarsest that any node has.
  [[nodiscard]] Precision precision() const override {
    Precision coarsest = session_.precision();
    if (session_.device_->info().is_host) return coarsest;
    for (const NodePrecision& each : session_.options_.node_precisions) coarsest = std::max(coarsest, each.precision);
    return coarsest;
  }

 protected:
  [[nodiscard]] Session& session() const { return session_; }

 private:
  Session& session_;
};

class Session::VerifiedWhole final : public Verified {
 public:
  VerifiedWhole(Session& session, std::span<const KeelrtTensor> inputs) : Verified(session), inputs_(inputs) {}

  keel::verify::Tensors run(runtime::SegmentProbe& probe) override {
    std::vector<KeelrtTensor> outputs(session().outputs_.size());
    started_ = declared_specs(session().signature_);
    session().run_parts(inputs_, outputs, nullptr,
                        {.probe = &probe, .variant_specs = &started_, .before_pieces = [] { throw RunsInPieces(); }});
    keel::verify::Tensors tensors;
    for (const KeelrtTensor& output : outputs) {
      const std::span<const int64_t> shape = shape_of(output);
      const SharedBytes bytes{{static_cast<const char*>(output.data), output.bytes},
                              std::shared_ptr<const KeelrtOwner>(output.owner)};
      tensors.emplace_back(dtype_of(output), std::vector(shape.begin(), shape.end()), bytes);
    }
    return tensors;
  }

  std::optional<Module> take_started_module() override {
    const std::optional<InputSpecs> specs = std::exchange(started_, std::nullopt);
    return specs ? std::optional(session().imported(*specs)) : std::nullopt;
  }

  [[nodiscard]] std::string output_name(size_t index) const override { return session().outputs_.all()[index].name; }

 private:
  std::span<const KeelrtTensor> inputs_;
  std::optional<InputSpecs> started_;
};

class Session::VerifiedPiece final : public Verified {
 public:
  VerifiedPiece(Session& session, const RanPiece& piece) : Verified(session), piece_(piece) {}

  keel::verify::Tensors run(runtime::SegmentProbe& probe) override {
    has_started_ = true;
    return piece_.run_again(probe);
  }

  std::optional<Module> take_started_module() override {
    return std::exchange(has_started_, false) ? std::optional(piece_.module) : std::nullopt;
  }

  [[nodiscard]] std::string output_name(size_t index) const override { return piece_.output_names[index]; }

 private:
  const RanPiece& piece_;
  bool has_started_ = false;
};

// Each piece is checked whenever it runs. The report is that of the first one that departs, or else of the last, which
// gives the model's outputs.
keel::verify::Report Session::verify_pieces(std::span<const KeelrtTensor> inputs, double tolerance) {
  keel::verify::Report report;
  const auto agrees = [&] { return report.finding.verdict == keel::verify::Verdict::Agrees; };
  const PieceInspector check = [&](const RanPiece& piece) {
    if (!agrees()) return;
    VerifiedPiece subject(*this, piece);
    const int64_t kernels_before = report.kernels_checked;
    report = keel::verify::verify(subject, tolerance);
    report.kernels_checked += kernels_before;
  };
  try {
    run_parts(inputs, {}, nullptr, {.on_piece = &check});
  } catch (const Error& error) {
    // A wrong value may have become a wrong index or size.
    if (agrees() || error.code() != ErrorCode::InvalidArgument) throw;
  }
  return report;
}

keel::verify::Report Session::verify(std::span<const KeelrtTensor> inputs, double tolerance) {
  if (const std::shared_ptr<Session> other = defaults_.session_for(inputs)) return other->verify(inputs, tolerance);
  source_->check_unchanged();
  // One table serves the runs and the reference, so that equal strings get equal numbers.
  const RunStrings strings(*signature_.strings);
  std::optional<InputParts> parts;
  if (!input_values_.is_plain()) inputs = parts.emplace(input_values_, inputs).all();
  try {
    VerifiedWhole subject(*this, inputs);
    return keel::verify::verify(subject, tolerance);
  } catch (const RunsInPieces&) {
    return verify_pieces(inputs, tolerance);
  }
}

}  // namespace keel::session
