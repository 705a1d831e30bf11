#include "backend/oracles.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/scalar_math.h"

namespace keel::test {
namespace {

using operation::kBias;
using operation::kInput;
using operation::kResidual;
using operation::kWeights;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

const Array& operand(const Inputs& inputs, size_t index) {
  const std::optional<Array>& input = inputs.at(index);
  if (!input) fail(ErrorCode::Internal, "the test lacks operand {}", index);
  return *input;
}

double finish(const operation::Epilogue& epilogue, double sum, const Inputs& inputs, int64_t channel, int64_t index) {
  double y = epilogue.scale * sum;
  if (epilogue.has_bias) y += operand(inputs, kBias).at(channel);
  const double residual = epilogue.has_residual ? operand(inputs, kResidual).at(index) : 0;
  if (!epilogue.is_late()) return scalar::activate(epilogue.activation, y + residual);
  y = scalar::activate(epilogue.activation, y);
  return epilogue.role == ResidualRole::LateFactor ? y * residual : y + residual;
}

// Calls `visit(input pixel, tap)` for each tap of an output pixel that falls inside the image.
void for_each_tap(const std::array<operation::WindowAxis, 2>& window, const Sizes& sizes, int64_t pixel,
                  FunctionRef<void(int64_t, int64_t)> visit) {
  const auto& [rows, columns] = window;
  const int64_t height = rows.input.evaluate(sizes);
  const int64_t width = columns.input.evaluate(sizes);
  const int64_t out_height = rows.output.evaluate(sizes);
  const int64_t out_width = columns.output.evaluate(sizes);
  const int64_t image = pixel / out_width / out_height;
  const int64_t top = (pixel / out_width % out_height * rows.stride) - rows.pad.evaluate(sizes);
  const int64_t left = (pixel % out_width * columns.stride) - columns.pad.evaluate(sizes);
  for (int64_t tap = 0; tap < rows.taps * columns.taps; ++tap) {
    const int64_t y = top + (tap / columns.taps * rows.dilation);
    const int64_t x = left + (tap % columns.taps * columns.dilation);
    if (y >= 0 && y < height && x >= 0 && x < width) visit((((image * height) + y) * width) + x, tap);
  }
}

void softmax_in_place(std::vector<double>& row) {
  double greatest = -kInfinity;
  for (const double value : row) greatest = std::max(greatest, value);
  for (double& value : row) value = std::exp(value - greatest);
  const double sum = std::accumulate(row.begin(), row.end(), 0.0);
  for (double& value : row) value /= sum;
}

Array map_rows(const Array& x, DType output, int64_t columns, FunctionRef<void(std::vector<double>&)> transform) {
  Array y(output, x.size());
  std::vector<double> row(columns);
  for (int64_t start = 0; start < x.size(); start += columns) {
    for (int64_t i = 0; i < columns; ++i) row[i] = x.at(start + i);
    transform(row);
    for (int64_t i = 0; i < columns; ++i) y.set(start + i, row[i]);
  }
  return y;
}

// y[to] = op(y[to], x[from])
void combine_into(MapOp op, Array& y, int64_t to, const Array& x, int64_t from) {
  if (is_float(y.dtype())) {
    y.set(to, scalar::apply(op, y.at(to), x.at(from)));
  } else {
    y.set_integer(to, scalar::apply(op, y.integer_at(to), x.integer_at(from)));
  }
}

int32_t integer_sum(const operation::IntegerProduct& op, const Sizes& sizes, const Inputs& inputs, int64_t index) {
  using Op = operation::IntegerProduct;
  const operation::Conv& conv = op.conv;
  const int64_t channels = conv.groups * conv.out_channels;
  const int64_t channel = index % channels;
  const int64_t taps = conv.window[0].taps * conv.window[1].taps;
  const int64_t zero_point = op.has_weight_zero_points ? operand(inputs, Op::kWeightZeroPoints).integer_at(channel) : 0;
  std::vector<int64_t> pixels(taps, -1);
  for_each_tap(conv.window, sizes, index / channels, [&](int64_t pixel, int64_t tap) { pixels[tap] = pixel; });
  int64_t sum = operand(inputs, Op::kOffsets).integer_at(channel);
  for (int64_t tap = 0; tap < taps; ++tap) {
    const int64_t x = ((pixels[tap] * conv.groups) + (channel / conv.out_channels)) * conv.in_channels;
    const int64_t w = op.depthwise ? (tap * channels) + channel : ((channel * taps) + tap) * conv.in_channels;
    for (int64_t i = 0; i < conv.in_channels; ++i) {
      sum += (pixels[tap] < 0 ? op.padding : operand(inputs, kInput).integer_at(x + i)) *
             (operand(inputs, kWeights).integer_at(w + i) - zero_point);
    }
  }
  return static_cast<int32_t>(sum);
}

double onto(const Grid& grid, double x) {
  if (!grid.is_quantised()) return x;
  return std::clamp<double>(std::nearbyint(x / grid.scale) + grid.zero_point, grid.least(), grid.greatest());
}

double off(const Grid& grid, double element) { return (element - grid.zero_point) * grid.scale; }

using Box = std::array<float, 4>;

bool overlaps(const Box& a, const Box& b, float threshold) {
  const float area_a = (a[2] - a[0]) * (a[3] - a[1]);
  const float area_b = (b[2] - b[0]) * (b[3] - b[1]);
  if (area_a <= 0 || area_b <= 0) return false;
  const float height = std::max(0.0F, std::min(a[2], b[2]) - std::max(a[0], b[0]));
  const float width = std::max(0.0F, std::min(a[3], b[3]) - std::max(a[1], b[1]));
  const float intersection = height * width;
  return intersection / (area_a + area_b - intersection) > threshold;
}

}  // namespace

std::pair<double, double> expected_range(const operation::IntegerProduct& op, const Sizes& sizes, const Inputs& inputs,
                                         int64_t index) {
  const double sum = integer_sum(op, sizes, inputs, index);
  const auto& [rounding, residual, output] = op.grids;
  if (output.dtype == DType::I32) return {sum, sum};
  const operation::Epilogue& epilogue = op.conv.epilogue;
  const int64_t channel = index % (op.conv.groups * op.conv.out_channels);
  const double scaled = sum * operand(inputs, operation::IntegerProduct::kScales).at(channel);
  const double bias = epilogue.has_bias ? operand(inputs, kBias).at(channel) : 0;
  const double addend = epilogue.has_residual ? off(residual, operand(inputs, kResidual).at(index)) : 0;
  const double error = 2e-6 * (std::abs(scaled) + std::abs(bias) + std::abs(addend) + 1);
  std::pair range{kInfinity, -kInfinity};
  for (double v : {scaled + bias - error, scaled + bias + error}) {
    if (rounding) v = off(*rounding, onto(*rounding, v));
    v = scalar::activate(epilogue.activation, v + addend);
    range = {std::min(range.first, onto(output, v - error)), std::max(range.second, onto(output, v + error))};
  }
  return range;
}

double expected(const operation::MatMul& op, const Sizes& sizes, const Inputs& inputs, int64_t index) {
  const int64_t m = op.m.evaluate(sizes);
  const int64_t n = op.n.evaluate(sizes);
  const int64_t k = op.k.evaluate(sizes);
  const int64_t batch = index / n / m;
  const int64_t a = (batch * op.a_batch_stride.evaluate(sizes)) + (index / n % m * op.a_row_stride.evaluate(sizes));
  const int64_t b = (batch * op.b_batch_stride.evaluate(sizes)) + (index % n * op.b_row_stride.evaluate(sizes));
  const int64_t step = op.b_k_stride.evaluate(sizes);
  const Array& input = operand(inputs, kInput);
  const Array& weights = operand(inputs, kWeights);
  double sum = 0;
  for (int64_t i = 0; i < k; ++i) sum += input.at(a + i) * weights.at(b + (i * step));
  return finish(op.epilogue, sum, inputs, index % n, index);
}

double expected(const operation::Conv& op, const Sizes& sizes, const Inputs& inputs, int64_t index) {
  const int64_t channels = op.groups * op.out_channels;
  const int64_t channel = index % channels;
  const int64_t taps = op.window[0].taps * op.window[1].taps;
  const Array& input = operand(inputs, kInput);
  const Array& weights = operand(inputs, kWeights);
  const int64_t count = op.merged_groups > 1 ? op.merged_channels : op.in_channels;
  const int64_t first = channel % op.out_channels / (op.out_channels / op.merged_groups) * count;
  double sum = 0;
  for_each_tap(op.window, sizes, index / channels, [&](int64_t pixel, int64_t tap) {
    const int64_t x = ((pixel * op.groups) + (channel / op.out_channels)) * op.in_channels;
    const int64_t w = ((channel * taps) + tap) * op.in_channels;
    for (int64_t i = first; i < first + count; ++i) sum += input.at(x + i) * weights.at(w + i);
  });
  return finish(op.epilogue, sum, inputs, channel, index);
}

double expected(const operation::DepthwiseConv& op, const Sizes& sizes, const Inputs& inputs, int64_t index) {
  const int64_t channel = index % op.channels;
  double sum = 0;
  for_each_tap(op.window, sizes, index / op.channels, [&](int64_t pixel, int64_t tap) {
    sum += operand(inputs, kInput).at((pixel * op.channels) + channel) *
           operand(inputs, kWeights).at((tap * op.channels) + channel);
  });
  return finish(op.epilogue, sum, inputs, channel, index);
}

std::vector<double> expected_row(const operation::Attention& op, const Sizes& sizes, const Inputs& inputs,
                                 int64_t row) {
  const int64_t heads = op.heads.evaluate(sizes);
  const int64_t queries = op.queries.evaluate(sizes);
  const int64_t query = row / heads % queries;
  const auto start = [&](const operation::HeadStrides& strides, int64_t position, int64_t group = 1) {
    return (row / heads / queries * strides.batch.evaluate(sizes)) + (position * strides.row.evaluate(sizes)) +
           (row % heads / group * strides.head.evaluate(sizes));
  };
  const Array& q = operand(inputs, 0);
  const Array& k = operand(inputs, 1);
  const Array& v = operand(inputs, 2);
  const int64_t q_start = start(op.q, query);
  const int64_t group = op.group.evaluate(sizes);
  const int64_t keys = op.keys.evaluate(sizes);
  const auto sample = [&](int64_t column) {
    return operand(inputs, 5).integer_at((row / heads / queries * 2) + column);
  };
  const int64_t length = op.has_lengths ? sample(1) : keys;
  const int64_t position =
      op.has_lengths ? std::min(sample(0) + query, length - 1) : op.first_position.evaluate(sizes) + query;
  const auto bias_of = [&](int64_t key) {
    if (key >= length || position - key > op.window.behind || key - position > op.window.ahead) return -kInfinity;
    return op.bias ? operand(inputs, 3).at(start(*op.bias, query) + key) : 0;
  };
  std::vector<double> scores(keys);
  for (int64_t key = 0; key < keys; ++key) {
    const int64_t k_start = start(op.k, key, group);
    for (int64_t i = 0; i < op.depth; ++i) scores[key] += op.scale * q.at(q_start + i) * k.at(k_start + i);
    if (op.softcap != 0) scores[key] = op.softcap * std::tanh(scores[key] / op.softcap);
    scores[key] = bias_of(key) + (bias_of(key) <= kHidingBias ? 0 : scores[key]);
  }
  if (op.has_sinks) scores.push_back(operand(inputs, 4).at(row % heads));
  std::vector<double> y(op.value_depth);
  if (op.zeroed == ZeroedQueries::Masked && std::ranges::count(scores, -kInfinity) == std::ssize(scores)) return y;
  softmax_in_place(scores);
  if (op.zeroed == ZeroedQueries::Undefined && !scores.empty() && std::isnan(scores[0])) return y;
  for (int64_t key = 0; key < keys; ++key) {
    if (scores[key] == 0 && bias_of(key) <= kHidingBias) continue;
    const int64_t v_start = start(op.v, key, group);
    for (int64_t i = 0; i < op.value_depth; ++i) y[i] += scores[key] * v.at(v_start + i);
  }
  return y;
}

Array expected(const operation::Norm& op, const Sizes& sizes, const Inputs& inputs) {
  return map_rows(operand(inputs, 0), op.output, op.columns.evaluate(sizes), [&](std::vector<double>& row) {
    const auto count = static_cast<double>(row.size());
    const double mean = op.centred ? std::accumulate(row.begin(), row.end(), 0.0) / count : 0;
    double variance = 0;
    for (const double value : row) variance += (value - mean) * (value - mean) / count;
    for (int64_t i = 0; i < std::ssize(row); ++i) {
      row[i] = (row[i] - mean) / std::sqrt(variance + op.epsilon);
      if (inputs[1]) row[i] *= operand(inputs, 1).at(i);
      if (inputs[2]) row[i] += operand(inputs, 2).at(i);
    }
  });
}

operation::Norm clipped_group_norm(DType input, DType output, int64_t images, int64_t pixels, int64_t columns,
                                   int64_t groups) {
  return {
      input, output, images * pixels, columns, 1e-3F, true, {{pixels, groups, {ActivationKind::Clip, -0.5F, 1e9F}}}};
}

Array expected_groups(const operation::Norm& op, const Inputs& inputs) {
  const Array& x = *inputs[0];
  const int64_t pixels = op.grouping->pixels.value();
  const int64_t columns = op.columns.value();
  const int64_t width = columns / op.grouping->groups;
  Array y(op.output, x.size());
  for (int64_t group = 0; group < x.size() / pixels / width; ++group) {
    const int64_t first = (group * width / columns * pixels * columns) + (group * width % columns);
    const auto at = [&](int64_t i) { return first + (i / width * columns) + (i % width); };
    Array row(DType::F64, pixels * width);
    for (int64_t i = 0; i < row.size(); ++i) row.set(i, x.at(at(i)));
    row = expected(operation::Norm{DType::F64, DType::F64, 1, row.size(), op.epsilon}, {}, {row, {}, {}});
    for (int64_t i = 0; i < row.size(); ++i) {
      const double scaled = (row.at(i) * inputs[1]->at(at(i) % columns)) + inputs[2]->at(at(i) % columns);
      y.set(at(i), std::max<double>(scaled, op.grouping->activation.alpha));
    }
  }
  return y;
}

Array expected(const operation::Softmax& op, const Sizes& sizes, const Inputs& inputs) {
  return map_rows(operand(inputs, 0), op.dtype, op.columns.evaluate(sizes),
                  [](std::vector<double>& row) { softmax_in_place(row); });
}

Array expected(const operation::Sort& op, const Sizes& sizes, const Inputs& inputs) {
  const Array& keys = operand(inputs, 0);
  const auto is_less = [&](int64_t a, int64_t b) {
    if (!is_float(op.dtype)) return keys.integer_at(a) < keys.integer_at(b);
    return keys.at(a) < keys.at(b) || (!std::isnan(keys.at(a)) && std::isnan(keys.at(b)));
  };
  Array order(DType::I64, keys.size());
  std::vector<int64_t> row(op.columns.evaluate(sizes));
  for (int64_t start = 0; start < keys.size(); start += std::ssize(row)) {
    std::iota(row.begin(), row.end(), start);
    std::ranges::stable_sort(row, [&](int64_t a, int64_t b) { return op.descending ? is_less(b, a) : is_less(a, b); });
    for (int64_t i = 0; i < std::ssize(row); ++i) order.set_integer(start + i, row[i] - start);
  }
  return order;
}

Array expected(const operation::CumSum& op, const Sizes& sizes, const Inputs& inputs) {
  const int64_t length = op.length.evaluate(sizes);
  const int64_t inner = op.inner.evaluate(sizes);
  Array y = operand(inputs, 0);
  for (int64_t i = 0; i < y.size(); ++i) {
    if (i / inner % length != 0) combine_into(MapOp::Add, y, i, y, i - inner);
  }
  return y;
}

Array expected(const operation::Scatter& op, const Sizes& sizes, const Inputs& inputs) {
  const int64_t rows = op.rows.evaluate(sizes);
  const int64_t columns = op.columns.evaluate(sizes);
  const Array& updates = operand(inputs, 2);
  Array y = operand(inputs, 0);
  for (int64_t i = 0; i < updates.size(); ++i) {
    const int64_t row = operand(inputs, 1).integer_at(i / columns);
    if (row < 0 || row >= rows) continue;
    const int64_t to = (row * columns) + (i % columns);
    if (op.combine) {
      combine_into(combiner(*op.combine), y, to, updates, i);
    } else {
      y.copy_element(to, updates, i);
    }
  }
  return y;
}

Array expected(const operation::NonMaxSuppression& op, const Sizes& sizes, const Inputs& inputs) {
  const int64_t count = op.boxes.evaluate(sizes);
  const int64_t limit = op.limit.evaluate(sizes);
  const Array& candidates = operand(inputs, 1);
  const auto threshold = static_cast<float>(operand(inputs, 2).at(0));
  Array result(DType::Bool, candidates.size());
  std::vector<Box> kept;
  for (int64_t i = 0; i < result.size(); ++i) {
    if (i % count == 0) kept.clear();
    Box box{};
    for (int64_t j = 0; j < 4; ++j) box.at(j) = static_cast<float>(operand(inputs, 0).at((4 * i) + j));
    const bool keep = candidates.at(i) != 0 && std::ssize(kept) < limit &&
                      std::ranges::none_of(kept, [&](const Box& other) { return overlaps(box, other, threshold); });
    if (keep) kept.push_back(box);
    result.set_integer(i, keep ? 1 : 0);
  }
  return result;
}

Array strided_array(Random& random, DType dtype, const std::vector<Axis>& axes, const Sizes& sizes, double limit) {
  std::vector<int64_t> offsets = {0};
  for (const Axis& axis : axes) {
    const int64_t stride = axis.stride.evaluate(sizes);
    const int64_t extent = axis.extent.evaluate(sizes);
    if (stride == 0 && extent != 0) continue;
    std::vector<int64_t> longer;
    longer.reserve(offsets.size() * extent);
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < extent; ++i) longer.push_back(offset + (i * stride));
    }
    offsets = std::move(longer);
  }
  Array array(dtype, offsets.empty() ? 0 : offsets.back() + 1);
  for (const int64_t offset : offsets) array.set(offset, random.real(-limit, limit));
  return array;
}

}  // namespace keel::test
