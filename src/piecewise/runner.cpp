#include "piecewise/runner.h"

#include "onnx/format/model_size.h"
#include "onnx/import/old_opsets.h"
#include "piecewise/interpreter.h"

namespace keel::piecewise {

Runner::Runner(Host host) : host_(std::move(host)) {}

Runner::~Runner() = default;

std::shared_ptr<Body> Runner::main_body() {
  const std::scoped_lock lock(mutex_);
  if (!body_) {
    model_nodes_ = onnx::count_nodes(host_.model);
    body_ = std::make_shared<Body>(host_.model.graph, onnx::opset_in_force(host_.model), std::nullopt, true);
  }
  return body_;
}

std::unique_ptr<Workspace> Runner::borrow() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return std::make_unique<Workspace>(host_);
  std::unique_ptr<Workspace> workspace = std::move(idle_.back());
  idle_.pop_back();
  return workspace;
}

bool Runner::run(runtime::Request& request, std::vector<runtime::StepTiming>* timings,
                 const PieceInspector* inspector) {
  // The names of values point into the model's mapped files, so those must not have changed.
  onnx::check_files_unchanged(host_.model);
  if (timings != nullptr) timings->clear();
  const std::shared_ptr<Body> body = main_body();
  std::unique_ptr<Workspace> workspace = borrow();
  Interpreter interpreter({host_, model_nodes_, run_numbers_, kept_memory_, request, timings, inspector}, *workspace);
  interpreter.run_model(*body);
  workspace->trim();
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(workspace));
  return interpreter.has_compiled();
}

void Runner::forget_bindings() {
  const std::scoped_lock lock(mutex_);
  if (body_) body_->for_each_engine([](runtime::Engine& engine) { engine.forget_bindings(); });
}

void Runner::release_memory() {
  const std::scoped_lock lock(mutex_);
  idle_.clear();
  if (body_) body_->for_each_engine([](runtime::Engine& engine) { engine.release_memory(); });
}

void Runner::forget_pieces() {
  const std::scoped_lock lock(mutex_);
  body_ = nullptr;
}

}  // namespace keel::piecewise
