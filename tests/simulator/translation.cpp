#include "simulator/translation.h"

#include <algorithm>
#include <utility>

#include "base/overloaded.h"

namespace keel::simulator {
namespace {

// Gives the offsets of loads 64 bits. Each instruction is followed by its conversion, where a load needs one.
loop::Program with_wide_offsets(const loop::Program& program) {
  std::vector<bool> is_term(program.code.size());
  for (const loop::Instruction& instruction : program.code) {
    const auto* load = std::get_if<loop::Load>(&instruction.op);
    for (size_t i = 0; load != nullptr && i < load->offset.terms.size(); ++i)
      is_term[load->offset.terms[i].value] = true;
  }
  loop::Program wide = program;
  wide.code.clear();
  std::vector<loop::Register> moved;
  for (loop::Instruction instruction : program.code) {
    const auto update = [&](loop::Register& value) { value = moved[value]; };
    std::visit(Overloaded{
                   [](loop::Literal&) {},
                   [&](loop::Index& op) {
                     for (loop::Term& term : op.offset.terms) update(term.value);
                   },
                   [&](loop::Load& op) {
                     for (loop::Term& term : op.offset.terms) {
                       ensure(program.code[term.value].type == DType::I32, "an offset lacks the GPU's index type");
                       term.value = moved[term.value] + 1;
                     }
                     if (op.guard) update(*op.guard);
                   },
                   [&](loop::Apply& op) {
                     for (loop::Register& operand : op.operands) update(operand);
                   },
                   [&](loop::Check& op) {
                     update(op.value);
                     update(op.valid);
                   },
                   [&](auto& op) { update(op.value); },
               },
               instruction.op);
    moved.push_back(static_cast<loop::Register>(wide.code.size()));
    wide.code.push_back(instruction);
    if (is_term[moved.size() - 1]) wide.code.push_back({DType::I64, loop::Convert{moved.back()}});
  }
  for (loop::Output& output : wide.outputs) output.value = moved[output.value];
  return wide;
}

// From the first element to the last, of axes given as (extent, stride).
Dim span_of(std::initializer_list<std::pair<Dim, Dim>> axes) {
  Dim last;
  Dim count = 1;
  for (const auto& [extent, stride] : axes) {
    last = last + ((extent - 1) * stride);
    count = count * extent;
  }
  return select(is_equal(count, 0), 0, last + 1);
}

class Translator {
 public:
  Translation translate(const Operation& operation) {
    result_.operation = operation;
    std::visit([this](auto& op) { visit(op); }, result_.operation);
    return std::move(result_);
  }

 private:
  // `sizes` has one entry for each operand; 0 for those of another type.
  void widen(DType& dtype, const std::vector<Dim>& sizes, const std::vector<Dim>& aligned = {}) {
    for (const Dim& elements : aligned) result_.aligned_bytes.push_back(elements * size_of(dtype));
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (is_half(dtype) && sizes[i] != 0) stage({i, dtype, {{sizes[i], 1}}});
    }
    dtype = DType::F32;
  }

  // The first way given for an operand stands.
  void stage(StagedOperand operand) {
    if (std::ranges::count(result_.staged, operand.index, &StagedOperand::index) == 0)
      result_.staged.push_back(std::move(operand));
  }

  // For a result that lies in a wider tensor, unless `pitch` is 0.
  void stage_joined(DType dtype, const Dim& rows, const Dim& columns, int64_t pitch) {
    if (pitch == 0) return;
    stage({operation::kProduct, dtype, {{rows, pitch}, {columns, 1}}});
    result_.aligned_bytes.emplace_back(pitch * size_of(dtype));
  }

  template <class Op>
  void widen_convolution(Op& op, int64_t groups, int64_t in, int64_t out, const std::vector<Dim>& aligned) {
    const auto& [rows, columns] = op.window;
    const Dim y = op.batch * rows.output * columns.output * groups * out;
    widen(op.dtype,
          {op.batch * rows.input * columns.input * groups * in, groups * out * rows.taps * columns.taps * in, 0, y, y},
          aligned);
  }

  void visit(operation::MatMul& op) {
    ensure(op.b_k_stride == 1 || op.k == 0, "the GPU needs weights that are dense along k");
    const Dim y = op.batch * op.m * op.n;
    stage_joined(op.dtype, op.batch * op.m, op.n, std::exchange(op.joined_columns, 0));
    widen(op.dtype,
          {span_of({{op.batch, op.a_batch_stride}, {op.m, op.a_row_stride}, {op.k, 1}}),
           span_of({{op.batch, op.b_batch_stride}, {op.n, op.b_row_stride}, {op.k, 1}}), 0, y, y},
          {op.k, op.a_batch_stride, op.a_row_stride, op.b_batch_stride, op.b_row_stride});
  }

  void visit(operation::Attention& op) {
    const auto heads = [&](const operation::HeadStrides& strides, const Dim& rows, const Dim& group, int64_t depth) {
      return span_of(
          {{op.batch, strides.batch}, {rows, strides.row}, {floor_div(op.heads, group), strides.head}, {depth, 1}});
    };
    widen(op.dtype,
          {heads(op.q, op.queries, 1, op.depth), heads(op.k, op.keys, op.group, op.depth),
           heads(op.v, op.keys, op.group, op.value_depth), 0, 0, 0, op.batch * op.queries * op.heads * op.value_depth},
          {op.q.batch, op.q.row, op.q.head, op.k.batch, op.k.row, op.k.head, op.v.batch, op.v.row, op.v.head});
  }

  void visit(operation::Norm& op) {
    ensure(op.input == op.output || op.input == DType::F32, "a norm's types do not go together");
    const Dim size = op.rows * op.columns;
    widen(op.input, {size});
    widen(op.output, {0, 0, 0, size});
  }

  void visit(operation::Conv& op) {
    stage_joined(op.dtype, op.batch * op.window[0].output * op.window[1].output, op.out_channels,
                 std::exchange(op.joined_channels, 0));
    const int64_t aligned = op.in_channels;
    if (op.merged_groups > 1) separate_groups(op);
    widen_convolution(op, op.groups, op.in_channels, op.out_channels, {aligned});
  }

  void separate_groups(operation::Conv& op) {
    const int64_t count = std::exchange(op.merged_groups, 1);
    const int64_t in = op.merged_channels;
    const int64_t lines = op.out_channels / count * op.window[0].taps * op.window[1].taps;  // of one block of weights
    stage({operation::kInput,
           op.dtype,
           {{op.batch * op.window[0].input * op.window[1].input * op.groups, op.in_channels}, {count * in, 1}}});
    stage({operation::kWeights,
           op.dtype,
           {{op.groups, count * lines * op.in_channels},
            {count, (lines * op.in_channels) + in},
            {lines, op.in_channels},
            {in, 1}}});
    op.groups *= count;
    op.in_channels = in;
    op.out_channels /= count;
  }

  void visit(operation::DepthwiseConv& op) { widen_convolution(op, op.channels, 1, 1, {}); }
  void visit(operation::Softmax& op) { widen(op.dtype, {op.rows * op.columns, op.rows * op.columns}); }
  static void visit(loop::Program& program) { program = with_wide_offsets(program); }
  template <class Op>
  static void visit(Op& /*the same on both*/) {}

  Translation result_;
};

}  // namespace

Translation translate(const Operation& operation) { return Translator().translate(operation); }

}  // namespace keel::simulator
