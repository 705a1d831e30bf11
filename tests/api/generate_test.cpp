// The generation loop through its C functions. The Python tests cover real decoders and the ways to sample.

#include <keelrt/generate.h>

#include <filesystem>

#include "api/fixture.h"

extern "C" KeelrtStatus generate_from_c(const char* folder, int32_t prompt, int32_t* tokens, size_t* count);

namespace keel::test {
namespace {

constexpr int64_t kLongestCount = 7;

std::string counter_folder() { return std::filesystem::path(model_path("counter")).parent_path(); }

TEST(GenerationFromC, StopsAtTheEndToken) {
  std::vector<int32_t> tokens(kLongestCount);
  size_t count = 0;
  succeed(generate_from_c(counter_folder().c_str(), 2, tokens.data(), &count));
  tokens.resize(count);
  EXPECT_EQ(tokens, (std::vector<int32_t>{0, 1, 2}));
}

class Generation : public ApiTest {};

TEST_P(Generation, GoesOnAfterFailures) {
  const KeelrtEngineOptions options{.struct_size = sizeof(options), .device = GetParam()};
  KeelrtGenerator* generator = nullptr;
  succeed(keelrt_generator_open(counter_folder().c_str(), &options, &generator));
  const std::unique_ptr<KeelrtGenerator, decltype(&keelrt_generator_destroy)> owner(generator,
                                                                                    keelrt_generator_destroy);
  EXPECT_EQ(keelrt_generator_info(generator)->max_length, kLongestCount);
  int32_t token = 0;
  int is_end = 0;
  EXPECT_EQ(keelrt_generator_next(generator, nullptr, &token, &is_end), KEELRT_INVALID_ARGUMENT);

  const std::vector<int32_t> prompt{0, 3};
  const KeelrtSampling greedy{.struct_size = sizeof(greedy)};
  const KeelrtRunOptions cancelled{.struct_size = sizeof(cancelled), .should_cancel = [](void*) { return 1; }};
  succeed(keelrt_generator_start(generator, prompt.data(), 1, &greedy));
  EXPECT_EQ(keelrt_generator_next(generator, &cancelled, &token, &is_end), KEELRT_CANCELLED);
  for (int length = 1; length < kLongestCount; ++length) {
    EXPECT_EQ(keelrt_generator_start(generator, prompt.data(), 2, nullptr), KEELRT_INVALID_ARGUMENT);
    EXPECT_EQ(keelrt_generator_next(generator, nullptr, nullptr, &is_end), KEELRT_INVALID_ARGUMENT);
    succeed(keelrt_generator_next(generator, nullptr, &token, &is_end));
    EXPECT_EQ(token, length % 3);
    EXPECT_EQ(is_end != 0, token == 2);
  }
  EXPECT_EQ(keelrt_generator_next(generator, nullptr, &token, &is_end), KEELRT_INVALID_ARGUMENT);
  EXPECT_STREQ(keelrt_last_error(), "the cache is full: the model's sequences have at most 7 tokens");
}

KEEL_API_SUITE(Generation);

}  // namespace
}  // namespace keel::test
