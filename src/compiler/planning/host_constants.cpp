#include "compiler/planning/host_constants.h"

#include "os/file_copy.h"
#include "reference/evaluate.h"

namespace keel::compiler {
namespace {

bool is_aligned(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data()) % size_of(tensor.dtype()) == 0;
}

std::shared_ptr<void> held(const SharedBytes& storage) {
  return {storage.owner, const_cast<char*>(storage.bytes.data())};
}

}  // namespace

Tensor evaluate_in_place(Ref value) {
  const auto* constant = value.unreshaped().as<op::Constant>();
  return constant != nullptr && is_aligned(constant->tensor) ? constant->tensor.reshaped(evaluate(value.shape(), {}))
                                                             : reference::evaluate_constant(value);
}

std::shared_ptr<void> keep_in_memory(const Tensor& tensor) { return held(tensor.in_memory().storage()); }

std::shared_ptr<void> keep_table(Ref table, Stream& stream, UploadedWeights& weights) {
  const auto* constant = table.unreshaped().as<op::Constant>();
  // The model holds these bytes anyway, and they cannot change.
  if (constant != nullptr && is_aligned(constant->tensor) && !os::follows_its_file(constant->tensor.storage()))
    return held(constant->tensor.storage());
  const Tensor tensor = constant != nullptr ? constant->tensor : reference::evaluate_constant(table);
  std::shared_ptr<void> kept = weights.share(tensor.bytes(), stream, [&] {
    const std::optional<SharedBytes> copy = os::map_copy_on_disk(tensor.bytes());
    return copy ? held(*copy) : keep_in_memory(tensor);
  });
  // Finding an earlier plan's copy reads both.
  os::evict_mapped(tensor.bytes());
  os::evict_mapped({static_cast<const char*>(kept.get()), tensor.bytes().size()});
  return kept;
}

}  // namespace keel::compiler
