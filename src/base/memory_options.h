// How users write options about memory.
#pragma once

#include <charconv>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/text.h"

namespace keel {

// The bytes of a size such as 512M, 1.5GiB or 100B. A plain number is MiB.
inline std::optional<int64_t> memory_size(std::string_view text) {
  const std::string plain = lower_case(text);
  double number = 0;
  const auto [end, error] = std::from_chars(plain.data(), plain.data() + plain.size(), number);
  std::string_view unit(end, plain.data() + plain.size());
  while (unit.starts_with(' ')) unit.remove_prefix(1);
  if (unit.empty()) unit = "m";
  constexpr std::string_view kUnits = "bkmgt";
  const size_t power = kUnits.find(unit.front());
  unit.remove_prefix(1);
  const bool is_known =
      power != std::string_view::npos && (unit.empty() || (power > 0 && (unit == "b" || unit == "ib")));
  const double bytes = is_known ? std::ldexp(number, static_cast<int>(10 * power)) : -1;
  if (error != std::errc() || !(bytes >= 0 && bytes < 0x1p62)) return std::nullopt;
  return static_cast<int64_t>(bytes);
}

// ONNX Runtime's run option that frees working memory after a run. Its value lists devices, as in "cpu:0;gpu:0".
constexpr const char* kArenaShrinkageKey = "memory.enable_memory_arena_shrinkage";

// Whether that value names the kind of device that an engine runs on.
inline bool shrinks_arena(std::string_view devices, bool on_gpu) {
  return lower_case(devices).find(on_gpu ? "gpu" : "cpu") != std::string::npos;
}

}  // namespace keel
