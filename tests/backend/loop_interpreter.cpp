#include "backend/loop_interpreter.h"

#include <algorithm>
#include <cstring>

#include "base/overloaded.h"
#include "base/scalar_math.h"

namespace keel::test {
namespace {

// A register, in the form of loop::Literal::bits.
using Bits = uint64_t;

template <class T>
T from_bits(Bits bits) {
  T value{};
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
Bits to_bits(T value) {
  Bits bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  return bits;
}

// Calls `function` with the register's value in its C++ type.
template <class Function>
Bits with_value(DType type, Bits bits, const Function& function) {
  switch (type) {
    case DType::Bool: return function(bits != 0);
    case DType::I32: return function(from_bits<int32_t>(bits));
    case DType::I64: return function(from_bits<int64_t>(bits));
    case DType::U64: return function(bits);
    case DType::F32: return function(from_bits<float>(bits));
    case DType::F64: return function(from_bits<double>(bits));
    default: fail(ErrorCode::Internal, "{} is not a register type", type);
  }
}

Bits convert(DType from, Bits bits, DType to) {
  return with_value(from, bits, [&](auto value) {
    return with_value(to, 0, [&]<class To>(To) { return to_bits(scalar::convert<To>(value)); });
  });
}

Bits apply(MapOp op, DType type, Bits a, Bits b) {
  return with_value(type, a, [&]<class T>(T first) {
    const T second = from_bits<T>(b);
    return is_comparison(op) ? to_bits(scalar::compare(op, first, second)) : to_bits(scalar::apply(op, first, second));
  });
}

Bits read(const Array& array, int64_t index) {
  const DType type = register_type(array.dtype());
  return is_float(type) ? convert(DType::F64, to_bits(array.at(index)), type)
                        : convert(DType::I64, to_bits(array.integer_at(index)), type);
}

void write(Array& array, int64_t index, Bits bits) {
  const DType type = register_type(array.dtype());
  if (is_float(type)) {
    array.set(index, from_bits<double>(convert(type, bits, DType::F64)));
  } else {
    array.set_integer(index, from_bits<int64_t>(convert(type, bits, DType::I64)));
  }
}

class Interpreter {
 public:
  Interpreter(const loop::Program& program, const Sizes& sizes, const Inputs& inputs)
      : program_(&program), sizes_(&sizes), inputs_(&inputs), registers_(program.code.size()) {
    for (const Dim& extent : program.extents) extents_.push_back(extent.evaluate(sizes));
    for (const Dim& extent : program.reduced_extents) extents_.push_back(extent.evaluate(sizes));
    position_.resize(extents_.size());
    for (const loop::Instruction& instruction : program.code) {
      const loop::Offset* offset = loop::offset_of(instruction);
      bool inner = false;
      for (size_t axis = program.extents.size(); offset != nullptr && axis < extents_.size(); ++axis) {
        inner = inner || offset->strides[axis] != 0;
      }
      for (const loop::Register operand : loop::operands_of(instruction)) inner = inner || is_inner_[operand];
      is_inner_.push_back(inner && !std::holds_alternative<loop::Reduce>(instruction.op));
    }
  }

  // Returns the fault.
  uint32_t run(std::vector<Array>& outputs) {
    for_each_point(0, program_->extents.size(), [&] {
      execute(registers_.size(), false);
      for (size_t i = 0; i < outputs.size(); ++i)
        write(outputs[i], evaluate(program_->outputs[i].store), registers_[program_->outputs[i].value]);
    });
    return fault_;
  }

 private:
  void for_each_point(size_t axis, size_t end, FunctionRef<void()> body) {
    if (axis == end) {
      body();
      return;
    }
    for (position_[axis] = 0; position_[axis] < extents_[axis]; ++position_[axis]) for_each_point(axis + 1, end, body);
  }

  // The instructions before `end` that depend on a reduced axis, or those that do not.
  void execute(size_t end, bool inner) {
    for (size_t i = 0; i < end; ++i) {
      if (is_inner_[i] == inner) registers_[i] = evaluate(i);
    }
  }

  [[nodiscard]] DType type_of(size_t value) const { return program_->code[value].type; }

  [[nodiscard]] int64_t evaluate(const loop::Offset& offset) const {
    uint64_t sum = offset.base.evaluate(*sizes_);
    for (size_t axis = 0; axis < position_.size(); ++axis)
      sum += offset.strides[axis].evaluate(*sizes_) * position_[axis];
    for (const loop::Term& term : offset.terms) {
      sum += convert(type_of(term.value), registers_[term.value], DType::I64) * term.stride.evaluate(*sizes_);
    }
    return static_cast<int64_t>(sum);
  }

  Bits reduce(const loop::Reduce& op, size_t at) {
    const DType type = type_of(at);
    const DType wide = is_float(type) ? DType::F64 : type;
    Bits total = with_value(wide, 0, [&]<class T>(T) { return to_bits(scalar::identity<T>(op.op)); });
    for_each_point(program_->extents.size(), extents_.size(), [&] {
      execute(at, true);
      total = apply(combiner(op.op), wide, total, convert(type, registers_[op.value], wide));
    });
    return convert(wide, total, type);
  }

  Bits evaluate(size_t at) {
    const DType type = type_of(at);
    return std::visit(
        Overloaded{
            [&](const loop::Literal& op) { return op.bits; },
            [&](const loop::Index& op) { return convert(DType::I64, evaluate(op.offset), type); },
            [&](const loop::Load& op) {
              const std::optional<Array>& input = inputs_->at(op.input);
              return !input || (op.guard && registers_[*op.guard] == 0) ? 0 : read(*input, evaluate(op.offset));
            },
            [&](const loop::Apply& op) {
              const Bits first = registers_[op.operands[0]];
              if (op.op == MapOp::Select) return registers_[op.operands[first != 0 ? 1 : 2]];
              return apply(op.op, type_of(op.operands[0]), first, registers_[op.operands.back()]);
            },
            [&](const loop::Convert& op) { return convert(type_of(op.value), registers_[op.value], type); },
            [&](const loop::Narrow& op) {
              Array storage(op.storage, 1);
              write(storage, 0, registers_[op.value]);
              return read(storage, 0);
            },
            [&](const loop::Check& op) {
              if (registers_[op.valid] == 0) fault_ = op.fault;
              return registers_[op.value];
            },
            [&](const loop::Reduce& op) { return reduce(op, at); },
        },
        program_->code[at].op);
  }

  const loop::Program* program_;
  const Sizes* sizes_;
  const Inputs* inputs_;
  std::vector<int64_t> extents_;
  std::vector<int64_t> position_;
  std::vector<bool> is_inner_;
  std::vector<Bits> registers_;
  uint32_t fault_ = 0;
};

}  // namespace

Result interpret(const LoopCase& loop, const Sizes& sizes, const Inputs& inputs) {
  Result result;
  for (size_t i = 0; i < loop.output_sizes.size(); ++i)
    result.outputs.emplace_back(loop.program.outputs[i].dtype, loop.output_sizes[i].evaluate(sizes));
  result.fault = Interpreter(loop.program, sizes, inputs).run(result.outputs);
  return result;
}

}  // namespace keel::test
