// The names of the element-wise functions, reductions and activations. scalar_math.h defines what they compute.
// This header has no dependencies, so that GPU kernels can include it.
#pragma once

#include <cstdint>

namespace keel {

// Ordered by the number of operands; arity() relies on it.
enum class MapOp : std::uint8_t {
  Neg,
  Abs,
  Not,  // logical on Bool, bitwise on integers; so are And, Or and Xor
  // Floating point only, from here to Add.
  Floor,
  Ceil,
  RoundEven,
  Sqrt,
  Exp,
  Log,
  Log1p,
  Erf,
  Tanh,
  Sigmoid,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Asinh,
  Acosh,
  Atanh,
  // Two operands of one type. Integers wrap, and an integer divided by zero gives 0.
  Add,
  Sub,
  Mul,
  Div,  // integers round towards zero
  Rem,  // has the sign of the dividend
  Pow,  // floating point only
  Min,  // Min and Max return NaN if either operand is NaN
  Max,
  And,
  Or,
  Xor,
  ShiftLeft,   // a count outside [0, width) gives 0
  ShiftRight,  // logical; a count outside [0, width) gives 0
  // Two operands of one type; the result is Bool.
  Equal,
  Less,
  LessEqual,
  // A Bool, then the values for true and for false.
  Select,
};

constexpr int arity(MapOp op) {
  if (op == MapOp::Select) return 3;
  return op >= MapOp::Add ? 2 : 1;
}

constexpr bool is_comparison(MapOp op) { return op >= MapOp::Equal && op <= MapOp::LessEqual; }
constexpr bool is_float_only(MapOp op) { return (op >= MapOp::Floor && op < MapOp::Add) || op == MapOp::Pow; }

// Over no elements they give 0, 1, the type's greatest value (or infinity) and its least.
enum class ReduceOp : std::uint8_t { Sum, Product, Min, Max };

constexpr MapOp combiner(ReduceOp op) {
  switch (op) {
    case ReduceOp::Sum: return MapOp::Add;
    case ReduceOp::Product: return MapOp::Mul;
    case ReduceOp::Min: return MapOp::Min;
    case ReduceOp::Max: break;
  }
  return MapOp::Max;
}

enum class ActivationKind : std::uint8_t {
  None,
  Clip,       // min(max(x, alpha), beta); ReLU is alpha = 0, beta = infinity
  LeakyRelu,  // x < 0 ? alpha * x : x
  Gelu,       // x / 2 * (1 + erf(x / sqrt(2)))
  GeluTanh,   // x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))
  Sigmoid,
  Silu,       // x * sigmoid(x)
  HardSwish,  // x * min(max(x / 6 + 1 / 2, 0), 1)
  Tanh,
};

// What a matmul or convolution applies to its result before storing it. NaN stays NaN.
struct Activation {
  ActivationKind kind = ActivationKind::None;
  float alpha = 0;
  float beta = 0;

  friend constexpr bool operator==(const Activation& a, const Activation& b) {
    return a.kind == b.kind && a.alpha == b.alpha && a.beta == b.beta;
  }
};

}  // namespace keel
