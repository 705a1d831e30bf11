#include "backends/cuda/loops/body_writer.h"

#include <algorithm>

#include "backends/cuda/loops/memory_code.h"
#include "backends/cuda/loops/scalar_code.h"
#include "base/overloaded.h"

namespace keel::cuda {
namespace {

template <class Op>
bool is(const loop::Instruction& instruction) {
  return std::holds_alternative<Op>(instruction.op);
}

std::vector<Value> as_values(const Operands& registers) {
  std::vector<Value> values;
  for (const Operand& each : registers) values.push_back({.base = each});
  return values;
}

}  // namespace

BodyWriter::BodyWriter(PtxWriter& ptx, Arguments& arguments, const loop::Program& program)
    : ptx_(ptx), arguments_(arguments), program_(program), values_(program.code.size()) {
  if (std::ranges::none_of(program.code, is<loop::Check>)) return;
  fault_ = ptx_.fresh(Width::B32);
  ptx_.line("mov.b32 {}, 0", fault_);
}

std::vector<Operands> BodyWriter::evaluate(const Registers& roots, const std::vector<Point>& points,
                                           const std::vector<Operands>& reduced) {
  write(ingredients_of(roots), points, reduced);
  std::vector<Operands> results(roots.size());
  for (size_t root = 0; root < roots.size(); ++root) {
    for (size_t i = 0; i < points.size(); ++i) results[root].push_back(operand(roots[root], i));
  }
  return results;
}

void BodyWriter::hoist(const Registers& roots, const std::vector<Point>& points) {
  std::vector<bool> wanted = ingredients_of(roots);
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (const loop::Offset* offset = loop::offset_of(program_.code[i])) {
      for (size_t axis = program_.extents.size(); axis < offset->strides.size(); ++axis) {
        if (offset->strides[axis] != 0) wanted[i] = false;
      }
    }
    for (const loop::Register source : loop::operands_of(program_.code[i])) wanted[i] = wanted[i] && wanted[source];
  }
  write(wanted, points, {});
}

void BodyWriter::store(const std::vector<Point>& points, const std::vector<Operands>& reduced) {
  Registers roots;
  for (const loop::Output& output : program_.outputs) roots.push_back(output.value);
  const std::vector<Operands> results = evaluate(roots, points, reduced);
  for (size_t index = 0; index < results.size(); ++index) {
    const loop::Output& output = program_.outputs[index];
    std::vector<Access> accesses;
    accesses.reserve(points.size());
    for (size_t i = 0; i < points.size(); ++i) {
      accesses.push_back({.offset = write_offset(output.store, DType::I32, points[i], i)});
    }
    const Operand pointer = Arguments::read(ptx_, DType::U64, program_.inputs.size() + index);
    write_stores(ptx_, output.dtype, pointer, accesses, results[index]);
  }
}

void BodyWriter::report_fault() {
  if (fault_.empty()) return;
  const Operand failed = ptx_.compute(Width::Predicate, "setp.ne.u32", {fault_, "0"});
  const Operand flag = Arguments::read(ptx_, DType::U64, arguments_.slot(FixedSlot::Fault));
  ptx_.line("@{} st.global.u32 [{}], {}", failed, flag, fault_);
}

// A Reduce is an ingredient, but what it combines is not.
std::vector<bool> BodyWriter::ingredients_of(const Registers& roots) const {
  std::vector<bool> needed(program_.code.size());
  for (const loop::Register root : roots) needed[root] = true;
  for (size_t i = needed.size(); i-- > 0;) {
    if (!needed[i] || is<loop::Reduce>(program_.code[i])) continue;
    for (const loop::Register source : loop::operands_of(program_.code[i])) needed[source] = true;
  }
  return needed;
}

void BodyWriter::write(const std::vector<bool>& wanted, const std::vector<Point>& points,
                       const std::vector<Operands>& reduced) {
  size_t reductions = 0;
  for (size_t target = 0; target < wanted.size(); ++target) {
    const loop::Instruction& instruction = program_.code[target];
    if (is<loop::Reduce>(instruction)) ++reductions;
    if (!wanted[target]) continue;
    Column& column = values_[target];
    if (const auto* load = std::get_if<loop::Load>(&instruction.op)) {
      column = write_load(*load, points);
    } else if (is<loop::Reduce>(instruction)) {
      column = as_values(reduced[reductions - 1]);
    } else {
      column.clear();
      for (size_t i = 0; i < points.size(); ++i) column.push_back(write_scalar(instruction, points[i], i));
    }
  }
}

BodyWriter::Column BodyWriter::write_load(const loop::Load& load, const std::vector<Point>& points) {
  std::vector<Access> accesses;
  accesses.reserve(points.size());
  for (size_t i = 0; i < points.size(); ++i) {
    accesses.push_back({.offset = write_offset(load.offset, DType::I32, points[i], i),
                        .guard = load.guard ? operand(*load.guard, i) : ""});
  }
  const Operand pointer = Arguments::read(ptx_, DType::U64, load.input);
  return as_values(write_loads(ptx_, program_.inputs[load.input], pointer, accesses));
}

Value BodyWriter::write_scalar(const loop::Instruction& instruction, const Point& point, size_t index) {
  const DType type = instruction.type;
  return std::visit(
      Overloaded{
          [&](const loop::Literal& literal) -> Value {
            if (type == DType::I32) return Value::of(static_cast<int32_t>(literal.bits));
            if (type == DType::I64) return Value::of(static_cast<int64_t>(literal.bits));
            return {write_literal(ptx_, type, literal.bits)};
          },
          [&](const loop::Index& position) { return write_offset(position.offset, type, point, index); },
          [&](const loop::Apply& apply) -> Value { return {write_map(apply, index)}; },
          [&](const loop::Convert& convert) -> Value {
            return {write_convert(ptx_, type, type_of(convert.value), operand(convert.value, index))};
          },
          [&](const loop::Narrow& narrow) -> Value {
            const DType through = register_type(narrow.storage);
            const Operand value = write_convert(ptx_, through, type_of(narrow.value), operand(narrow.value, index));
            return {write_convert(ptx_, type, through, write_round_trip(ptx_, narrow.storage, value))};
          },
          [&](const loop::Check& check) {
            const Operand valid = operand(check.valid, index);
            ptx_.once("check " + valid, [&] {
              ptx_.line("@!{} mov.b32 {}, {}", valid, fault_, check.fault);
              return Operands{};
            });
            return values_[check.value][index];
          },
          [](const auto&) -> Value { fail(ErrorCode::Internal, "internal error: not a scalar instruction"); },
      },
      instruction.op);
}

Operand BodyWriter::write_map(const loop::Apply& apply, size_t index) {
  std::vector<Value> values;
  values.reserve(apply.operands.size());
  for (const loop::Register source : apply.operands) values.push_back(values_[source][index]);
  if (apply.op == MapOp::Less || apply.op == MapOp::LessEqual) align_comparison(apply.op, values[0], values[1]);
  Operands registers;
  for (size_t i = 0; i < values.size(); ++i) {
    registers.push_back(in_register(ptx_, type_of(apply.operands[i]), values[i]));
  }
  return write_apply(ptx_, apply.op, type_of(apply.operands.back()), registers);
}

Value BodyWriter::write_offset(const loop::Offset& offset, DType type, const Point& point, size_t index) {
  Value sum = arguments_.size(ptx_, type, offset.base);
  for (size_t axis = 0; axis < offset.strides.size(); ++axis) {
    if (offset.strides[axis] == 0) continue;
    Value position = point[axis];
    if (!position.base.empty()) position.base = write_convert(ptx_, type, DType::I32, position.base);
    sum = multiply_add(ptx_, type, position, arguments_.size(ptx_, type, offset.strides[axis]), sum);
  }
  for (const loop::Term& term : offset.terms) {
    sum = multiply_add(ptx_, type, values_[term.value][index], arguments_.size(ptx_, type, term.stride), sum);
  }
  return sum;
}

Operand BodyWriter::operand(loop::Register source, size_t index) {
  return in_register(ptx_, type_of(source), values_[source][index]);
}

}  // namespace keel::cuda
