#include "python/generator.h"

#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "keelrt/generate.h"
#include "python/engine.h"

namespace keelrt::python {
namespace {

struct TokenGenerator {
  // Without the GIL, which no longer keeps a second thread out.
  template <class Call>
  void call(const Call& work) {
    if (notices.calls > 0) refuse("another thread is using this generator");
    notices.during([&] { detail::check(work()); });
  }

  Session notices;  // has no engine
  Options options;  // holds the function that takes them
  std::unique_ptr<KeelrtGenerator, decltype(&keelrt_generator_destroy)> raw{nullptr, keelrt_generator_destroy};
};

std::unique_ptr<TokenGenerator> open_generator(const nb::bytes& folder, nb::handle settings) {
  auto generator = std::make_unique<TokenGenerator>();
  with_options(settings, generator->notices, [&](Options& options) {
    generator->options = options;
    const KeelrtEngineOptions raw_options = detail::raw(generator->options);
    const char* path = folder.c_str();
    generator->call([&] {
      KeelrtGenerator* opened = nullptr;
      const KeelrtStatus status = keelrt_generator_open(path, &raw_options, &opened);
      generator->raw.reset(opened);
      return status;
    });
  });
  return generator;
}

nb::tuple describe_generator(const TokenGenerator& generator) {
  const auto& [engine, vocabulary, max_length, sampling, has_seed] = *keelrt_generator_info(generator.raw.get());
  return nb::make_tuple(nb::make_tuple(engine->device, text(engine->device_name), text(engine->reason), engine->kernels,
                                       engine->precision),
                        vocabulary, max_length,
                        nb::make_tuple(sampling.repetition_penalty, sampling.temperature, sampling.top_k,
                                       sampling.top_p, has_seed != 0 ? nb::cast(sampling.seed) : nb::none()));
}

void start_sequence(TokenGenerator& generator, const std::vector<int32_t>& prompt, float repetition_penalty,
                    float temperature, int32_t top_k, float top_p, uint64_t seed) {
  const KeelrtSampling sampling{sizeof(sampling), repetition_penalty, temperature, top_k, top_p, seed};
  generator.call([&] { return keelrt_generator_start(generator.raw.get(), prompt.data(), prompt.size(), &sampling); });
}

nb::tuple next_token(TokenGenerator& generator) {
  int32_t token = 0;
  int is_end = 0;
  Watch watch(nullptr);
  const KeelrtRunOptions options = watch.run_options();
  try {
    generator.call([&] { return keelrt_generator_next(generator.raw.get(), &options, &token, &is_end); });
  } catch (const Error&) {
    watch.finish();
    throw;
  }
  return nb::make_tuple(token, is_end != 0);
}

}  // namespace

void define_generator(nb::module_& module) {
  nb::class_<TokenGenerator>(module, "Generator")
      .def("info", &describe_generator)
      .def("start", &start_sequence)
      .def("next", &next_token);
  module.def("open_generator", &open_generator);
}

}  // namespace keelrt::python
