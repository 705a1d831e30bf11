#include "ort_options/provider_order.h"

namespace keel::ort_options {

std::vector<Attempt> attempts_for(std::vector<ProviderChoice> listed, const Entries& session_config) {
  if (listed.empty()) listed.emplace_back();
  const auto is_cpu = [](const ProviderChoice& choice) { return choice.provider == Provider::Cpu; };
  const auto entry = session_config.find("session.disable_cpu_ep_fallback");
  if (!is_cpu(listed[0]) && entry != session_config.end() && entry->second == "1") std::erase_if(listed, is_cpu);

  std::vector<Attempt> attempts;
  for (const ProviderChoice& choice : listed) {
    attempts.push_back({choice, !is_cpu(choice) && &choice != &listed.back()});
    // Programs list TensorRT first and give the limit to CUDA, which alone has that option in ONNX Runtime.
    size_t& limit = attempts.back().choice.gpu_memory_limit;
    for (const ProviderChoice& other : listed) {
      if (limit == 0 && other.device_id == choice.device_id) limit = other.gpu_memory_limit;
    }
  }
  return attempts;
}

}  // namespace keel::ort_options
