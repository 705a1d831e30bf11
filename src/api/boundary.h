// What every function of the C API needs: checks of its arguments, and a barrier that no exception passes.
#pragma once

#include <new>

#include "keelrt/keelrt.h"
#include "session/arguments.h"
#include "session/build/provenance.h"
#include "session/onnx/onnx_source.h"
#include "session/session.h"

struct KeelrtEngine : keel::session::Session {
  KeelrtEngine(keel::onnx::Model model, keel::session::Options options)
      : Session(std::make_unique<keel::session::OnnxSource>(std::move(model)), std::move(options)) {}

  [[nodiscard]] const keel::onnx::Model& model() const {
    return dynamic_cast<const keel::session::OnnxSource&>(source()).model();
  }

  keel::session::Provenance provenance;
};

namespace keel::api {

// The C functions are thin layers over these.
using namespace keel::session;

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

}  // namespace keel::api
