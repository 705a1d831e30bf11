#include "backend/loop_builder.h"

#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

namespace keel::test {
namespace {

using Limits = std::numeric_limits<double>;

// Ties, the ends of domains, and the points where exp(), the half types and the integer types overflow.
constexpr std::array<double, kSpecials> kFloatSpecials = {0,
                                                          -0.0,
                                                          1,
                                                          -1,
                                                          0.5,
                                                          -0.5,
                                                          1.5,
                                                          -2.5,
                                                          2,
                                                          -2,
                                                          3,
                                                          -3,
                                                          0.999,
                                                          1.001,
                                                          1e-4,
                                                          -1e-4,
                                                          1e-20,
                                                          3e-6,
                                                          1.00048828125,
                                                          1.01171875,
                                                          10,
                                                          -20,
                                                          88,
                                                          -87,
                                                          100,
                                                          -120,
                                                          300.75,
                                                          65504,
                                                          65520,
                                                          -1e5,
                                                          8388609,
                                                          0x1p31,
                                                          -0x1p31,
                                                          0x1p63,
                                                          0x1p64,
                                                          3e38,
                                                          -3e38,
                                                          Limits::infinity(),
                                                          -Limits::infinity(),
                                                          Limits::quiet_NaN()};

// Shift counts, and the limits of each type once they have wrapped.
constexpr std::array<int64_t, kSpecials> kIntegerSpecials = {0,
                                                             1,
                                                             -1,
                                                             2,
                                                             -2,
                                                             3,
                                                             7,
                                                             -7,
                                                             8,
                                                             15,
                                                             16,
                                                             31,
                                                             32,
                                                             33,
                                                             63,
                                                             64,
                                                             65,
                                                             100,
                                                             127,
                                                             128,
                                                             -128,
                                                             -129,
                                                             255,
                                                             256,
                                                             32767,
                                                             32768,
                                                             65535,
                                                             65536,
                                                             (1 << 24) + 1,
                                                             INT32_MAX,
                                                             INT32_MIN,
                                                             UINT32_MAX,
                                                             int64_t{1} << 32,
                                                             (int64_t{1} << 32) + 5,
                                                             -(int64_t{1} << 32) - 5,
                                                             (int64_t{1} << 53) + 1,
                                                             (int64_t{1} << 60) + (int64_t{1} << 36) + 1,
                                                             INT64_MAX,
                                                             INT64_MIN,
                                                             INT64_MIN + 1};

// The row-major strides of `extents`, and their product.
std::pair<std::vector<Dim>, Dim> dense(const std::vector<Dim>& extents) {
  std::vector<Dim> strides(extents.size());
  Dim size = 1;
  for (size_t axis = extents.size(); axis-- > 0;) {
    strides[axis] = size;
    size = size * extents[axis];
  }
  return {strides, size};
}

}  // namespace

Fill uniform(double low, double high) {
  return [=](Random& random, DType dtype, int64_t size) {
    return dtype == DType::Bool ? random.array(dtype, size, 0, 2) : random.array(dtype, size, low, high);
  };
}

Fill specials(int64_t run, double limit) {
  return [=](Random& random, DType dtype, int64_t size) {
    Array array = uniform()(random, dtype, size);
    for (int64_t i = 0; i < size; ++i) {
      const size_t which = i / run % kSpecials;
      const bool is_special = i < kSpecials * kSpecials;
      if (is_float(dtype)) {
        const double value = kFloatSpecials.at(which);
        if (is_special && (!std::isfinite(value) || std::abs(value) <= limit)) array.set(i, value);
      } else if (is_special) {
        array.set_integer(i, kIntegerSpecials.at(which));
      } else if (dtype != DType::Bool) {
        array.set_integer(i, static_cast<int64_t>(random.bits()) >> random.integer(0, 63));
      }
    }
    return array;
  };
}

Inputs LoopCase::make_inputs(const Sizes& sizes) const {
  Random random;
  Inputs arrays;
  for (size_t i = 0; i < inputs.size(); ++i) {
    arrays.emplace_back(inputs[i].fill(random, program.inputs[i], inputs[i].size.evaluate(sizes)));
  }
  return arrays;
}

loop::Offset at(std::vector<Dim> strides, const Dim& base, std::vector<loop::Term> terms) {
  return {.base = base, .strides = std::move(strides), .terms = std::move(terms)};
}

LoopBuilder::LoopBuilder(std::string name, std::vector<Dim> extents, std::vector<Dim> reduced_extents) {
  case_.name = std::move(name);
  case_.program.extents = std::move(extents);
  case_.program.reduced_extents = std::move(reduced_extents);
  also_store(0, DType::F32);
}

loop::Register LoopBuilder::add(loop::Instruction instruction) {
  case_.program.code.push_back(std::move(instruction));
  return static_cast<Register>(case_.program.code.size()) - 1;
}

loop::Offset LoopBuilder::completed(loop::Offset offset) const {
  offset.strides.resize(case_.program.extents.size() + case_.program.reduced_extents.size());
  return offset;
}

loop::Register LoopBuilder::input(DType dtype, Fill fill) {
  std::vector<Dim> axes = case_.program.extents;
  axes.insert(axes.end(), case_.program.reduced_extents.begin(), case_.program.reduced_extents.end());
  const auto [strides, size] = dense(axes);
  return load(dtype, size, at(strides), std::move(fill));
}

loop::Register LoopBuilder::load(DType dtype, const Dim& size, loop::Offset offset, Fill fill,
                                 std::optional<Register> guard) {
  const int number = static_cast<int>(case_.inputs.size());
  case_.inputs.push_back({size, std::move(fill)});
  case_.program.inputs.push_back(dtype);
  return add({register_type(dtype), loop::Load{number, completed(std::move(offset)), guard}});
}

loop::Register LoopBuilder::load_again(Register load, loop::Offset offset) {
  const int number = std::get<loop::Load>(case_.program.code.at(load).op).input;
  return add({type_of(load), loop::Load{.input = number, .offset = completed(std::move(offset))}});
}

loop::Register LoopBuilder::literal(DType type, double value) {
  loop::Literal literal;
  std::memcpy(&literal.bits, Array::of(type, {value}).data(), size_of(type));
  return add({type, literal});
}

loop::Register LoopBuilder::index(DType type, loop::Offset offset) {
  return add({type, loop::Index{completed(std::move(offset))}});
}

loop::Register LoopBuilder::apply(MapOp op, std::vector<Register> operands) {
  const DType type = is_comparison(op) ? DType::Bool : type_of(operands.back());
  return add({type, loop::Apply{op, std::move(operands)}});
}

loop::Register LoopBuilder::convert(Register value, DType type) {
  return type_of(value) == type ? value : add({type, loop::Convert{value}});
}

loop::Register LoopBuilder::narrow(Register value, DType storage) {
  return add({type_of(value), loop::Narrow{value, storage}});
}

loop::Register LoopBuilder::check(Register value, Register valid, uint32_t fault) {
  return add({type_of(value), loop::Check{value, valid, fault}});
}

loop::Register LoopBuilder::reduce(ReduceOp op, Register value) {
  return add({type_of(value), loop::Reduce{op, value}});
}

loop::Register LoopBuilder::in_range(Register value, const Dim& limit) {
  const DType type = type_of(value);
  return apply(MapOp::And, {apply(MapOp::LessEqual, {literal(type, 0), value}),
                            apply(MapOp::Less, {value, index(type, at({}, limit))})});
}

void LoopBuilder::store(const Dim& size, loop::Offset offset) {
  case_.output_sizes[0] = size;
  case_.program.outputs[0].store = completed(std::move(offset));
}

void LoopBuilder::also_store(Register value, DType dtype) {
  const auto [strides, size] = dense(case_.program.extents);
  also_store(value, dtype, size, at(strides));
}

void LoopBuilder::also_store(Register value, DType dtype, const Dim& size, loop::Offset offset) {
  case_.output_sizes.push_back(size);
  case_.program.outputs.push_back({dtype, value, completed(std::move(offset))});
}

LoopCase LoopBuilder::finish(DType output, std::vector<Sizes> all_sizes, Tolerance tolerance) {
  const std::vector<loop::Instruction>& code = case_.program.code;
  case_.program.outputs[0].dtype = output;
  case_.program.outputs[0].value = static_cast<Register>(code.size()) - 1;
  std::vector<bool> used(code.size());
  for (const loop::Output& each : case_.program.outputs) {
    ensure(type_of(each.value) == register_type(each.dtype), "a register does not have its output's type");
    used[each.value] = true;
  }
  for (size_t i = code.size(); i-- > 0;) {
    ensure(used[i], "the test's program has an unused instruction");
    for (const Register operand : loop::operands_of(code[i])) used[operand] = true;
  }
  case_.all_sizes = std::move(all_sizes);
  case_.tolerance = tolerance;
  return case_;
}

}  // namespace keel::test
