#include "session/session.h"

#include <tuple>
#include <utility>

#include "base/notice.h"
#include "compiler/compile.h"
#include "frontend/call_journal.h"
#include "frontend/strings.h"
#include "ir/example_sizes.h"
#include "session/io/inferred_outputs.h"
#include "tuning/recorded_kernel.h"

namespace keel::session {

Session::Session(std::unique_ptr<const Source> source, Options options)
    : source_(std::move(source)),
      options_(std::move(options)),
      inputs_(signature_.inputs, "input"),
      outputs_(signature_.outputs, "output") {
  const std::optional<InputSpecs> specs = declared_specs(signature_);
  chosen_ = choose_backend(options_);
  device_ = chosen_.backend->device();
  output_memory_.emplace(device_, options_.gpu.ordinal);
  const DeviceInfo& device = device_->info();
  info_ = {device.id.c_str(),
           device.name.c_str(),
           chosen_.reason.c_str(),
           device.kernels.c_str(),
           to_string(chosen_.precision).data(),
           inputs().size(),
           outputs().size()};
  why_not_general_ = specs ? "their sizes broadcast, are empty, or depart from what the model declares"
                           : "the model does not declare their ranks";
  try {
    if (specs) general_ = compile(*specs);
  } catch (const NeedsInputValues& need) {
    why_not_general_ = need.what();
    needs_pieces_ = dynamic_cast<const DecidedByData*>(&need) != nullptr;
    // Such a model needs a whole plan for each size, whereas its pieces serve every size.
    if (dynamic_cast<const SizeTooComplex*>(&need) != nullptr) variants_.keep_at_most(1);
  }
  if (!general_ && !options_.node_precisions.empty()) std::ignore = checked_precisions(source_->origins());
  pieces_ = source_->piece_runner(host_of_pieces());
  if (general_ && output_values_.is_plain())
    inferred_.emplace(session::inferred_outputs(signature_, general_->plan()), "output");
}

passes::Precisions Session::precisions_for(const std::vector<Origin>& origins) const {
  return {chosen_.precision, options_.node_precisions, origins};
}

passes::Precisions Session::checked_precisions(const std::vector<Origin>& origins) const {
  passes::Precisions precisions = precisions_for(origins);
  if (!precisions.unmatched().empty()) {
    fail(ErrorCode::InvalidArgument, "a precision is given for \"{}\", but no node has such a name",
         joined(precisions.unmatched(), "\", \""));
  }
  return precisions;
}

ModelPlan Session::compile(Module module) const {
  const passes::Precisions precisions = checked_precisions(module.origins);
  return compile(std::move(module), precisions);
}

ModelPlan Session::compile(Module module, const passes::Precisions& precisions) const {
  ModelPlan model = compiler::compile(std::move(module), precisions, *chosen_.backend, weights_);
  // The system maps the neighbours of each page that is read, so some come back after their weights were evicted.
  source_->evict_weights();
  if (tuning::follow(model.plan, options_.choices)) has_tactics_ = true;
  return model;
}

std::unique_ptr<runtime::Engine> Session::compile(const InputSpecs& specs) const {
  try {
    return std::make_unique<runtime::Engine>(compile(imported(specs)), device_);
  } catch (const DimTooLarge& error) {
    throw SizeTooComplex(error);
  }
}

PieceHost Session::host_of_pieces() {
  const auto compile_piece = [this](const Module& module) {
    return std::make_unique<runtime::Engine>(compile(module, precisions_for(module.origins)), device_);
  };
  const auto copy = [this](const runtime::Memory& to, const runtime::Memory& from, int64_t bytes) {
    copier_.copy(*device_, to, from, bytes);
  };
  return {*device_, compile_piece, copy};
}

std::string Session::why_not_general(const Call& call) const {
  return call.is_refuted_by_data() ? "their values give a tensor another rank" : why_not_general_;
}

void Session::notify_compiled(const Call& call) const {
  options_.notify(notice_text(formatted("this run compiled a plan for its inputs ({}), because {}",
                                        call.input_shapes_text(), why_not_general(call)),
                              "warm up with inputs like these"));
}

Module Session::imported(const InputSpecs& specs) const {
  const ExampleSizes example(specs.example);
  return source_->import(specs);
}

void Session::forget_bindings() {
  if (general_) general_->forget_bindings();
  variants_.forget_bindings();
  if (pieces_) pieces_->forget_bindings();
}

void Session::release_memory() {
  if (general_) general_->release_memory();
  variants_.release_memory();
  if (pieces_) pieces_->release_memory();
  defaults_.release_memory();
  output_memory_->release();
}

void Session::run(std::span<const KeelrtTensor> inputs, std::span<KeelrtTensor> outputs,
                  std::vector<runtime::StepTiming>* timings, const Watchers& watchers) {
  try {
    return run_once(inputs, outputs, timings, watchers);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::OutOfMemory || device_->info().is_host || watchers.probe != nullptr) throw;
  }
  // What earlier runs left behind must not fail a run that would fit alone.
  if (general_) general_->finish_queued_runs();
  variants_.forget_plans();
  if (pieces_) pieces_->forget_pieces();
  defaults_.forget_sessions();
  release_memory();
  if (timings != nullptr) timings->clear();
  run_once(inputs, outputs, timings, watchers);
}

void Session::run_once(std::span<const KeelrtTensor> inputs, std::span<KeelrtTensor> outputs,
                       std::vector<runtime::StepTiming>* timings, const Watchers& watchers) {
  if (const std::shared_ptr<Session> other = defaults_.session_for(inputs))
    return other->run_once(inputs, outputs, timings, watchers);
  const RunStrings strings(*signature_.strings);
  if (input_values_.is_plain() && output_values_.is_plain()) return run_parts(inputs, outputs, timings, watchers);
  run_converting(inputs, outputs, timings, watchers);
}

void Session::run_in_pieces(Call& call, std::vector<runtime::StepTiming>* timings) {
  if (!pieces_) {
    fail(ErrorCode::Unsupported,
         "no one plan serves these inputs ({}), because {}, and this model cannot run in pieces",
         call.input_shapes_text(), why_not_general(call));
  }
  const Watchers& watchers = call.watchers();
  if (watchers.before_pieces != nullptr) watchers.before_pieces();
  if (watchers.variant_specs != nullptr) watchers.variant_specs->emplace();
  CallJournal::rewind();
  if (pieces_->run(call, timings, watchers.on_piece)) notify_compiled(call);
}

void Session::run_parts(std::span<const KeelrtTensor> inputs, std::span<KeelrtTensor> outputs,
                        std::vector<runtime::StepTiming>* timings, const Watchers& watchers) {
  Call call(inputs_, inputs, outputs_, outputs, *output_memory_);
  call.watch(watchers);
  // A run that is timed or probed calls back anew, so that each step has its real cost.
  std::optional<CallJournal> journal;
  if (signature_.calls_back) {
    journal.emplace(timings == nullptr && watchers.probe == nullptr,
                    [this](int64_t bytes) { return output_memory_->allocate(bytes, false); });
  }
  try {
    const bool has_run = (general_ && general_->run(call, timings)) ||
                         (!needs_pieces_ && !call.is_refuted_by_data() && variants_.run(call, timings));
    if (!has_run) run_in_pieces(call, timings);
  } catch (const Error& error) {
    call.blame_inputs(error);
    throw;
  }
  call.commit();
}

}  // namespace keel::session
