// A fast 64-bit hash (XXH3) that is the same in every release, for checksums and keys. It is not cryptographic.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "os/mapped_file.h"

namespace keel {

uint64_t hash_of(std::string_view bytes);
// Of the pieces as if joined. What it reads of a file mapping does not stay resident.
uint64_t hash_of(std::span<const SharedBytes> pieces);

}  // namespace keel
