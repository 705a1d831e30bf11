#include "compiler/planning/host_constants.h"

#include <algorithm>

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

// People decrypt models into memory, so nothing that comes from there may reach a disk. A table within the model's
// own file is not copied either: such models are small, and would load a fifth more slowly.
bool comes_from_disk(Ref value) {
  return std::ranges::all_of(ancestors(value), [](const Node* node) {
    const auto* constant = std::get_if<op::Constant>(&node->op);
    return !node->inputs.empty() || (constant != nullptr && os::is_data_on_disk(constant->tensor.storage()));
  });
}

}  // namespace

Tensor evaluate_in_place(Ref value, bool needs_alignment) {
  const auto* constant = value.unreshaped().as<op::Constant>();
  return constant != nullptr && (!needs_alignment || is_aligned(constant->tensor))
             ? constant->tensor.reshaped(evaluate(value.shape(), {}))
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
    const std::optional<SharedBytes> copy =
        comes_from_disk(table) ? os::map_copy_on_disk(tensor.bytes()) : std::nullopt;
    return copy ? held(*copy) : keep_in_memory(tensor);
  });
  // Finding an earlier plan's copy reads both.
  os::evict_mapped(tensor.bytes());
  os::evict_mapped({static_cast<const char*>(kept.get()), tensor.bytes().size()});
  return kept;
}

}  // namespace keel::compiler
