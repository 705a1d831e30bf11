// One call of a caller's callback: it takes the outputs, checks them against what was promised, and keeps a failure.
#pragma once

#include "base/error.h"
#include "frontend/callback.h"
#include "keelrt/operators.h"

namespace keel::session {

struct CallThreads {
  int count = 1;
  bool spins = true;
};

}  // namespace keel::session

struct KeelrtCall {
  // For `create`, which gives no outputs.
  explicit KeelrtCall(keel::session::CallThreads threads) : threads_(threads) {}
  KeelrtCall(keel::session::CallThreads threads, std::span<const KeelrtNodeOutput> outputs,
             std::span<const KeelrtTensor> inputs, const keel::ResultAllocator& allocate)
      : threads_(threads), outputs_(outputs), inputs_(inputs), allocate_(&allocate), results_(outputs.size()) {}

  // The first failure stands.
  void fail(KeelrtStatus status, const char* message);
  void* allocate_output(size_t index, std::span<const int64_t> shape);
  void set_output(size_t index, const KeelrtTensor& tensor);
  void parallel_for(size_t tasks, void (*work)(void*, size_t), void* user_data) const;

  // These two follow the callback, and throw its failure.
  void check() const;
  keel::CallbackResults take_results(const std::vector<keel::CallbackOutput>& wanted);

 private:
  [[nodiscard]] const KeelrtNodeOutput& output(size_t index) const;
  [[nodiscard]] std::string label(size_t index) const;
  void check_shape(size_t index, std::span<const int64_t> shape) const;
  const keel::Tensor& add_result(size_t index, std::span<const int64_t> shape);

  keel::session::CallThreads threads_;
  std::span<const KeelrtNodeOutput> outputs_;
  std::span<const KeelrtTensor> inputs_;
  const keel::ResultAllocator* allocate_ = nullptr;
  std::vector<std::optional<keel::Tensor>> results_;
  std::optional<keel::Error> failure_;
};
