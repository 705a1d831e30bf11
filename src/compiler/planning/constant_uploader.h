// Computes a plan's constants and copies them to a GPU. Weights that need no change go straight from their file, and
// large ones are computed, laid out and copied by several threads, since one cannot keep the bus busy.
#pragma once

#include <memory>
#include <vector>

#include "base/thread_pool.h"
#include "compiler/planning/uploaded_weights.h"
#include "ir/graph.h"

namespace keel::compiler {

class ConstantUploader {
 public:
  ConstantUploader(Device& device, Stream& stream, UploadedWeights& weights);

  // As reference::evaluate_constant, but the result may be unaligned and lie in a file's mapping.
  Tensor evaluate(Ref value);
  std::shared_ptr<void> upload(const Tensor& tensor);

 private:
  // Writes the elements of `value` to `to`, in its type.
  void write(Ref value, const Tensor& to);
  // Of a value that is no view of another.
  Tensor compute(Ref value);
  void in_parallel(int64_t tasks, FunctionRef<void(int64_t task, int seat)> work);

  Device& device_;
  Stream& stream_;
  UploadedWeights& weights_;
  int threads_;
  std::unique_ptr<ThreadTeam> team_;
};

}  // namespace keel::compiler
