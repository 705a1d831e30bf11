// Seeded programs whose sizes are mostly constant multiples of a vector, which is where a back end widens accesses,
// shares bounds tests between lanes, tiles transpositions and unrolls windows.
#include <algorithm>
#include <array>
#include <numeric>

#include "backend/loop_cases.h"

namespace keel::test {
namespace {

using enum DType;
using enum MapOp;

// The value of symbol(0) at which a case is largest.
constexpr int64_t kLargestSymbol = 5;

class LayoutMaker {
 public:
  explicit LayoutMaker(DType index_type) : index_type_(index_type) {}

  LoopCase make(int number) {
    const int64_t rank = random_.integer(1, 3);
    const int64_t reduced_rank = number % 2 == 0 ? 0 : random_.integer(1, 2);
    choose_extents(rank + reduced_rank);
    const std::vector<Dim> kept(extents_.begin(), extents_.begin() + rank);
    LoopBuilder b(formatted("layout {}", number), kept, {extents_.begin() + rank, extents_.end()});

    const DType dtype = pick({U8, I16, F16, BF16, F32, I32, I64, F64});
    const DType type = is_float(dtype) ? register_type(dtype) : I64;
    const auto first = b.convert(load(b, dtype), type);
    const auto sum = b.apply(Add, {first, b.convert(load(b, pick({dtype, I8, F32})), type)});
    // Floats take an exact reduction, so that every case can be compared exactly.
    const auto result = reduced_rank == 0 ? sum : b.reduce(is_float(type) ? ReduceOp::Max : ReduceOp::Sum, sum);
    b.convert(result, register_type(dtype));
    if (random_.integer(0, 2) == 0) {
      const auto [size, offset] = layout(kept, false);
      b.store(size, offset);
    }
    return b.finish(dtype, {{1}, {kLargestSymbol}});
  }

 private:
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_.integer(0, std::ssize(choices) - 1)];
  }

  void choose_extents(int64_t rank) {
    extents_.clear();
    for (int64_t points = 1; std::ssize(extents_) < rank;) {
      const Dim extent = pick<Dim>({1, 2, 3, 4, 8, 16, 24, 40, 104, symbol(0), symbol(0) * 8});
      const int64_t largest = extent.evaluate(Sizes{kLargestSymbol});
      if (points * largest > 20000) continue;
      points *= largest;
      extents_.push_back(extent);
    }
  }

  // The size and offset of a tensor whose axes may be permuted, padded, reversed or broadcast.
  std::pair<Dim, loop::Offset> layout(const std::vector<Dim>& extents, bool may_broadcast) {
    std::vector<size_t> order(extents.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (random_.integer(0, 1) == 0) std::swap(order.front(), order[random_.integer(0, std::ssize(order) - 1)]);
    const int64_t start = pick({0, 0, 0, 1, 2, 4, 16});
    loop::Offset offset{.base = start, .strides = std::vector<Dim>(extents.size())};
    Dim stride = 1;
    for (const size_t axis : order) {
      if (may_broadcast && random_.integer(0, 5) == 0) continue;
      const bool reversed = random_.integer(0, 7) == 0;
      offset.strides[axis] = reversed ? -stride : stride;
      if (reversed) offset.base = offset.base + ((extents[axis] - 1) * stride);
      stride = stride * (extents[axis] + pick({0, 0, 0, 1, 4, 8}));
    }
    return {stride + start, offset};
  }

  // A comparison of a position with a bound at or next to the edge of a vector.
  loop::Register guard(LoopBuilder& b) {
    std::vector<Dim> strides(extents_.size());
    strides[random_.integer(0, std::ssize(strides) - 1)] = pick({1, 1, 1, -1, 2});
    const auto position = b.index(index_type_, at(strides, pick({0, 0, -8, -1, 3, 16})));
    const Dim limit = pick<Dim>({0, 1, 3, 4, 7, 8, 9, 15, 16, symbol(0), symbol(0) * 4});
    const auto bound = b.index(index_type_, at({}, limit));
    const MapOp op = pick({Less, LessEqual});
    return random_.integer(0, 1) == 0 ? b.apply(op, {position, bound}) : b.apply(op, {bound, position});
  }

  loop::Register load(LoopBuilder& b, DType dtype) {
    const auto [size, offset] = layout(extents_, true);
    if (random_.integer(0, 1) == 0) return b.load(dtype, size, offset, uniform(1, 100));
    return b.load(dtype, size, offset, uniform(1, 100), guard(b));
  }

  DType index_type_;
  Random random_;
  std::vector<Dim> extents_;
};

}  // namespace

LoopCases layout_cases(DType index_type) {
  LoopCases cases;
  LayoutMaker maker(index_type);
  for (int number = 0; number < 160; ++number) cases.push_back(maker.make(number));

  // Few outputs of long reductions, which several blocks share on a GPU.
  const Dim length = symbol(0);
  for (const bool along_rows : {true, false}) {
    LoopBuilder b(formatted("long sums along {}", along_rows ? "rows" : "columns"), {24}, {length * 8});
    b.reduce(ReduceOp::Sum,
             b.load(I16, length * 192, along_rows ? at({length * 8, 1}) : at({1, 24}), uniform(-99, 99)));
    cases.push_back(b.finish(I32, {{0}, {3}, {9001}}));
  }
  return cases;
}

}  // namespace keel::test
