#include "backends/cuda/loops/scalar_code.h"

#include <bit>

#include "backends/cuda/loops/math_library.h"
#include "base/scalar_math.h"
#include "base/scalar_names.h"

namespace keel::cuda {
namespace {

Operand compare(PtxWriter& ptx, std::string_view relation, DType type, const Operand& a, const Operand& b) {
  return ptx.compute(Width::Predicate, formatted("setp.{}.{}", relation, suffix_of(type)), {a, b});
}

Operand on_bits(PtxWriter& ptx, std::string_view opcode, DType type, std::initializer_list<Operand> operands) {
  return ptx.compute(width_of(type), formatted("{}.{}", opcode, bits_suffix_of(type)), operands);
}

void call(PtxWriter& ptx, const std::string& function, std::string_view bits, const Operands& operands,
          const Operand& result) {
  Operands parameters;
  for (const Operand& operand : operands) {
    parameters.push_back(formatted("operand{}", parameters.size()));
    ptx.line(".param .{} {}", bits, parameters.back());
    ptx.line("st.param.{} [{}], {}", bits, parameters.back(), operand);
  }
  ptx.line(".param .{} result", bits);
  ptx.line("call.uni (result), {}, ({})", function, joined(parameters, ", "));
  ptx.line("ld.param.{} {}, [result]", bits, result);
}

// A function of kernels/math_library.cu.
Operand apply_from_library(PtxWriter& ptx, MapOp op, DType type, const Operands& operands) {
  const std::string function = formatted("keel_{}_{}", op, suffix_of(type));
  return ptx.once(formatted("{} {}", function, joined(operands, ", ")), [&] {
    const std::string_view bits = bits_suffix_of(type);
    const std::string inlined = inline_math_function(function);
    const Operand result = ptx.fresh(width_of(type));
    ptx.append("  {\n");
    if (inlined.empty()) {
      call(ptx, function, bits, operands, result);
    } else {
      // The block declares registers whose names may hide this kernel's.
      ptx.line(".reg .{} operand0, operand1, result", bits);
      for (size_t i = 0; i < operands.size(); ++i) ptx.line("mov.{} operand{}, {}", bits, i, operands[i]);
      ptx.append(inlined);
      ptx.line("mov.{} {}, result", bits, result);
    }
    ptx.append("  }\n");
    return Operands{result};
  })[0];
}

// The explicit rounding keeps the assembler from fusing a product into a sum, which would change results.
Operand apply_float(PtxWriter& ptx, MapOp op, DType type, const Operands& operands) {
  const Operand& a = operands.front();
  const Operand& b = operands.back();
  const auto to_integral = [&](std::string_view mode) {
    return ptx.compute(type, formatted("cvt.{}.{}", mode, suffix_of(type)), {a});
  };
  switch (op) {
    case MapOp::Neg: return ptx.compute(type, "neg", {a});
    case MapOp::Abs: return ptx.compute(type, "abs", {a});
    case MapOp::Floor: return to_integral("rmi");
    case MapOp::Ceil: return to_integral("rpi");
    case MapOp::RoundEven: return to_integral("rni");
    case MapOp::Sqrt: return ptx.compute(type, "sqrt.rn", {a});
    case MapOp::Add: return ptx.compute(type, "add.rn", {a, b});
    case MapOp::Sub: return ptx.compute(type, "sub.rn", {a, b});
    case MapOp::Mul: return ptx.compute(type, "mul.rn", {a, b});
    case MapOp::Div: return ptx.compute(type, "div.rn", {a, b});
    case MapOp::Min:
    case MapOp::Max: {
      const Operand wins = compare(ptx, op == MapOp::Min ? "lt" : "gt", type, a, b);
      return write_select(ptx, type, ptx.compute(DType::Bool, "or", {wins, compare(ptx, "nan", type, a, a)}), a, b);
    }
    default: return apply_from_library(ptx, op, type, operands);
  }
}

// The hardware does not trap on the divisors 0 and -1, but its results for them are unspecified.
Operand divide_integers(PtxWriter& ptx, MapOp op, DType type, const Operand& a, const Operand& b) {
  Operand result = ptx.compute(type, op == MapOp::Div ? "div" : "rem", {a, b});
  if (!is_unsigned(type)) {
    const Operand by_minus_one = op == MapOp::Div ? ptx.compute(type, "neg", {a}) : "0";
    result = write_select(ptx, type, compare(ptx, "eq", type, b, "-1"), by_minus_one, result);
  }
  return write_select(ptx, type, compare(ptx, "eq", type, b, "0"), "0", result);
}

// PTX shifts take an unsigned 32-bit count, and shift everything out when it is the width or more.
Operand shift_count(PtxWriter& ptx, DType type, const Operand& count) {
  if (type == DType::I32) return count;
  return ptx.compute(Width::B32, "cvt.u32.u64", {ptx.compute(DType::U64, "min", {count, "64"})});
}

Operand apply_integer(PtxWriter& ptx, MapOp op, DType type, const Operand& a, const Operand& b) {
  switch (op) {
    case MapOp::Neg: return ptx.compute(type, "sub", {"0", a});
    case MapOp::Abs: return is_unsigned(type) ? a : ptx.compute(type, "abs", {a});
    case MapOp::Not: return on_bits(ptx, "not", type, {a});
    case MapOp::Add: return ptx.compute(type, "add", {a, b});
    case MapOp::Sub: return ptx.compute(type, "sub", {a, b});
    case MapOp::Mul: return ptx.compute(type, "mul.lo", {a, b});
    case MapOp::Div:
    case MapOp::Rem: return divide_integers(ptx, op, type, a, b);
    case MapOp::Min: return ptx.compute(type, "min", {a, b});
    case MapOp::Max: return ptx.compute(type, "max", {a, b});
    case MapOp::And: return on_bits(ptx, "and", type, {a, b});
    case MapOp::Or: return on_bits(ptx, "or", type, {a, b});
    case MapOp::Xor: return on_bits(ptx, "xor", type, {a, b});
    case MapOp::ShiftLeft: return on_bits(ptx, "shl", type, {a, shift_count(ptx, type, b)});
    case MapOp::ShiftRight: return on_bits(ptx, "shr", type, {a, shift_count(ptx, type, b)});
    default: fail(ErrorCode::Internal, "internal error: {} does not apply to {}", op, type);
  }
}

template <class T>
uint64_t bits_of(T value) {
  return std::bit_cast<std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>(value);
}

uint64_t identity_bits(ReduceOp op, DType type) {
  switch (type) {
    case DType::F32: return bits_of(scalar::identity<float>(op));
    case DType::F64: return bits_of(scalar::identity<double>(op));
    case DType::I32: return bits_of(scalar::identity<int32_t>(op));
    case DType::I64: return bits_of(scalar::identity<int64_t>(op));
    default: return scalar::identity<uint64_t>(op);
  }
}

}  // namespace

Operand write_literal(PtxWriter& ptx, DType type, uint64_t bits) {
  return on_bits(ptx, "mov", type, {formatted("{:#x}", size_of(type) == 8 ? bits : bits & 0xffffffffU)});
}

Operand write_select(PtxWriter& ptx, DType type, const Operand& condition, const Operand& if_true,
                     const Operand& if_false) {
  if (type != DType::Bool) return on_bits(ptx, "selp", type, {if_true, if_false, condition});
  const Operand otherwise = ptx.compute(type, "not", {condition});
  const Operand first = ptx.compute(type, "and", {condition, if_true});
  return ptx.compute(type, "or", {first, ptx.compute(type, "and", {otherwise, if_false})});
}

Operand write_apply(PtxWriter& ptx, MapOp op, DType type, const Operands& operands) {
  switch (op) {
    case MapOp::Equal: return compare(ptx, "eq", type, operands[0], operands[1]);
    case MapOp::Less: return compare(ptx, "lt", type, operands[0], operands[1]);
    case MapOp::LessEqual: return compare(ptx, "le", type, operands[0], operands[1]);
    case MapOp::Select: return write_select(ptx, type, operands[0], operands[1], operands[2]);
    default:
      return is_float(type) ? apply_float(ptx, op, type, operands)
                            : apply_integer(ptx, op, type, operands.front(), operands.back());
  }
}

Operand write_convert(PtxWriter& ptx, DType to, DType from, const Operand& value) {
  if (to == from) return value;
  if (to == DType::Bool) return compare(ptx, is_float(from) ? "neu" : "ne", from, value, write_literal(ptx, from, 0));
  if (from == DType::Bool) {
    const Operand one = write_literal(ptx, to, identity_bits(ReduceOp::Product, to));
    return write_select(ptx, to, value, one, "0");
  }
  const auto convert = [&](std::string_view rounding) {
    return ptx.compute(width_of(to), formatted("cvt{}.{}.{}", rounding, suffix_of(to), suffix_of(from)), {value});
  };
  if (is_float(to)) return convert(from == DType::F32 ? "" : ".rn");
  if (!is_float(from)) return convert("");
  // The instruction saturates, but gives 0 for NaN only between 32-bit types.
  const Operand saturated = convert(".rzi");
  return write_select(ptx, to, compare(ptx, "nan", from, value, value), "0", saturated);
}

Operand write_identity(PtxWriter& ptx, ReduceOp op, DType type) {
  return write_literal(ptx, type, identity_bits(op, type));
}

Operand write_combine(PtxWriter& ptx, ReduceOp op, DType type, const Operand& a, const Operand& b) {
  // These differ from MapOp::Min and Max only in which zero they pick, and a reduction's order is free.
  if (type == DType::F32 && ptx.architecture() >= 80 && (op == ReduceOp::Min || op == ReduceOp::Max)) {
    return ptx.compute(type, op == ReduceOp::Min ? "min.NaN" : "max.NaN", {a, b});
  }
  return write_apply(ptx, combiner(op), type, {a, b});
}

}  // namespace keel::cuda
