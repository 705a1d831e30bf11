#include "onnx/import/callbacks.h"

#include <algorithm>

#include "base/overloaded.h"
#include "onnx/import/registry.h"

namespace keel::onnx {
namespace {

// Equal for the same call of a function. Tensors and graphs count by their addresses.
std::string fingerprint_of(const std::vector<Attribute>& attributes) {
  const auto address = [](const void* data) { return formatted("{}", data); };
  const Overloaded text_of{
      [](std::monostate) { return std::string(); },
      [](int64_t number) { return formatted("{}", number); },
      [](float number) { return formatted("{}", number); },
      [](std::string_view text) { return formatted("{}:{}", text.size(), text); },
      [](const std::vector<int64_t>& numbers) { return joined(numbers, ","); },
      [](const std::vector<float>& numbers) { return joined(numbers, ","); },
      [](const std::vector<std::string_view>& texts) {
        std::string all;
        for (const std::string_view text : texts) all += formatted("{}:{}", text.size(), text);
        return all;
      },
      [&](const Tensor& tensor) { return address(tensor.data()); },
      [&](const TextTensor& texts) { return address(texts.ids.data()); },
      [&](const std::shared_ptr<const GraphProto>& graph) { return address(graph.get()); },
  };
  std::string fingerprint;
  for (const auto& [name, value, reference] : attributes)
    fingerprint += formatted("{}={} {};", name, value.index(), std::visit(text_of, value));
  return fingerprint;
}

}  // namespace

void Callbacks::add(const NodeProto& node, std::vector<Use> uses, KernelMaker make) {
  const auto is_argument = [](const Attribute& attribute) { return !attribute.reference.empty(); };
  sites_[node.op_type.data()] = {std::move(uses), std::move(make), std::ranges::any_of(node.attributes, is_argument)};
}

const std::vector<Callbacks::Use>& Callbacks::uses_of(const NodeProto& node) const {
  return sites_.at(node.op_type.data()).uses;
}

std::shared_ptr<const CallbackKernel> Callbacks::kernel_for(const NodeProto& node,
                                                            const std::vector<int64_t>& input_types) {
  Site& site = sites_.at(node.op_type.data());
  const std::pair key(input_types, site.takes_arguments ? fingerprint_of(node.attributes) : std::string());
  if (const std::scoped_lock lock(mutex_); site.kernels.contains(key)) return site.kernels.at(key);
  std::vector<CallbackOutput> outputs;
  for (const Use& use : site.uses) outputs.push_back({use.declared.element_type, use.by_node || use.by_graph});
  // The caller's code may fork or take a lock of its own, so a kernel is neither made nor destroyed under this one.
  const std::shared_ptr<const CallbackKernel> made = site.make(node, input_types, std::move(outputs));
  const std::scoped_lock lock(mutex_);
  return site.kernels.try_emplace(key, made).first->second;
}

bool calls_back(const Callbacks* callbacks, const NodeProto& node) {
  return callbacks != nullptr && callbacks->sites_.contains(node.op_type.data());
}

std::string callback_step_name(const NodeProto& node) { return "callback " + full_name(node); }

}  // namespace keel::onnx
