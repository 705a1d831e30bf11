// Loads any bytes as a model and runs it twice, at two sizes. An internal error counts as a crash.
#include <keelrt/keelrt.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <random>
#include <string_view>
#include <vector>

namespace {

// These keep one case to a fraction of a second.
constexpr size_t kMemoryLimit = size_t{8} << 20;
constexpr int kMostQuestions = 2000;

bool succeeded(KeelrtStatus status) {
  if (status != KEELRT_INTERNAL && (status == KEELRT_OK || *keelrt_last_error() != '\0')) return status == KEELRT_OK;
  std::fprintf(stderr, "status %d: %s\n", status, keelrt_last_error());
  std::abort();
}

// Mostly small numbers, which are valid as indices, sizes and axes.
void fill(const KeelrtTensor& tensor, std::mt19937& random) {
  const size_t width = keelrt_dtype_size(tensor.dtype);
  const bool is_wild = random() % 8 == 0;
  auto* bytes = static_cast<unsigned char*>(tensor.data);
  for (size_t at = 0; at < tensor.bytes; at += width) {
    uint64_t bits = random() % (tensor.dtype == KEELRT_BOOL ? 2 : 4);
    if (tensor.dtype == KEELRT_FLOAT32) bits = 0x3e000000U + (random() % 0x02800000U) + (random() << 31U);
    if (is_wild && tensor.dtype != KEELRT_BOOL) bits = (uint64_t{random()} << 32U) | random();
    std::memcpy(bytes + at, &bits, width);
  }
}

void run(KeelrtEngine* engine, std::mt19937& random) {
  const KeelrtEngineInfo& info = *keelrt_engine_info(engine);
  std::vector<KeelrtTensor> inputs(info.input_count);
  std::vector<KeelrtTensor> outputs(info.output_count);
  const auto free_size = static_cast<int64_t>(random() % 6);
  for (size_t index = 0; index < inputs.size(); ++index) {
    const KeelrtTensorInfo& declared = *keelrt_engine_input(engine, index);
    KeelrtTensor& input = inputs[index];
    input.dtype = declared.dtype;
    input.rank = declared.rank >= 0 ? std::min(declared.rank, KEELRT_MAX_RANK) : static_cast<int32_t>(random() % 4);
    for (int axis = 0; axis < input.rank; ++axis)
      input.shape[axis] = declared.rank >= 0 && declared.shape[axis] >= 0 ? declared.shape[axis] : free_size;
    if (succeeded(keelrt_tensor_allocate(engine, &input))) fill(input, random);
  }
  int questions = 0;
  const KeelrtRunOptions options{
      .struct_size = sizeof options,
      .should_cancel = [](void* asked) { return ++*static_cast<int*>(asked) > kMostQuestions ? 1 : 0; },
      .user_data = &questions};
  if (succeeded(keelrt_run_with(engine, inputs.data(), inputs.size(), outputs.data(), outputs.size(), &options))) {
    for (const KeelrtTensor& output : outputs) keelrt_release(output.owner);
  }
  for (const KeelrtTensor& input : inputs) keelrt_release(input.owner);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  keelrt_set_host_memory_limit(kMemoryLimit);
  std::mt19937 random(std::hash<std::string_view>{}({data, size}));
  const KeelrtEngineOptions options{
      .struct_size = sizeof options, .device = "cpu", .threads = 1, .on_notice = [](void*, const char*) {}};
  KeelrtEngine* engine = nullptr;
  if (!succeeded(keelrt_engine_from_memory(data, size, &options, &engine))) return 0;
  run(engine, random);
  run(engine, random);
  keelrt_engine_destroy(engine);
  return 0;
}
