// The functions of generate.h.
#include "api/boundary.h"
#include "api/building.h"
#include "base/cancel.h"
#include "generation/generator.h"
#include "keelrt/generate.h"

using namespace keel;
using namespace keel::api;

struct KeelrtGenerator : generation::Generator {
  using Generator::Generator;
};

KeelrtStatus keelrt_generator_open(const char* folder, const KeelrtEngineOptions* options,
                                   KeelrtGenerator** generator) {
  return guarded(
      [&] {
        given(generator, "generator") = nullptr;
        generation::Config config = generation::read_config(&given(folder, "folder"));
        std::shared_ptr<Session> session;
        try {
          session = load_engine(read_model_file(config.model), Options(options));
        } catch (const Error& error) {
          throw Error(error.code(), formatted("{}: {}", config.model.filename().string(), error.what()));
        }
        *generator = new KeelrtGenerator(std::move(config), std::move(session));
      },
      folder);
}

void keelrt_generator_destroy(KeelrtGenerator* generator) { delete generator; }

const KeelrtGeneratorInfo* keelrt_generator_info(const KeelrtGenerator* generator) {
  return generator != nullptr ? &generator->info() : nullptr;
}

KeelrtStatus keelrt_generator_start(KeelrtGenerator* generator, const int32_t* prompt, size_t count,
                                    const KeelrtSampling* sampling) {
  return guarded([&] {
    KeelrtGenerator& self = given(generator, "generator");
    self.start(given(prompt, count, "prompt"), sampling != nullptr ? in_this_version(sampling) : self.info().sampling);
  });
}

KeelrtStatus keelrt_generator_next(KeelrtGenerator* generator, const KeelrtRunOptions* options, int32_t* token,
                                   int* is_end) {
  return guarded([&] {
    KeelrtGenerator& self = given(generator, "generator");
    int32_t& chosen = given(token, "token");
    int& ends = given(is_end, "is_end");
    const KeelrtRunOptions run = in_this_version(options);
    const CancelScope cancellable(run.should_cancel, run.user_data);
    chosen = self.next();
    ends = self.is_end(chosen) ? 1 : 0;
  });
}
