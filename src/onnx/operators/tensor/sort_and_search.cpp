#include "onnx/operators/tensor/sort_and_search.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>

namespace keel::onnx {
namespace {

// A binary search, in as many steps for every element.
template <class T>
Value searched(const std::vector<T>& keys, DType dtype, Value x) {
  Builder& builder = x.builder();
  const auto count = std::ssize(keys);
  std::map<T, int64_t> last_of;
  int64_t last_nan = count;
  for (int64_t i = 0; i < count; ++i) (std::isnan(keys[i]) ? last_nan : last_of[keys[i]]) = i;
  Value result = broadcast(builder.size(count), x.shape());
  if (!last_of.empty()) {
    std::vector<T> sorted;
    Integers positions;
    for (const auto& [key, position] : last_of) {
      sorted.push_back(key);
      positions.push_back(position);
    }
    const auto padded = static_cast<int64_t>(std::bit_ceil(sorted.size()));
    sorted.resize(padded, last_of.rbegin()->first);
    positions.resize(padded, last_of.rbegin()->second);
    const Value table = builder.constant(Tensor::of(dtype, {padded}, sorted));
    Value place = broadcast(builder.size(0), x.shape());
    for (int64_t step = padded / 2; step > 0; step /= 2) {
      const Value further = place + builder.size(step);
      place = where(at_most(take(table, 0, further), x), further, place);
    }
    result = where(equal(take(table, 0, place), x),
                   take(builder.constant(Tensor::of(DType::I64, {padded}, positions)), 0, place), result);
  }
  return last_nan < count ? where(is_nan(x), builder.size(last_nan), result) : result;
}

// One look-up, where the keys lie close together, as the ids of a vocabulary do. Absent if they do not.
Value by_direct_table(const Integers& keys, Value x) {
  constexpr uint64_t kMostEntriesForAKey = 4;
  if (keys.empty()) return {};
  const auto [least, greatest] = std::ranges::minmax(keys);
  const uint64_t range = static_cast<uint64_t>(greatest) - static_cast<uint64_t>(least);
  if (range >= kMostEntriesForAKey * keys.size()) return {};
  // Counted from the end, so that the 0 of a missing key gives the number of keys.
  Integers positions(range + 1);
  for (int64_t i = 0; i < std::ssize(keys); ++i) positions[keys[i] - least] = i - std::ssize(keys);
  Builder& builder = x.builder();
  const Value table = builder.constant(Tensor::of(DType::I64, {std::ssize(positions)}, positions));
  return gather(table, 0, x - builder.constant(Tensor::of(DType::I64, {}, Integers{least}))) +
         builder.size(std::ssize(keys));
}

}  // namespace

Value sort_order(Value rows, bool descending, const Dim& keep) {
  Value keys = cast(rows, kernel_type(rows.dtype()));
  if (rows.dtype() == DType::U64)
    keys = binary(MapOp::Xor, keys, static_cast<double>(std::numeric_limits<int64_t>::min()));
  return slice(rows.builder().add(op::Sort{descending, keep}, {keys}, {DType::I64, rows.shape()}), 1, 0, keep);
}

Value sort_order(Value vector) { return flat(sort_order(with_unit_axis(vector, 0), false, vector.dim(0))); }

Value true_positions(NodeContext& node, Value mask) {
  Value& positions = node.scope().true_positions_of(flat(mask));
  if (positions) return positions;
  const Values found =
      node.builder().append(op::NonZero{}, {flat(mask)}, {{DType::I64, {mask.size()}}, {DType::I64, {1}}});
  positions = slice(found[0], 0, 0, read_dims(node.scope(), found[1], {0, kDimLimit})[0]);
  return positions;
}

Value running_sums(Value x) {
  const Value terms = along_axis(x, 1, 3);
  return flat(x.builder().add(op::CumSum{}, {terms}, terms.type()));
}

Value reduce_all(ReduceOp op, Value x) { return reshape(reduce(op, flat(x), {0}), {}); }

Value scattered(const Dim& rows, Value positions, Value updates, std::optional<ReduceOp> combine) {
  Builder& builder = updates.builder();
  const Dim columns = product(subshape(updates.shape(), 1, updates.rank()));
  const Value zeros = broadcast(builder.scalar(updates.dtype(), 0), {rows, columns});
  const Value filled = builder.add(
      op::Scatter{combine}, {zeros, reshape(positions, {updates.dim(0)}), reshape(updates, {updates.dim(0), columns})},
      zeros.type());
  return reshape(filled, with_dim(updates.shape(), 0, rows));
}

Value position_among(const Tensor& keys, Value x) {
  if (is_float(keys.dtype()) != is_float(x.dtype()))
    fail(ErrorCode::InvalidModel, "its keys are {}, but its input is {}", keys.dtype(), x.dtype());
  if (is_float(x.dtype())) return searched(keys.reals(), DType::F64, cast(x, DType::F64));
  const Value direct = by_direct_table(keys.integers(), cast(x, DType::I64));
  return direct ? direct : searched(keys.integers(), DType::I64, cast(x, DType::I64));
}

}  // namespace keel::onnx
