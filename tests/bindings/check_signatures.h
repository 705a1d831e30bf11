// Put before each file of bindings/onnxruntime_c, in place of its abi.h: every function must then have the position and
// the signature that ONNX Runtime's own header gives it.
#pragma once

#include <onnxruntime_c_api.h>

#include <cstddef>
#include <type_traits>

#define KEEL_USES_ORT_HEADER

namespace ort_header {

template <class Result, class... Args>
auto without_noexcept(Result (*)(Args...)) -> Result (*)(Args...);

template <class Result, class... Args>
Result result_of(Result (*)(Args...));

enum Position {
#define STATUS(name) name,
#define PLAIN(name) name,
#include "onnxruntime_c/slots.inc"
#undef STATUS
#undef PLAIN
};

template <int slot, class Api = OrtApi>
struct Declared;

// The bodies are instantiated only for the slots that the header has.
#define DECLARE(name, returns_status)                                           \
  template <class Api>                                                          \
  struct Declared<name, Api> {                                                  \
    using Pointer = decltype(without_noexcept(Api::name));                      \
    static_assert(offsetof(Api, name) == name * sizeof(void*));                 \
    static_assert(std::is_same_v<decltype(result_of(Pointer())), OrtStatus*> == \
                  (returns_status || name == CreateStatus));                    \
  };
#define STATUS(name) DECLARE(name, true)
#define PLAIN(name) DECLARE(name, false)
#include "onnxruntime_c/slots.inc"
#undef STATUS
#undef PLAIN
#undef DECLARE

template <int slot>
constexpr bool kAgreesBelow = sizeof(Declared<slot - 1>) != 0 && kAgreesBelow<slot - 1>;
template <>
inline constexpr bool kAgreesBelow<0> = true;
static_assert(kAgreesBelow<sizeof(OrtApi) / sizeof(void*)>);

}  // namespace ort_header

template <auto slot, class Signature>
constexpr bool kMatchesOrtHeader =
    std::is_same_v<Signature*, typename ort_header::Declared<static_cast<int>(slot)>::Pointer>;
