// What is made of a classifier's scores: probabilities, and the best classes.
#pragma once

#include <vector>

#include "tools/common/host_tensor.h"

namespace keelrt::tools::images {

// In place. Fails unless the row is floats with one for each class.
void apply_softmax(const TensorView& row);

// Finds the top k values; of equal ones the first wins. Its views, "class" and "score", last until the next call.
class TopK {
 public:
  std::vector<TensorView> of(const TensorView& row, int64_t count);

 private:
  std::vector<float> values_;
  std::vector<int64_t> places_;
  std::vector<float> scores_;
};

// One entry of the first axis.
TensorView row_at(const TensorView& output, int64_t row);

}  // namespace keelrt::tools::images
