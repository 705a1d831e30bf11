// What every function of the C API needs: checks of its arguments, and a barrier that no exception passes.
#pragma once

#include <new>
#include <span>

#include "api/session.h"
#include "keelrt/keelrt.h"

struct KeelrtEngine : keel::api::Session {
  using Session::Session;
};

namespace keel::api {

// Leaves the message for keelrt_last_error(). `subject`, if given, opens it.
KeelrtStatus failed(ErrorCode code, const char* subject, const char* message) noexcept;
// For an exception of the standard library's.
KeelrtStatus failed(const std::exception& error, const char* subject) noexcept;

template <class Work>
KeelrtStatus guarded(const Work& work, const char* subject = nullptr) noexcept {
  try {
    work();
    return KEELRT_OK;
  } catch (const Error& error) {
    return failed(error.code(), subject, error.what());
  } catch (const std::bad_alloc&) {
    return failed(ErrorCode::OutOfMemory, subject, "out of host memory");
  } catch (const std::exception& error) {
    return failed(error, subject);
  }
}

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

}  // namespace keel::api
