// The loop interpreter's float32 maps and folds, as tile.h defines them.
#pragma once

#include <array>
#include <limits>

#include "backends/cpu/kernels/simd/bytes.h"
#include "backends/cpu/kernels/simd/rows.h"
#include "base/scalar_math.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

template <MapOp Op>
HWY_INLINE Vector apply_unary(Vector x) {
  if constexpr (Op == MapOp::Neg) return hn::Neg(x);
  if constexpr (Op == MapOp::Abs) return hn::Abs(x);
  if constexpr (Op == MapOp::Floor) return hn::CopySign(hn::Floor(x), x);
  if constexpr (Op == MapOp::Ceil) return hn::CopySign(hn::Ceil(x), x);
  if constexpr (Op == MapOp::RoundEven) return hn::CopySign(hn::Round(x), x);
  if constexpr (Op == MapOp::Sqrt) return hn::Sqrt(x);
  if constexpr (Op == MapOp::Exp) return exp(x);
  if constexpr (Op == MapOp::Erf) return erf(x);
  if constexpr (Op == MapOp::Tanh) return tanh(x);
  if constexpr (Op == MapOp::Sigmoid) return sigmoid(x);
}

// Flags travel in float vectors as bit patterns.
HWY_INLINE Vector to_flags(hn::Mask<Floats> mask) {
  return hn::IfThenElseZero(mask, hn::BitCast(kFloats, hn::Set(kIntegers, 1)));
}

template <MapOp Op>
HWY_INLINE Vector apply_binary(Vector a, Vector b) {
  if constexpr (Op == MapOp::Add) return a + b;
  if constexpr (Op == MapOp::Sub) return a - b;
  if constexpr (Op == MapOp::Mul) return a * b;
  if constexpr (Op == MapOp::Div) return a / b;
  if constexpr (Op == MapOp::Min) return hn::IfThenElse(hn::IsNaN(a), a, lesser(a, b));
  if constexpr (Op == MapOp::Max) return hn::IfThenElse(hn::IsNaN(a), a, greater(a, b));
  if constexpr (Op == MapOp::Equal) return to_flags(a == b);
  if constexpr (Op == MapOp::Less) return to_flags(a < b);
  if constexpr (Op == MapOp::LessEqual) return to_flags(a <= b);
}

// The two kinds of row that an input can have.
struct DenseRow {
  const float* data;

  HWY_INLINE DenseRow(const Rows& rows, int64_t row) : data(rows.row<float>(row)) {}
  [[nodiscard]] HWY_INLINE Vector at(int64_t i, auto access) const { return access.read(data + i); }
};

struct UniformRow {
  Vector value;

  HWY_INLINE UniformRow(const Rows& rows, int64_t row) : value(splat(*rows.row<float>(row))) {}
  [[nodiscard]] HWY_INLINE Vector at(int64_t /*position*/, auto /*access*/) const { return value; }
};

template <MapOp Op>
KEEL_INTERLEAVED void map_unary(const Tile& tile) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    transform_row(tile.inputs[0].row<float>(row), tile.output.row<float>(row), tile.columns,
                  [](Vector x) { return apply_unary<Op>(x); });
  }
}

template <MapOp Op, class First, class Second>
HWY_INLINE void map_rows(const Tile& shared) {
  const Tile tile = shared;  // a copy, which no vector store can alias
  for (int64_t row = 0; row < tile.rows; ++row) {
    const First a(tile.inputs[0], row);
    const Second b(tile.inputs[1], row);
    auto* y = tile.output.row<float>(row);
    const auto body = [&](int64_t i, auto access) {
      access.write(apply_binary<Op>(a.at(i, access), b.at(i, access)), y + i);
    };
    int64_t i = 0;
    for (; i + (4 * kLanes) <= tile.columns; i += 4 * kLanes) {
#pragma GCC unroll 4
      for (int64_t step = 0; step < 4; ++step) body(i + (step * kLanes), Whole{});
    }
    for_each_vector(tile.columns - i, [&](int64_t j, auto access) { body(i + j, access); });
  }
}

template <MapOp Op>
HWY_FLATTEN void map_binary(const Tile& tile) {
  if (tile.inputs[0].uniform) {
    map_rows<Op, UniformRow, DenseRow>(tile);
  } else if (tile.inputs[1].uniform) {
    map_rows<Op, DenseRow, UniformRow>(tile);
  } else {
    map_rows<Op, DenseRow, DenseRow>(tile);
  }
}

// Calls `body` with a row of whichever kind the input has.
template <class Body>
HWY_INLINE void with_row(const Rows& rows, int64_t row, const Body& body) {
  if (rows.uniform) {
    body(UniformRow(rows, row));
  } else {
    body(DenseRow(rows, row));
  }
}

inline HWY_FLATTEN void map_select(const Tile& tile) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    auto* y = tile.output.row<float>(row);
    if (tile.inputs[0].uniform) {
      with_row(tile.inputs[*tile.inputs[0].row<Flag>(row) != 0 ? 1 : 2], row, [&](auto chosen) {
        for_each_vector(tile.columns, [=](int64_t i, auto access) { access.write(chosen.at(i, access), y + i); });
      });
      continue;
    }
    const DenseRow flags(tile.inputs[0], row);
    with_row(tile.inputs[1], row, [&](auto if_true) {
      with_row(tile.inputs[2], row, [&](auto if_false) {
        for_each_vector(tile.columns, [=](int64_t i, auto access) {
          const auto is_false = hn::BitCast(kIntegers, flags.at(i, access)) == hn::Zero(kIntegers);
          access.write(hn::IfThenElse(hn::RebindMask(kFloats, is_false), if_false.at(i, access), if_true.at(i, access)),
                       y + i);
        });
      });
    });
  }
}

struct Extremes {
  float least, greatest;
};

// NaNs are looked for beside the chains of comparisons, in two vectors at a time.
HWY_INLINE Extremes extremes_of(const float* x, int64_t count) {
  std::array<Vector, 2> least{splat(*x), splat(*x)};
  std::array<Vector, 2> greatest = least;
  auto has_nan = hn::MaskFalse(kFloats);
  const auto take = [&](int chain, Vector a, Vector b) {
    has_nan = hn::Or(has_nan, hn::IsEitherNaN(a, b));
    least[chain] = lesser(least[chain], lesser(a, b));
    greatest[chain] = greater(greatest[chain], greater(a, b));
  };
  int64_t i = 0;
  for (; i + (4 * kLanes) <= count; i += 4 * kLanes) {
    take(0, load(x + i), load(x + i + kLanes));
    take(1, load(x + i + (2 * kLanes)), load(x + i + (3 * kLanes)));
  }
  for_each_vector(count - i, [&](int64_t j, auto access) {
    const Vector rest = access.or_else(access.read(x + i + j), splat(*x));
    take(0, rest, rest);
  });
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  if (!hn::AllFalse(kFloats, has_nan)) return {kNan, kNan};
  return {hn::ReduceMin(kFloats, lesser(least[0], least[1])),
          hn::ReduceMax(kFloats, greater(greatest[0], greatest[1]))};
}

inline HWY_FLATTEN void fold_extremes(const Tile& tile) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    const Extremes found = extremes_of(tile.inputs[0].row<float>(row), tile.columns);
    float& least = *tile.output.row<float>(row);
    float& greatest = *tile.inputs[1].row<float>(row);
    least = scalar::apply(MapOp::Min, least, found.least);
    greatest = scalar::apply(MapOp::Max, greatest, found.greatest);
  }
}

template <ReduceOp Op>
HWY_FLATTEN void fold_tile(const Tile& tile) {
  constexpr MapOp kCombiner = combiner(Op);
  if (!tile.output.uniform) {
    map_rows<kCombiner, DenseRow, DenseRow>(
        {tile.rows, tile.columns, kCombiner, tile.output, {tile.output, tile.inputs[0]}});
    return;
  }
  for (int64_t row = 0; row < tile.rows; ++row) {
    const float* x = tile.inputs[0].row<float>(row);
    float& total = *tile.output.row<float>(row);
    if constexpr (Op == ReduceOp::Sum) {
      total +=
          hn::ReduceSum(kFloats, reduce_lanes(
                                     tile.columns, splat(0), [=](int64_t i, auto access) { return access.read(x + i); },
                                     [](Vector a, Vector b) { return a + b; }));
    } else {
      const Extremes found = extremes_of(x, tile.columns);
      total = scalar::apply(kCombiner, total, Op == ReduceOp::Min ? found.least : found.greatest);
    }
  }
}

template <class Byte>
HWY_FLATTEN void quantise_tile(const Tile& tile) {
  const Vector low = splat(std::numeric_limits<Byte>::min());
  const Vector high = splat(std::numeric_limits<Byte>::max());
  for (int64_t row = 0; row < tile.rows; ++row) {
    const DenseRow x(tile.inputs[0], row);
    const Vector scale = UniformRow(tile.inputs[1], row).value;
    const Vector zero_point = UniformRow(tile.inputs[2], row).value;
    auto* y = tile.output.row<uint8_t>(row);
    for_each_vector(tile.columns, [&](int64_t i, auto access) {
      const Vector steps = clip(hn::Round(x.at(i, access) / scale) + zero_point, low, high);
      narrow(hn::ConvertInRangeTo(kIntegers, hn::IfThenZeroElse(hn::IsNaN(steps), steps)), y + i, access);
    });
  }
}

inline TileFunction map_function(MapOp op) {
  switch (op) {
    case MapOp::Neg: return map_unary<MapOp::Neg>;
    case MapOp::Abs: return map_unary<MapOp::Abs>;
    case MapOp::Floor: return map_unary<MapOp::Floor>;
    case MapOp::Ceil: return map_unary<MapOp::Ceil>;
    case MapOp::RoundEven: return map_unary<MapOp::RoundEven>;
    case MapOp::Sqrt: return map_unary<MapOp::Sqrt>;
    case MapOp::Exp: return map_unary<MapOp::Exp>;
    case MapOp::Erf: return map_unary<MapOp::Erf>;
    case MapOp::Tanh: return map_unary<MapOp::Tanh>;
    case MapOp::Sigmoid: return map_unary<MapOp::Sigmoid>;
    case MapOp::Add: return map_binary<MapOp::Add>;
    case MapOp::Sub: return map_binary<MapOp::Sub>;
    case MapOp::Mul: return map_binary<MapOp::Mul>;
    case MapOp::Div: return map_binary<MapOp::Div>;
    case MapOp::Min: return map_binary<MapOp::Min>;
    case MapOp::Max: return map_binary<MapOp::Max>;
    case MapOp::Equal: return map_binary<MapOp::Equal>;
    case MapOp::Less: return map_binary<MapOp::Less>;
    case MapOp::LessEqual: return map_binary<MapOp::LessEqual>;
    case MapOp::Select: return map_select;
    default: return nullptr;
  }
}

inline TileFunction fold_function(ReduceOp op) {
  switch (op) {
    case ReduceOp::Sum: return fold_tile<ReduceOp::Sum>;
    case ReduceOp::Min: return fold_tile<ReduceOp::Min>;
    case ReduceOp::Max: return fold_tile<ReduceOp::Max>;
    case ReduceOp::Product: break;
  }
  return nullptr;
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
