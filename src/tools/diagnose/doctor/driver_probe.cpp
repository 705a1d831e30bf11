#include "tools/diagnose/doctor/driver_probe.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "base/percentile.h"
#include "keelrt/device.h"
#include "keelrt/keelrt.hpp"
#include "os/library.h"
#include "os/platform.h"
#include "os/processes.h"
#include "tools/diagnose/probe/cuda_order.h"
#include "tools/diagnose/probe/recorded.h"

namespace keel::os {

KEEL_JSON(NvidiaSystem, lists_pci, pci_gpus, pci_driver, module_version, control_device, memory_device, wsl_device,
          wsl_lacks_driver)

}  // namespace keel::os

namespace keelrt::diagnose {
namespace {

namespace os = keel::os;
using namespace std::string_literals;

constexpr int64_t kSide = 32;

// A protobuf field of fewer than 128 bytes.
std::string wrapped(int number, const std::string& bytes) {
  return std::string{static_cast<char>((number << 3) | 2), static_cast<char>(bytes.size())} + bytes;
}

// y = MatMul(Abs(x), x): a kernel that the driver compiles from PTX, and one that was compiled with the build.
std::string test_model() {
  const auto matrix = [](const char* name) {
    const std::string side = wrapped(1, "\x08"s + static_cast<char>(kSide));
    return wrapped(1, name) + wrapped(2, wrapped(1, "\x08\x01"s + wrapped(2, side + side)));  // of float32
  };
  const std::string graph = wrapped(1, wrapped(1, "x") + wrapped(2, "a") + wrapped(4, "Abs")) +
                            wrapped(1, wrapped(1, "a") + wrapped(1, "x") + wrapped(2, "y") + wrapped(4, "MatMul")) +
                            wrapped(11, matrix("x")) + wrapped(12, matrix("y"));
  return "\x08\x09"s + wrapped(7, graph) + wrapped(8, "\x10\x11");  // IR version 9, opset 17
}

// Small integers, so that the product is exact.
float element(int64_t row, int64_t column) { return static_cast<float>((((3 * row) + column) % 7) - 3); }

void check_product(std::span<const float> product) {
  for (int64_t i = 0; i < kSide * kSide; ++i) {
    float expected = 0;
    for (int64_t k = 0; k < kSide; ++k) expected += std::abs(element(i / kSide, k)) * element(k, i % kSide);
    if (product[i] != expected)
      keel::fail(keel::ErrorCode::DeviceFailure, "the test kernel gave {} in place of {}", product[i], expected);
  }
}

template <class Work>
double median_seconds(std::chrono::milliseconds span, const Work& work) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> times;
  for (const Clock::time_point end = Clock::now() + span; times.size() < 3 || Clock::now() < end;) {
    const Clock::time_point start = Clock::now();
    work();
    times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  return keel::median(times);
}

double upload_rate(const Engine& engine) {
  constexpr int64_t kBytes = int64_t{16} << 20;
  KeelrtTensor raw{.dtype = KEELRT_UINT8, .rank = 1, .shape = {kBytes}};
  detail::check(keelrt_tensor_allocate_pinned(engine.raw(), &raw));
  const Tensor pinned(raw);
  std::ranges::fill(pinned.values<uint8_t>(), 0);
  const Tensor on_device = engine.copy(pinned, Location::Device);
  return kBytes / median_seconds(std::chrono::milliseconds(300), [&] { engine.copy(pinned, on_device); });
}

KernelTest test_kernel(int ordinal) {
  KernelTest test{.device = keel::formatted("cuda:{}", ordinal)};
  try {
    const std::string model = test_model();
    const Engine engine = Engine::from_memory(std::as_bytes(std::span(model)), {.device = test.device});
    test.name = engine.info().device_name;
    test.kernels = engine.info().kernels;
    std::vector<float> values;
    for (int64_t i = 0; i < kSide * kSide; ++i) values.push_back(element(i / kSide, i % kSide));
    const Tensor x = engine.copy(TensorView("x", values, {kSide, kSide}), Location::Device);
    const Tensor y = engine.allocate("y", DType::Float32, {kSide, kSide}, Location::Device);
    TensorView output = y.named("y");
    test.round_trip_seconds =
        median_seconds(std::chrono::milliseconds(50), [&] { engine.run_into({x}, {&output, 1}); });
    check_product(engine.copy(y, Location::Host).values<float>());
    test.upload_bytes_per_second = upload_rate(engine);
  } catch (const std::runtime_error& error) {
    test.failure = error.what();
  }
  return test;
}

void start_driver(DriverProbe& probe) {
  const os::Library library = open_cuda_library();
  probe.library_failure = library.failure();
  const auto get_version = reinterpret_cast<int (*)(int*)>(library.find("cuDriverGetVersion"));
  const auto start = reinterpret_cast<int (*)(unsigned)>(library.find("cuInit"));
  const auto get_name = reinterpret_cast<int (*)(int, const char**)>(library.find("cuGetErrorName"));
  if (library.is_open())
    probe.library_failure = start == nullptr ? std::string(os::kCudaLibrary) + " lacks cuInit" : "";
  if (start == nullptr) return;
  for (const std::string& path : os::mapped_files(os::own_process_id())) {
    if (os::is_cuda_library(std::filesystem::path(path).filename().string())) probe.library_path = path;
  }
  if (int version = 0; get_version != nullptr && get_version(&version) == 0) probe.cuda_version = version;
  probe.start_error = start(0);
  if (const char* name = nullptr; get_name != nullptr && get_name(*probe.start_error, &name) == 0 && name != nullptr)
    probe.start_error_name = name;
}

}  // namespace

KEEL_JSON(KernelTest, device, name, kernels, failure, round_trip_seconds, upload_bytes_per_second)
KEEL_JSON(DriverProbe, system, library_failure, library_path, cuda_version, start_error, start_error_name, refusal,
          tests)

DriverProbe probe_driver() {
  if (std::optional<DriverProbe> probe = recorded<DriverProbe>("driver")) return *probe;
  DriverProbe probe;
  start_driver(probe);
  // Starting the driver may load its modules and make its device files.
  probe.system = os::read_nvidia_system();
  if (probe.start_error != 0) return probe;
  int32_t count = 0;
  if (keelrt_gpu_count(&count) != KEELRT_OK) probe.refusal = keelrt_last_error();
  for (int ordinal = 0; ordinal < count; ++ordinal) probe.tests.push_back(test_kernel(ordinal));
  return probe;
}

}  // namespace keelrt::diagnose
