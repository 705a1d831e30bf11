#include "compiler/planning/host_constants.h"

#include <set>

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

// The one folder whose external data a value is made from; empty if there is none. A copy anywhere else could leave an
// encrypted volume, or put on a disk what was decrypted into memory. A table within the model's own file is not copied
// either: such models are small, and would load a fifth more slowly.
std::filesystem::path source_folder(Ref value) {
  std::set<std::filesystem::path> folders;
  for (const Node* node : ancestors(value)) {
    const auto* constant = std::get_if<op::Constant>(&node->op);
    if (node->inputs.empty())
      folders.insert(constant != nullptr ? os::data_folder(constant->tensor.storage()) : std::filesystem::path());
  }
  return folders.size() == 1 ? *folders.begin() : std::filesystem::path();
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
    const std::filesystem::path folder = source_folder(table);
    const std::optional<SharedBytes> copy =
        folder.empty() ? std::nullopt : os::map_copy_on_disk(tensor.bytes(), folder);
    return copy ? held(*copy) : keep_in_memory(tensor);
  });
  // Finding an earlier plan's copy reads both.
  os::evict_mapped(tensor.bytes());
  os::evict_mapped({static_cast<const char*>(kept.get()), tensor.bytes().size()});
  return kept;
}

}  // namespace keel::compiler
