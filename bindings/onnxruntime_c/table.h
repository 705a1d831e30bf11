// ONNX Runtime's table of functions, and what turns a throwing lambda into one of them.
//
// A lambda takes a reference where the C function takes a pointer that must not be null, and `const std::string&` for
// such a C string, or `const Path&` if it is an ORTCHAR_T*, which is wide on Windows. Null is then refused before the
// lambda runs. A plain pointer is passed on as it is.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#include "base/format.h"
#include "keelrt/keelrt.h"
#include "onnxruntime_c/abi.h"

namespace keel::compat {

using Path = std::filesystem::path;

enum class Slot : int {
#define STATUS(name) name,
#define PLAIN(name) name,
#include "onnxruntime_c/slots.inc"
#undef STATUS
#undef PLAIN
};

struct Failure : std::runtime_error {
  Failure(OrtErrorCode given, const std::string& message) : std::runtime_error(message), code(given) {}
  OrtErrorCode code;
};

template <class... Args>
[[noreturn]] void refuse(OrtErrorCode code, std::format_string<const Args&...> pattern, const Args&... args) {
  throw Failure(code, formatted(pattern, args...));
}

// For the functions that give an array. Without a buffer, the caller asks only for the size.
template <class T>
void copy_out(std::span<const T> elements, T* buffer, size_t& size) {
  const size_t room = std::exchange(size, elements.size());
  if (buffer == nullptr) return;
  if (room < size) refuse(ORT_INVALID_ARGUMENT, "the buffer has room for {}, and {} are needed", room, size);
  std::ranges::copy(elements, buffer);
}

// Throws the failure of a call of KeelRT's C API.
void check(KeelrtStatus status);

// The exception that is being handled, as the result of that function.
OrtStatus* current_status(Slot slot) noexcept;

// Throws the failure that the caller's code has returned, and releases it. Null is success.
void check(OrtStatus* status);

// What OrtGetApiBase() gives. That name may lead to another library in the process.
const OrtApiBase& api_base();

// An array that the caller passes as a pointer and a count.
template <class T>
std::span<T> items(T* first, size_t count) {
  if (first == nullptr && count != 0) refuse(ORT_INVALID_ARGUMENT, "an array of {} items is null", count);
  return {first, count};
}

// An element of such an array.
template <class T>
T* not_null(T* pointer, const char* what) {
  if (pointer == nullptr) refuse(ORT_INVALID_ARGUMENT, "{} is null", what);
  return pointer;
}

namespace detail {

[[noreturn]] void refuse_null(int place);

template <class T>
struct Argument {
  using Raw = T;
  static void require(Raw /*raw*/, int /*place*/) {}
  static T from(Raw raw) { return raw; }
};

template <class T>
struct Argument<T&> {
  static constexpr bool kIsPath = std::is_same_v<T, const Path>;
  static constexpr bool kIsText = kIsPath || std::is_same_v<T, const std::string>;
  using Raw = std::conditional_t<kIsText, const std::conditional_t<kIsPath, Path::value_type, char>*, T*>;
  static void require(Raw raw, int place) {
    if (raw == nullptr) refuse_null(place);
  }
  static decltype(auto) from(Raw raw) {
    if constexpr (kIsText) {
      return std::remove_const_t<T>(raw);
    } else {
      return *raw;
    }
  }
};

template <Slot slot, class Body, class Method = decltype(&Body::operator())>
struct Guarded;

template <Slot slot, class Body, class... Args>
struct Guarded<slot, Body, void (Body::*)(Args...) const> {
  static OrtStatus* call(typename Argument<Args>::Raw... raw) {
    try {
      int place = 0;
      (Argument<Args>::require(raw, ++place), ...);
      Body()(Argument<Args>::from(raw)...);
      return nullptr;
    } catch (const std::exception&) {
      return current_status(slot);
    }
  }
};

}  // namespace detail

class Table {
 public:
  // Bindings copy as many slots as their own release has, and refuse a null one.
  static constexpr size_t kSlots = 1024;
  using Function = void (*)();

  // Every function that is offered, and in each other slot one that says that it is not.
  static const Table& whole();

  // Fills each of the slots with a function that returns a status.
  template <Slot... slots, class Body>
  void offer(Body /*body*/) {
    (set<slots>(&detail::Guarded<slots, Body>::call), ...);
  }

  // For a setting that has no counterpart, and cannot change the answers.
  template <Slot slot, class... Args>
  void ignore() {
    offer<slot>([](Args... /*arguments*/) {});
  }

  // For a function that returns no status, and so must not throw.
  template <Slot slot, class Body>
  void offer_plain(Body body) {
    set<slot>(+body);
  }

  template <Slot slot, class Object>
  void offer_release() {
    offer_plain<slot>([](Object* object) { delete object; });
  }

  template <Slot slot, class Object>
  void offer_create() {
    offer<slot>([](Object*& out) { out = new Object(); });
  }

  [[nodiscard]] const Function* functions() const { return functions_.data(); }

 private:
  Table();

  template <Slot slot, class Signature>
  void set(Signature* function) {
    static_assert(kMatchesOrtHeader<slot, Signature>);
    functions_[static_cast<size_t>(slot)] = reinterpret_cast<Function>(function);
  }

  std::array<Function, kSlots> functions_{};
};

// Each is in the file of its name.
void add_containers(Table& table);
void add_custom_ops(Table& table);
void add_environment(Table& table);
void add_io_binding(Table& table);
void add_kernels(Table& table);
void add_memory(Table& table);
void add_metadata(Table& table);
void add_options(Table& table);
void add_providers(Table& table);
void add_run(Table& table);
void add_session(Table& table);
void add_types(Table& table);
void add_values(Table& table);

}  // namespace keel::compat
