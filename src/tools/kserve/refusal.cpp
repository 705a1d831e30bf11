#include "tools/kserve/refusal.h"

#include <algorithm>
#include <new>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/unicode.h"
#include "keelrt/keelrt.hpp"

namespace keelrt::server {
namespace {

// gRPC carries a message in a header, with up to three bytes for each, and its clients take 8 KiB of headers.
std::string shortened(std::string_view message) {
  constexpr size_t kHalf = 1000;
  if (message.size() <= 2 * kHalf) return std::string(message);
  return formatted("{} ... {}", message.substr(0, kHalf), message.substr(message.size() - kHalf));
}

Fault fault_of(int status) {
  switch (status) {
    case KEELRT_UNSUPPORTED: return Fault::Unsupported;
    case KEELRT_DEVICE_UNAVAILABLE:
    case KEELRT_OUT_OF_MEMORY: return Fault::Unavailable;
    case KEELRT_DEVICE_FAILURE:
    case KEELRT_INTERNAL: return Fault::Internal;
    default: return Fault::Invalid;
  }
}

}  // namespace

Refusal::Refusal(Fault fault, std::string_view message)
    : std::runtime_error(as_utf8(shortened(message))), fault_(fault) {}

Refusal current_refusal() {
  try {
    throw;
  } catch (const Refusal& refusal) {
    return refusal;
  } catch (const Error& error) {
    return {fault_of(error.status()), error.what()};
  } catch (const keel::Error& error) {
    return {fault_of(static_cast<int>(error.code())), error.what()};
  } catch (const std::bad_alloc&) {
    return {Fault::Unavailable, "the server is out of memory"};
  } catch (const std::exception& error) {
    return {Fault::Internal, error.what()};
  }
}

std::string json_string(std::string_view bytes) {
  const auto is_plain = [](char letter) { return letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\'; };
  if (std::ranges::all_of(bytes, is_plain)) return std::string("\"").append(bytes).append("\"");
  return nlohmann::json(bytes).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string as_utf8(std::string_view bytes) {
  const auto is_ascii = [](unsigned char letter) { return letter > 0 && letter < 0x80; };
  if (std::ranges::all_of(bytes, is_ascii)) return std::string(bytes);
  std::string text = nlohmann::json::parse(json_string(bytes)).get<std::string>();
  std::ranges::replace(text, '\0', '?');  // what() would end there
  return text;
}

std::vector<std::string> lines_of(std::string_view file) {
  std::vector<std::string> lines;
  const std::string text = keel::decode_text(file);
  for (std::string_view rest = text; !rest.empty();) {
    rest.remove_prefix(lines.emplace_back(rest.substr(0, rest.find_first_of("\r\n"))).size());
    if (!rest.empty()) rest.remove_prefix(rest.starts_with("\r\n") ? 2 : 1);
  }
  return lines;
}

}  // namespace keelrt::server
