// The operations of plan/operations.h, computed plainly in double precision. Inputs come in the operation's order.
#pragma once

#include <utility>

#include "backend/runner.h"

namespace keel::test {

// One element of the output, by its row-major index.
double expected(const operation::MatMul& op, const Sizes& sizes, const Inputs& inputs, int64_t index);
double expected(const operation::Conv& op, const Sizes& sizes, const Inputs& inputs, int64_t index);
double expected(const operation::DepthwiseConv& op, const Sizes& sizes, const Inputs& inputs, int64_t index);

// The least and the greatest value that such an element may have, given float32's rounding errors and ties.
std::pair<double, double> expected_range(const operation::IntegerProduct& op, const Sizes& sizes, const Inputs& inputs,
                                         int64_t index);

// One output row, by its index among batch x queries x heads.
std::vector<double> expected_row(const operation::Attention& op, const Sizes& sizes, const Inputs& inputs, int64_t row);

// The whole output.
Array expected(const operation::Norm& op, const Sizes& sizes, const Inputs& inputs);
// A norm with groups and constant sizes, whose activation is a Clip with only a lower bound, and its whole output.
operation::Norm clipped_group_norm(DType input, DType output, int64_t images, int64_t pixels, int64_t columns,
                                   int64_t groups);
Array expected_groups(const operation::Norm& op, const Inputs& inputs);
Array expected(const operation::Softmax& op, const Sizes& sizes, const Inputs& inputs);
Array expected(const operation::Sort& op, const Sizes& sizes, const Inputs& inputs);
Array expected(const operation::CumSum& op, const Sizes& sizes, const Inputs& inputs);
Array expected(const operation::Scatter& op, const Sizes& sizes, const Inputs& inputs);
Array expected(const operation::NonMaxSuppression& op, const Sizes& sizes, const Inputs& inputs);

// One axis of a strided operand.
struct Axis {
  Dim extent, stride;
};

// Random in [-limit, limit) at each position of the axes, and poison in the gaps between.
Array strided_array(Random& random, DType dtype, const std::vector<Axis>& axes, const Sizes& sizes, double limit = 1);

}  // namespace keel::test
