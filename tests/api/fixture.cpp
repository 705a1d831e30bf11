#include "api/fixture.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "support/gpu.h"

namespace keel::test {

std::string model_path(const std::string& name) {
  return std::filesystem::canonical("/proc/self/exe").parent_path() / "../lib/tests" / (name + ".onnx");
}

void succeed(KeelrtStatus status) {
  if (status != KEELRT_OK) throw Error(static_cast<ErrorCode>(status), keelrt_last_error());
}

Engine open_engine(const std::string& model, const char* device, const char* precision) {
  const KeelrtEngineOptions options{.struct_size = sizeof options, .device = device, .precision = precision};
  KeelrtEngine* engine = nullptr;
  succeed(keelrt_engine_from_file(model_path(model).c_str(), &options, &engine));
  return {engine, keelrt_engine_destroy};
}

void ApiTest::SetUp() {
  try {
    load("affine");
  } catch (const Error& error) {
    if (error.code() != ErrorCode::DeviceUnavailable || !on_gpu() || requires_gpu()) throw;
    GTEST_SKIP() << error.what();
  }
}

// Owners may outlive their engine.
void ApiTest::TearDown() {
  engine_.reset();
  std::ranges::for_each(owners_, keelrt_release);
}

void ApiTest::load(const std::string& model, const char* precision) {
  engine_ = open_engine(model, GetParam(), precision);
}

KeelrtTensor ApiTest::tensor(const char* name, const std::vector<int64_t>& shape, Array values, int32_t location) {
  KeelrtTensor result{.dtype = static_cast<int32_t>(values.dtype()), .rank = static_cast<int32_t>(shape.size())};
  std::ranges::copy(shape, result.shape);
  KeelrtTensor source = result;
  source.data = values.data();
  source.bytes = values.bytes();
  result.location = location;
  succeed(keelrt_tensor_allocate(engine(), &result));
  owners_.push_back(std::exchange(result.owner, nullptr));
  succeed(keelrt_tensor_copy(engine(), &source, &result));
  result.name = name;
  return result;
}

KeelrtTensor ApiTest::buffer(const char* name, int64_t bytes, int32_t location) {
  return tensor(name, {bytes}, Array(DType::U8, bytes), location);
}

Array ApiTest::read(const KeelrtTensor& from) const {
  int64_t size = 1;
  for (int axis = 0; axis < from.rank; ++axis) size *= from.shape[axis];
  Array values(static_cast<DType>(from.dtype), size);
  KeelrtTensor to = from;
  to.location = KEELRT_HOST;
  to.data = values.data();
  to.bytes = values.bytes();
  succeed(keelrt_tensor_copy(engine(), &from, &to));
  return values;
}

}  // namespace keel::test
