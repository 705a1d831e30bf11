#include "session/onnx/overrides.h"

#include <algorithm>

#include "base/text.h"
#include "session/arguments.h"
#include "session/io/signature.h"
#include "shape/shape.h"

namespace keel::session {
namespace {

bool applies_to(const KeelrtDimOverride& wanted, const DeclaredDim& dim) {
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
    for (Declaration& declared : *declarations) {
      if (!declared.shape) continue;
      for (DeclaredDim& dim : *declared.shape) {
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

}  // namespace keel::session
