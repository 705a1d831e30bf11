#include "compiler/regions/program_writer.h"

#include <algorithm>

#include "base/overloaded.h"

namespace keel::compiler {
namespace {

using loop::Register;

// Drops the strides of 0, so that equal positions compare equal.
Position trimmed(Position position) {
  while (!position.strides.empty() && position.strides.back() == 0) position.strides.pop_back();
  std::erase_if(position.terms, [](const loop::Term& term) { return term.stride == 0; });
  return position;
}

void renumber(loop::Instruction& instruction, const std::vector<Register>& numbers) {
  const auto update = [&](Register& value) { value = numbers[value]; };
  const auto update_terms = [&](loop::Offset& offset) {
    for (loop::Term& term : offset.terms) update(term.value);
  };
  std::visit(Overloaded{
                 [](loop::Literal&) {},
                 [&](loop::Index& index) { update_terms(index.offset); },
                 [&](loop::Load& load) {
                   update_terms(load.offset);
                   if (load.guard) update(*load.guard);
                 },
                 [&](loop::Apply& apply) { std::ranges::for_each(apply.operands, update); },
                 [&](loop::Check& check) {
                   update(check.value);
                   update(check.valid);
                 },
                 [&](auto& unary) { update(unary.value); },
             },
             instruction.op);
}

// Renumbers the outputs' registers too.
std::vector<loop::Instruction> needed_for(std::vector<loop::Output>& outputs, std::vector<loop::Instruction> code) {
  std::vector<bool> needed(code.size());
  for (const loop::Output& output : outputs) needed[output.value] = true;
  for (size_t value = code.size(); value-- > 0;) {
    for (const Register operand : loop::operands_of(code[value])) needed[operand] = needed[operand] || needed[value];
  }
  std::vector<loop::Instruction> kept;
  std::vector<Register> numbers(code.size());
  for (size_t value = 0; value < code.size(); ++value) {
    if (!needed[value]) continue;
    numbers[value] = static_cast<Register>(kept.size());
    renumber(kept.emplace_back(std::move(code[value])), numbers);
  }
  for (loop::Output& output : outputs) output.value = numbers[output.value];
  return kept;
}

// Merges neighbouring axes wherever every offset steps through both as through one. They start at `first`.
void merge_axes(Shape& extents, size_t first, const std::vector<loop::Offset*>& offsets) {
  for (size_t inner = extents.size(); inner-- > 1;) {
    const bool contiguous = std::ranges::all_of(offsets, [&](const loop::Offset* offset) {
      return offset->strides[first + inner - 1] == offset->strides[first + inner] * extents[inner];
    });
    if (!contiguous) continue;
    extents[inner] = extents[inner] * extents[inner - 1];
    extents.erase(extents.begin() + static_cast<int64_t>(inner) - 1);
    for (loop::Offset* offset : offsets)
      offset->strides.erase(offset->strides.begin() + static_cast<int64_t>(first + inner) - 1);
  }
}

}  // namespace

Position operator+(Position a, const Position& b) {
  a.base = a.base + b.base;
  a.strides.resize(std::max(a.strides.size(), b.strides.size()));
  for (size_t axis = 0; axis < b.strides.size(); ++axis) a.strides[axis] = a.strides[axis] + b.strides[axis];
  a.terms.insert(a.terms.end(), b.terms.begin(), b.terms.end());
  return trimmed(std::move(a));
}

Position operator*(Position a, const Dim& factor) {
  a.base = a.base * factor;
  for (Dim& stride : a.strides) stride = stride * factor;
  for (loop::Term& term : a.terms) term.stride = term.stride * factor;
  return trimmed(std::move(a));
}

Position flattened(const Positions& positions, const std::vector<Dim>& strides, const Dim& base) {
  Position sum{base};
  for (size_t axis = 0; axis < positions.size(); ++axis) sum = std::move(sum) + positions[axis] * strides[axis];
  return sum;
}

Position ProgramWriter::add_axis(const Dim& extent, bool reduced) {
  if (wanted_axes_ == splits_.size()) splits_.push_back({extent});
  Position position;
  const Shape& parts = splits_[wanted_axes_];
  for (size_t part = 0; part < parts.size() && extent != 1; ++part) {
    position = position * parts[part];
    position.strides.resize(axes_.size());
    position.strides.emplace_back(1);
    axes_.push_back({parts[part], wanted_axes_, part});
  }
  ++wanted_axes_;
  if (!reduced) parallel_axes_ = axes_.size();
  return position;
}

void ProgramWriter::ask_to_split(const Axis& axis, const Dim& inner) {
  const std::optional<Dim> outer = exact_div(axis.extent, inner);
  if (better_splits_ || !outer || *outer == 1 || *outer == 0) return;
  Shape& parts = better_splits_.emplace(splits_)[axis.wanted];
  parts[axis.part] = inner;
  parts.insert(parts.begin() + static_cast<int64_t>(axis.part), *outer);
}

// The quotient and the remainder, if each of the number's parts belongs wholly to one of them.
std::optional<std::pair<Position, Position>> ProgramWriter::divided_exactly(const Position& number,
                                                                            const Dim& divisor) {
  Position quotient;
  Position remainder;
  quotient.base = divisor.is_constant() && number.base.is_constant() ? floor_div(number.base, divisor)
                                                                     : exact_div(number.base, divisor).value_or(0);
  remainder.base = number.base - quotient.base * divisor;
  Dim greatest = remainder.base;
  bool ascends = remainder.base.range().low >= 0;
  for (size_t axis = 0; axis < number.strides.size(); ++axis) {
    const Dim& stride = number.strides[axis];
    const std::optional<Dim> whole = exact_div(stride, divisor);
    quotient.strides.push_back(whole.value_or(0));
    remainder.strides.push_back(whole ? 0 : stride);
    if (whole) continue;
    ascends = ascends && stride.range().low >= 0;
    greatest = greatest + stride * (axes_[axis].extent - 1);
    if (const std::optional<Dim> steps = exact_div(divisor, stride); steps && ascends)
      ask_to_split(axes_[axis], *steps);
  }
  for (const loop::Term& term : number.terms) {
    const std::optional<Dim> whole = exact_div(term.stride, divisor);
    if (!whole) return std::nullopt;
    quotient.terms.push_back({term.value, *whole});
  }
  if (!ascends || !provably_at_most(greatest + 1, divisor)) return std::nullopt;
  return std::pair(trimmed(quotient), trimmed(remainder));
}

Positions ProgramWriter::unflattened(Position number, const Shape& shape) {
  Positions positions(shape.size());
  const auto outermost =
      static_cast<size_t>(std::ranges::find_if(shape, [](const Dim& dim) { return dim != 1; }) - shape.begin());
  for (size_t axis = shape.size(); axis-- > outermost;) {
    if (axis == outermost) {
      positions[axis] = number;
    } else if (auto parts = divided_exactly(number, shape[axis])) {
      std::tie(number, positions[axis]) = std::move(*parts);
    } else {
      const std::vector<Register> operands{index(number), index({shape[axis]})};
      positions[axis] = {0, {}, {{apply(MapOp::Rem, operands), 1}}};
      number = {0, {}, {{apply(MapOp::Div, operands), 1}}};
    }
  }
  return positions;
}

Register ProgramWriter::write(loop::Instruction instruction) {
  const auto known = std::ranges::find(code_, instruction) - code_.begin();
  if (known == std::ssize(code_)) code_.push_back(std::move(instruction));
  return static_cast<Register>(known);
}

Register ProgramWriter::apply(MapOp op, std::vector<Register> operands) {
  const DType type = is_comparison(op) ? DType::Bool : code_[operands.back()].type;
  return write({type, loop::Apply{op, std::move(operands)}});
}

Register ProgramWriter::convert(Register value, DType type) {
  return code_[value].type == type ? value : write({type, loop::Convert{value}});
}

Register ProgramWriter::narrow(Register value, DType storage) {
  value = convert(value, register_type(storage));
  return register_type(storage) == storage ? value
                                           : write({code_[value].type, loop::Narrow{value, without_coding(storage)}});
}

loop::Program ProgramWriter::finish(std::vector<loop::Output> outputs) {
  // A last cast to the output's type is redundant, since the store rounds in the same way.
  for (loop::Output& output : outputs) {
    const auto* narrowed = std::get_if<loop::Narrow>(&code_[output.value].op);
    if (narrowed != nullptr && narrowed->storage == output.dtype) output.value = narrowed->value;
  }
  loop::Program program{.outputs = std::move(outputs)};
  program.code = needed_for(program.outputs, std::move(code_));
  if (reductions_of(program).empty()) axes_.resize(parallel_axes_);
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    (axis < parallel_axes_ ? program.extents : program.reduced_extents).push_back(axes_[axis].extent);
  }

  std::vector<loop::Offset*> offsets;
  for (loop::Output& output : program.outputs) offsets.push_back(&output.store);
  for (loop::Instruction& instruction : program.code) {
    if (loop::Offset* offset = loop::offset_of(instruction)) offsets.push_back(offset);
  }
  for (loop::Offset* offset : offsets) {
    offset->strides.resize(axes_.size());
    if (parallel_axes_ == 0) offset->strides.insert(offset->strides.begin(), 0);
  }
  if (parallel_axes_ == 0) program.extents = {1};
  merge_axes(program.extents, 0, offsets);
  merge_axes(program.reduced_extents, program.extents.size(), offsets);
  return program;
}

}  // namespace keel::compiler
