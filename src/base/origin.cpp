#include "base/origin.h"

#include "base/format.h"

namespace keel {

std::string to_string(const Origin& origin) {
  return formatted("node {}\"{}\" ({})", origin.is_output_name ? "-> " : "", origin.name, origin.op_type);
}

std::string nodes_text(std::span<const Origin> origins) {
  std::string text;
  for (const Origin& origin : origins) text += (text.empty() ? "" : ", ") + to_string(origin);
  return text;
}

}  // namespace keel
