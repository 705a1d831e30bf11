// Gives linear attention a kernel, which may update the state where it lies. A task is a strip of one head's columns,
// which no other column affects, through all the tokens.
#include "ir/linear_attention.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/kernels/attention_table.h"
#include "backends/cpu/patterns/patterns.h"

namespace keel::cpu {
namespace {

// The sizes of an operand that begins [batch, token, head]. They are empty if it is absent.
struct TermSizes {
  std::vector<int64_t> shape, strides;

  TermSizes(const operation::Operand& operand, SymbolValues symbols)
      : shape(evaluate(operand.shape, symbols)), strides(evaluate(operand.strides, symbols)) {}

  // For one of the state's `heads`.
  [[nodiscard]] TokenRows rows(const float* data, int64_t batch, int64_t head, int64_t heads) const {
    if (shape.empty()) return {};
    return {data + (batch * strides[0]) + (head * shape[2] / heads * strides[2]), strides[1]};
  }
};

std::unique_ptr<Launch> launch_linear_recurrence(const Machine& machine, const LinearRecurrence& form,
                                                 const std::vector<TermSizes>& terms) {
  using enum LinearRecurrence::Operand;
  const std::vector<int64_t>& values = terms[kValues].shape;
  const int64_t heads = values[2];
  const int64_t columns = values[3];
  const int64_t depth = terms[kKeys].shape[3];
  const int64_t readers = std::max<int64_t>(terms[kQueries].shape[2] / heads, 1);
  const StateStrip common{.tokens = values[1],
                          .depth = depth,
                          .readers = readers,
                          .query_stride = terms[kQueries].strides[2],
                          .decays_by_element = !terms[kDecay].shape.empty() && terms[kDecay].shape[3] != 1,
                          .has_keys_last = form.has_keys_last,
                          .stride = form.has_keys_last ? depth : columns,
                          .scale = form.scale_for(depth),
                          .y_token_stride = heads * readers * columns,
                          .y_reader_stride = columns};
  const int64_t width = kStripVectors * machine.kernels->lanes;
  const int64_t strips = ceil_div(columns, width);
  const Split split(machine, values[0] * heads * strips,
                    static_cast<double>(depth * kStripVectors) * static_cast<double>(((1 + readers) * values[1]) + 8));
  const int64_t seat_bytes = round_up(strip_scratch_floats(depth, width) * size_of(DType::F32), 64);

  const auto strip_of = [=](const Call& call, int64_t task) {
    const int64_t state = task / strips;
    const int64_t first = task % strips * width;
    const int64_t offset = (state * depth * columns) + (first * (common.has_keys_last ? depth : 1));
    StateStrip strip = common;
    const std::array rows{&strip.queries, &strip.keys, &strip.values, &strip.decay, &strip.rate};
    for (size_t i = 0; i < rows.size(); ++i)
      *rows.at(i) = terms[i].rows(call.operand<float>(i), state / heads, state % heads, heads);
    strip.values.data = advanced(strip.values.data, first);
    strip.columns = std::min(width, columns - first);
    strip.state = call.operand<float>(kState) + offset;
    strip.next_state = call.operand<float>(kNextState) + offset;
    strip.y = call.operand<float>(kOutputs) + (state / heads * common.tokens * common.y_token_stride) +
              (state % heads * readers * columns) + first;
    return strip;
  };
  return launch_of(formatted("recurrence {}x{}x{}", values[1], depth, columns), split.threads() * seat_bytes,
                   [=, table = machine.attention](const Call& call) {
                     const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
                     split.run(call.team, [&](int64_t first, int64_t end, int seat) {
                       for (int64_t task = first; task < end; ++task)
                         table->recur(strip_of(call, task), call.scratch<float>(seat * seat_bytes));
                     });
                   });
}

class LinearRecurrenceKind final : public CpuKind {
 public:
  explicit LinearRecurrenceKind(LinearRecurrence form) : form_(std::move(form)) {}

  [[nodiscard]] std::string name() const override { return form_.name(); }
  [[nodiscard]] bool is_repeatable_in_place() const override { return false; }
  [[nodiscard]] bool stops_at_faults() const override { return false; }

  [[nodiscard]] std::optional<size_t> tied_operand(size_t result) const override {
    return result == 1 ? std::optional<size_t>(LinearRecurrence::kState) : std::nullopt;
  }

  [[nodiscard]] bool reads_strided(size_t index, const operation::Operand& operand) const override {
    return index < LinearRecurrence::kState && operand.strides.back() == 1;
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                    PackedOperands /*packed*/) const override {
    return kernel_of([=, form = form_](SymbolValues symbols) {
      std::vector<TermSizes> terms;
      terms.reserve(op.operands.size());
      for (const operation::Operand& operand : op.operands) terms.emplace_back(operand, symbols);
      return launch_linear_recurrence(machine, form, terms);
    });
  }

 private:
  LinearRecurrence form_;
};

}  // namespace

Graph take_linear_recurrences(const Graph& graph) {
  return passes::rewrite_nodes(graph, [](passes::Rewriter& rewriter, const Node& old) {
    const auto* form = kind_of<LinearRecurrence>(old.op);
    if (form == nullptr || !form->suits_kernels(rewriter.source(), old)) return Values();
    Values operands = rewriter.inputs(old);
    for (Value& operand : operands) operand = operand ? cast(operand, DType::F32) : Value();
    Values results = add_composite(std::make_shared<LinearRecurrenceKind>(*form), operands,
                                   [&](const Values& given) { return linear_recurrence(*form, given); });
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = cast(results[i], Ref(rewriter.source(), old.outputs[i]).dtype());
    return results;
  });
}

}  // namespace keel::cpu
