// The first bytes of the files that KeelRT writes, by which the library, the tools and the bindings know them.
#pragma once

#include <string_view>

namespace keel {

constexpr std::string_view kEngineFileMagic = "\x89KEELENG";
constexpr std::string_view kTimingCacheMagic = "\x89KEELTIM";

}  // namespace keel
