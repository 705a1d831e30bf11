// The functions of build.h.
#include <sstream>

#include "api/building.h"
#include "base/text.h"
#include "keelrt/build.h"
#include "os/file.h"

using namespace keel;
using namespace keel::api;

KeelrtStatus keelrt_build_from_file(const char* path, const KeelrtEngineOptions* options,
                                    const KeelrtBuildOptions* build, KeelrtEngine** engine) {
  return guarded(
      [&] {
        given(engine, "engine") = nullptr;
        const BuildRequest request(build);
        const Options chosen(options);
        *engine = build_engine(read_model_file(&given(path, "path"), chosen.overrides), chosen, request).release();
      },
      path);
}

KeelrtStatus keelrt_build_from_memory(const void* model, size_t bytes, const KeelrtEngineOptions* options,
                                      const KeelrtBuildOptions* build, KeelrtEngine** engine) {
  return guarded([&] {
    given(engine, "engine") = nullptr;
    const BuildRequest request(build);
    const Options chosen(options);
    *engine =
        build_engine(read_model_file(copy_of(model, bytes, "model"), {}, chosen.overrides), chosen, request).release();
  });
}

KeelrtStatus keelrt_engine_save(const KeelrtEngine* engine, const char* path) {
  return guarded(
      [&] {
        const std::filesystem::path file = &given(path, "path");
        if (lower_case(file.extension().string()) == ".onnx")
          fail(ErrorCode::InvalidArgument,
               "an engine file is not an ONNX model, so give it another ending, such as .plan");
        os::replace_file(file, [&](std::ostream& out) { write_engine(out, given(engine, "engine")); });
      },
      path);
}

KeelrtStatus keelrt_engine_serialize(const KeelrtEngine* engine, const void** data, size_t* bytes,
                                     KeelrtOwner** owner) {
  return guarded([&] {
    given(data, "data") = nullptr;
    given(bytes, "bytes") = 0;
    given(owner, "owner") = nullptr;
    std::ostringstream out;
    out.exceptions(std::ios::badbit);
    write_engine(out, given(engine, "engine"));
    *owner = new KeelrtOwner{nullptr, std::move(out).str()};
    *data = (*owner)->text.data();
    *bytes = (*owner)->text.size();
  });
}

const KeelrtBuildInfo* keelrt_engine_build_info(const KeelrtEngine* engine) {
  return engine != nullptr ? &engine->provenance.info : nullptr;
}
