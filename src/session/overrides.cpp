#include "session/overrides.h"

#include <algorithm>
#include <cstring>

#include "base/notice.h"
#include "base/text.h"
#include "session/arguments.h"
#include "session/session.h"
#include "shape/shape.h"

namespace keel::session {
namespace {

// Each holds its own copy of the weights.
constexpr size_t kMostSessions = 4;

bool applies_to(const KeelrtDimOverride& wanted, const onnx::DeclaredDim& dim) {
  if (wanted.name != nullptr) return dim.name == wanted.name;
  return lower_case(dim.denotation) == lower_case(wanted.denotation);
}

void fix_size(onnx::GraphProto& graph, const KeelrtDimOverride& wanted) {
  const char* label = wanted.name != nullptr ? wanted.name : wanted.denotation;
  if (label == nullptr || *label == '\0')
    fail(ErrorCode::InvalidArgument, "an override of an axis has neither a name nor a denotation");
  if (wanted.size < 0 || wanted.size > kDimLimit)
    fail(ErrorCode::InvalidArgument, "the axis \"{}\" cannot be given the size {}", label, wanted.size);
  for (auto* declarations : {&graph.inputs, &graph.outputs}) {
    for (onnx::Declaration& declared : *declarations) {
      if (!declared.shape) continue;
      for (onnx::DeclaredDim& dim : *declared.shape) {
        if (!applies_to(wanted, dim)) continue;
        if (dim.size >= 0 && dim.size != wanted.size) {
          fail(ErrorCode::InvalidArgument, "the axis \"{}\" of \"{}\" has the size {}, so it cannot be given {}", label,
               declared.name, dim.size, wanted.size);
        }
        dim.size = wanted.size;
      }
    }
  }
}

void replace_initializer(onnx::GraphProto& graph, const KeelrtTensor& tensor) {
  const std::string_view name = &given(tensor.name, "initializers[].name");
  const auto found = std::ranges::find(graph.initializers, name, &onnx::NamedTensor::name);
  if (found == graph.initializers.end()) return;
  Tensor& stored = found->tensor;
  if (found->is_text)
    fail(ErrorCode::Unsupported, "the initializer \"{}\" holds strings, and cannot be replaced", name);
  if (is_on_device(tensor)) fail(ErrorCode::InvalidArgument, "the initializer \"{}\" must be given on the host", name);
  if (dtype_of(tensor) != stored.dtype() || !std::ranges::equal(shape_of(tensor), stored.shape())) {
    fail(ErrorCode::InvalidArgument,
         "the initializer \"{}\" was given as {} of shape {}; the model's is {} of shape {}", name, dtype_of(tensor),
         shape_text(shape_of(tensor)), stored.dtype(), shape_text(stored.shape()));
  }
  const int64_t bytes = bytes_needed(tensor);
  check_buffer(tensor, bytes, "initializer", tensor.name);
  stored = Tensor(stored.dtype(), stored.shape());
  std::copy_n(static_cast<const char*>(tensor.data), bytes, stored.data());
}

}  // namespace

onnx::Model overridden(onnx::Model model, const KeelrtOverrides* overrides) {
  if (overrides == nullptr) return model;
  for (const KeelrtDimOverride& dim : given(overrides->dims, overrides->dim_count, "dims")) fix_size(model.graph, dim);
  for (const KeelrtTensor& tensor : given(overrides->initializers, overrides->initializer_count, "initializers"))
    replace_initializer(model.graph, tensor);
  return model;
}

std::vector<size_t> Defaults::replaced_by(std::span<const KeelrtTensor> inputs) const {
  std::vector<size_t> replaced;
  for (size_t index = 0; index < declared_.size(); ++index) {
    const auto replaces = [&](const KeelrtTensor& input) {
      return input.name != nullptr && std::strcmp(input.name, declared_.all()[index].name) == 0;
    };
    if (std::ranges::any_of(inputs, replaces)) replaced.push_back(index);
  }
  return replaced;
}

std::shared_ptr<Session> Defaults::session_for(std::span<const KeelrtTensor> inputs) {
  std::vector<size_t> replaced = replaced_by(inputs);
  if (replaced.empty()) return nullptr;
  const auto known = [&]() -> std::shared_ptr<Session> {
    const auto found = std::ranges::find_if(sessions_, [&](const auto& each) { return each.first == replaced; });
    return found != sessions_.end() ? found->second : nullptr;
  };
  std::unique_lock lock(mutex_);
  if (std::shared_ptr<Session> session = known()) return session;
  // A fork waits for every lock, so none may be held while compiling, or while the caller is given the notice.
  lock.unlock();
  std::shared_ptr<Session> session = compile(replaced);
  lock.lock();
  if (std::shared_ptr<Session> earlier = known()) return earlier;
  if (sessions_.size() == kMostSessions) sessions_.erase(sessions_.begin());
  sessions_.emplace_back(std::move(replaced), session);
  return session;
}

void Defaults::release_memory() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [replaced, session] : sessions_) session->release_memory();
}

void Defaults::forget_sessions() {
  const std::scoped_lock lock(mutex_);
  sessions_.clear();
}

std::shared_ptr<Session> Defaults::compile(const std::vector<size_t>& replaced) const {
  onnx::check_files_unchanged(model_);
  onnx::Model model = model_;
  model.overridable.clear();
  std::vector<std::string> names;
  for (const size_t index : replaced) {
    model.graph.inputs.push_back(model_.overridable[index]);
    names.push_back(formatted("\"{}\"", model_.overridable[index].name));
  }
  onnx::split_into_parts(model.graph);
  auto session = std::make_shared<Session>(std::move(model), options_);
  options_.notify(
      notice_text("this run compiled the model again, because it replaces the default of " + first_few(names),
                  "warm up with the same set of inputs, or leave those out"));
  return session;
}

}  // namespace keel::session
