// The flags of trtexec that KeelRT does not act on.
#pragma once

#include <optional>
#include <string_view>

namespace keelrt::tools::cli::trtexec {

struct OtherFlag {
  bool is_refused = false;
  std::string_view reason;  // empty if the flag asks for what KeelRT does anyway
};

// `name` lacks its dashes. Nothing if trtexec has no such flag.
std::optional<OtherFlag> other_flag(std::string_view name);

}  // namespace keelrt::tools::cli::trtexec
