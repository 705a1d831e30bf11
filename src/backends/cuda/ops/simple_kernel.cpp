#include "backends/cuda/ops/simple_kernel.h"

#include <utility>

#include "backends/cuda/ops/shared_launch.h"
#include "plan/tunable.h"

namespace keel::cuda {
namespace {

class SimpleLaunch final : public SharedMemoryLaunch {
 public:
  explicit SimpleLaunch(BoundWork work) : work_(std::move(work)) {}

  [[nodiscard]] std::string name() const override { return work_.name; }
  [[nodiscard]] int64_t workspace_bytes() const override { return work_.workspace_bytes; }
  [[nodiscard]] int64_t shared_bytes() const override { return work_.shared_bytes; }
  void run(Stream& stream, Addresses operands, void* workspace) override {
    work_.run(CudaStream::of(stream), operands, workspace);
  }

 private:
  BoundWork work_;
};

class SimpleKernel final : public Kernel {
 public:
  explicit SimpleKernel(std::function<BoundWork(SymbolValues)> bind) : bind_(std::move(bind)) {}

  [[nodiscard]] std::unique_ptr<Launch> bind(SymbolValues symbols) const override {
    return std::make_unique<SimpleLaunch>(bind_(symbols));
  }

 private:
  std::function<BoundWork(SymbolValues)> bind_;
};

class SimpleTunable final : public TunableKernel {
 public:
  explicit SimpleTunable(std::function<std::vector<BoundWork>(SymbolValues)> bind) : bind_(std::move(bind)) {}

  [[nodiscard]] std::unique_ptr<Launch> bind(SymbolValues symbols) const override {
    return std::move(bind_all(symbols, 1).front());
  }

  [[nodiscard]] std::vector<std::unique_ptr<Launch>> bind_all(SymbolValues symbols, size_t most) const override {
    std::vector<std::unique_ptr<Launch>> launches;
    for (BoundWork& work : bind_(symbols)) {
      launches.push_back(std::make_unique<SimpleLaunch>(std::move(work)));
      if (launches.size() >= most) break;
    }
    return launches;
  }

 private:
  std::function<std::vector<BoundWork>(SymbolValues)> bind_;
};

}  // namespace

std::unique_ptr<Kernel> simple_kernel(std::function<BoundWork(SymbolValues)> bind) {
  return std::make_unique<SimpleKernel>(std::move(bind));
}

std::unique_ptr<Kernel> tunable_kernel(std::function<std::vector<BoundWork>(SymbolValues)> bind) {
  return std::make_unique<SimpleTunable>(std::move(bind));
}

std::string_view type_tag(DType dtype) {
  switch (dtype) {
    case DType::F16: return "F16";
    case DType::BF16: return "BF16";
    case DType::F32: return "F32";
    case DType::F64: return "F64";
    case DType::I32: return "I32";
    case DType::I64: return "I64";
    default: fail(ErrorCode::Internal, "internal error: no GPU kernel is compiled for {}", dtype);
  }
}

}  // namespace keel::cuda
