#include "tools/perf/address.h"

#include "base/ascii.h"
#include "base/unicode.h"
#include "tools/common/files.h"

namespace keelrt::perf {
namespace {

bool is_unreserved(char letter) {
  return keel::is_ascii_letter_or_digit(letter) || std::string_view("-._~").find(letter) != std::string::npos;
}

bool is_printable(char letter) { return letter >= ' ' && letter <= '~'; }

std::pair<std::string, std::string> parse_header(std::string_view text) {
  const size_t colon = text.find(':');
  const std::string name = keel::lower_case(tools::trimmed(text.substr(0, colon)));
  if (colon == std::string_view::npos || name.empty() || !std::ranges::all_of(name, is_unreserved))
    reject("a header must be written as NAME:VALUE, with letters, digits and dashes in its name");
  const std::string_view value = tools::trimmed(text.substr(colon + 1));
  if (!std::ranges::all_of(value, is_printable)) reject("the header \"{}\" may hold only printable ASCII", name);
  return {name, std::string(value)};
}

}  // namespace

Address::Address(const ServerArguments& server) : uses_tls(server.uses_tls) {
  std::string_view rest = server.url.empty() ? "localhost" : tools::trimmed(server.url);
  const auto refuse = [&] { reject("\"{}\" is not an address; write it as in localhost:8000", server.url); };
  port = server.protocol == "grpc" ? "8001" : "8000";
  if (const size_t end = rest.find("://"); end != std::string_view::npos) {
    const std::string scheme = keel::lower_case(rest.substr(0, end));
    if (scheme != "http" && scheme != "https") refuse();
    uses_tls = uses_tls || scheme == "https";
    port = scheme == "https" ? "443" : "80";
    rest.remove_prefix(end + 3);
  }
  if (!std::ranges::all_of(rest, is_printable) || rest.find_first_of(" @?#") != std::string_view::npos) refuse();
  std::string_view name = tools::take_until(rest, "/");
  if (rest = tools::trimmed(rest, "/"); !rest.empty()) prefix = formatted("/{}", rest);
  if (const size_t colon = name.rfind(':'); colon != std::string_view::npos && !name.ends_with(']')) {
    port = name.substr(colon + 1);
    name = name.substr(0, colon);
  }
  host = tools::trimmed(name, "[]");
  if (const int64_t number = tools::parse_count(port).value_or(0); host.empty() || number < 1 || number > 65535)
    refuse();
  authority = formatted("{}:{}", name, port);

  if (!server.authorities.empty()) {
    if (!uses_tls) reject("certificates are given, but TLS is off; start the URL with https://");
    authorities =
        concerning(server.authorities, [&] { return keel::decode_text(tools::read_file(server.authorities)); });
    if (authorities.find("-----BEGIN") == std::string::npos) reject("{} holds no PEM certificate", server.authorities);
  }
  for (const std::string& header : server.headers) headers.push_back(parse_header(header));
}

std::string percent_encoded(std::string_view text) {
  std::string encoded;
  for (const char letter : text)
    encoded += is_unreserved(letter) ? std::string(1, letter) : formatted("%{:02X}", static_cast<uint8_t>(letter));
  return encoded;
}

}  // namespace keelrt::perf
