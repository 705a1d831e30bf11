// Forces every tactic of a GPU operation in turn. The first is held to the oracle, and the others to the first. Each
// problem also runs on a make-believe GPU of a few multiprocessors, on which one block works through many tiles.
#pragma once

#include <cstring>
#include <set>

#include "backend/harness.h"
#include "backends/cuda/ops/cached_attention.h"
#include "backends/cuda/ops/concat.h"
#include "backends/cuda/ops/gemv.h"
#include "backends/cuda/ops/group_norm.h"
#include "backends/cuda/ops/image_conv.h"
#include "backends/cuda/ops/makers.h"
#include "backends/cuda/ops/plain_matmul.h"
#include "backends/cuda/ops/product_tactics.h"
#include "backends/cuda/ops/rowwise_matmul.h"
#include "plan/tunable.h"

namespace keel::test {

// The header of each operation must come before this call, or a derived operation would get its base's kernel.
template <class Op>
std::unique_ptr<Kernel> kernel_of(cuda::KernelLoader& loader, const Op& op) {
  return cuda::make_kernel(loader, op);
}

inline std::unique_ptr<Kernel> kernel_of(cuda::KernelLoader& loader, const cuda::Projections& op) {
  return cuda::make_packed_product(loader, op);
}

// Runs launches on one set of inputs. The output is the operand that many places before the last.
class Bench {
 public:
  Bench(const Mode& mode, const Inputs& inputs, DType dtype, int64_t outputs, int from_last = 0)
      : device_(mode.backend->device()),
        stream_(device_->make_stream()),
        scope_(*stream_),
        poison_(dtype, outputs + kMargin) {
    for (const std::optional<Array>& input : inputs) operands_.push_back(input ? place(*input) : nullptr);
    output_ = *operands_.insert(operands_.end() - from_last, place(poison_));
  }

  // The output, then kMargin elements that must have stayed poison.
  Array run(Launch& launch) {
    const Array scratch(DType::U8, launch.workspace_bytes());
    stream_->upload(output_, poison_.data(), poison_.bytes());
    launch.run(*stream_, operands_, scratch.size() > 0 ? place(scratch) : nullptr);
    Array output = poison_;
    try {
      stream_->download(output.data(), output_, output.bytes());
    } catch (const Error& error) {
      throw error.at_node(launch.name());
    }
    return output;
  }

  static constexpr int64_t kMargin = 4096;

 private:
  void* place(const Array& array) {
    void* address = memory_.emplace_back(device_->allocate(array.bytes())).get();
    stream_->upload(address, array.data(), array.bytes());
    return address;
  }

  std::shared_ptr<Device> device_;
  std::unique_ptr<Stream> stream_;
  StreamScope scope_;
  Array poison_;
  std::vector<std::shared_ptr<void>> memory_;
  std::vector<void*> operands_;
  void* output_ = nullptr;
};

class TacticsTest : public BackendTest {
 protected:
  void SetUp() override {
    if (!GetParam().is_gpu) GTEST_SKIP() << "only GPU kernels have tactics";
    BackendTest::SetUp();
  }

  static cuda::Machine machine(const Mode& mode) {
    BackendOptions options = GetParam().options;
    options.precision = mode.precision;
    return cuda::choose_machine(cuda::query_gpu(0), options, cuda::tiers_in_build());
  }

  // `judge` describes what is wrong with the first tactic's output.
  template <class Op>
  void check_all(const Mode& mode, const Op& op, const Inputs& inputs, Array body, Tolerance between_tactics,
                 FunctionRef<std::string(const Array&)> judge, int from_last = 0) {
    Bench bench(mode, inputs, body.dtype(), body.size(), from_last);
    std::optional<Array> first;
    for (const int multiprocessors : {132, 4}) {
      cuda::Machine shrunk = machine(mode);
      shrunk.gpu.multiprocessors = multiprocessors;
      cuda::KernelLoader loader(shrunk);
      const std::unique_ptr<Kernel> kernel = kernel_of(loader, op);
      loader.load(cuda::Gpu::open(0));
      for (const auto& launch : dynamic_cast<const TunableKernel&>(*kernel).bind_all({}, kAllTactics)) {
        const std::string name = launch->name();
        const std::string context =
            formatted("{} on {} multiprocessors, {} outputs", name, multiprocessors, body.size());
        reached_.insert(name.substr(0, name.find('/')));
        const Array output = bench.run(*launch);
        if (!first) {
          std::copy_n(output.data(), body.bytes(), body.data());
          expect_no(judge(body), context);
          for (int64_t i = body.size(); i < output.size(); ++i) ASSERT_TRUE(output.is_poison(i)) << context;
          first = output;
        } else if (std::memcmp(output.data(), first->data(), output.bytes()) != 0) {
          expect_no(mismatch(output, *first, between_tactics), context);
        }
      }
    }
  }

  template <class Op>
  void check_all(const Mode& mode, const Op& op, const Inputs& inputs, int64_t outputs, int64_t cost,
                 FunctionRef<double(int64_t)> oracle) {
    check_all(mode, op, inputs, Array(mode.dtype, outputs), mode.tolerance(2),
              [&](const Array& body) { return mismatch(body, oracle, cost, mode.tolerance(2)); });
  }

  // `wanted` ends with a margin of poison.
  template <class Op>
  void check_only_tactic(const Op& op, const Inputs& inputs, const Array& wanted) {
    Bench bench(mode_of_float32(), inputs, wanted.dtype(), wanted.size() - Bench::kMargin);
    cuda::KernelLoader loader(machine(mode_of_float32()));
    const std::unique_ptr<Kernel> kernel = kernel_of(loader, op);
    loader.load(cuda::Gpu::open(0));
    const std::unique_ptr<Launch> launch = kernel->bind({});
    expect_no(mismatch(bench.run(*launch), wanted), formatted("{}, {} elements", launch->name(), wanted.size()));
  }

  [[nodiscard]] bool has_reached(const std::string& kernel) const { return reached_.contains(kernel); }

 private:
  std::set<std::string> reached_;
};

}  // namespace keel::test
