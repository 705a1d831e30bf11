// Checks of the pointers and structs that a caller of the C API gives.
#pragma once

#include <cstddef>
#include <span>

#include "base/error.h"

namespace keel::session {

template <class T>
T& given(T* pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorCode::InvalidArgument, "the argument `{}` is null", name);
  return *pointer;
}

template <class T>
std::span<T> given(T* first, size_t count, const char* name) {
  return {count == 0 ? nullptr : &given(first, name), count};
}

void copy_versioned(void* to, size_t size, const void* from, size_t given_size);

// A caller built against another release passes a shorter or a longer struct. Null gives every default.
template <class Struct>
Struct in_this_version(const Struct* given) {
  Struct options{};
  if (given != nullptr) copy_versioned(&options, sizeof(options), given, given->struct_size);
  return options;
}

}  // namespace keel::session
