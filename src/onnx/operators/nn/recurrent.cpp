// RNN, GRU and LSTM. The input projections of all time steps are one GEMM, which runs before the loop.
#include <array>

#include "onnx/import/registry.h"
#include "onnx/operators/control/nested.h"
#include "onnx/operators/nn/named_activation.h"
#include "onnx/operators/quantised/quantised_values.h"

namespace keel::onnx {
namespace {

// One direction's parameters, as a step sees them.
struct Cell {
  // One gate's part of a vector or a matrix, along its last axis.
  [[nodiscard]] Value gate(Value all, int64_t index) const {
    return slice(all, all.rank() - 1, hidden * index, hidden);
  }
  [[nodiscard]] Value activated(size_t which, Value x) const {
    return activations[which](limit ? clip(x, -*limit, *limit) : x);
  }

  Dim hidden;
  std::vector<NamedActivation> activations;
  std::optional<float> limit;
  bool variant = false;
  Value weights, bias, peepholes;  // of the recurrence
};

// `x` is this step's input projection. The first state is the output.
Values rnn_step(const Cell& cell, Value x, const Values& state) {
  return {cell.activated(0, dot(state[0], cell.weights) + cell.bias + x)};
}

Values gru_step(const Cell& cell, Value x, const Values& state) {
  const Value h = state[0];
  const auto recurrence = [&](Value from, int64_t first, int64_t gates) {
    const auto part = [&](Value all) { return slice(all, 0, cell.hidden * first, cell.hidden * gates); };
    return dot(from, part(cell.weights)) + part(cell.bias);
  };
  const Value sums = recurrence(h, 0, cell.variant ? 3 : 2);
  const Value update = cell.activated(0, cell.gate(sums, 0) + cell.gate(x, 0));
  const Value reset = cell.activated(0, cell.gate(sums, 1) + cell.gate(x, 1));
  const Value fresh =
      cell.activated(1, (cell.variant ? reset * cell.gate(sums, 2) : recurrence(reset * h, 2, 1)) + cell.gate(x, 2));
  return {(1.0 - update) * fresh + update * h};
}

Values lstm_step(const Cell& cell, Value x, const Values& state) {
  const Value sums = dot(state[0], cell.weights) + cell.bias + x;
  const auto gate = [&](int64_t index, Value memory) {
    return cell.activated(0, cell.peepholes ? cell.gate(sums, index) + cell.gate(cell.peepholes, index) * memory
                                            : cell.gate(sums, index));
  };
  const Value input = gate(0, state[1]);
  const Value forget = cell.variant ? 1.0 - input : gate(2, state[1]);
  const Value memory = forget * state[1] + input * cell.activated(1, cell.gate(sums, 3));
  return {gate(1, memory) * cell.activations[2](memory), memory};
}

struct CellKind {
  int64_t gates;
  size_t states;
  std::array<std::string_view, 3> activations;
  size_t activation_count;
  std::string_view variant;  // the attribute that selects it
  Values (*step)(const Cell& cell, Value x, const Values& state);
  bool is_quantised = false;  // its weights are 8-bit, and so is what they multiply
};

constexpr CellKind kRnn{1, 1, {"Tanh"}, 1, "", rnn_step};
constexpr CellKind kGru{3, 1, {"Sigmoid", "Tanh"}, 2, "linear_before_reset", gru_step};
constexpr CellKind kLstm{4, 2, {"Sigmoid", "Tanh", "Tanh"}, 3, "input_forget", lstm_step};
constexpr CellKind kQuantisedLstm = [] {
  CellKind kind = kLstm;
  kind.is_quantised = true;
  return kind;
}();

enum Input : std::uint8_t { kX, kW, kR, kBias, kLengths, kFirstState, kPeepholes = 7, kFirstScale };

class Network {
 public:
  Network(NodeContext& node, const CellKind& kind)
      : node_(node),
        kind_(kind),
        batch_first_(node.flag("layout")),
        direction_(node.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        x_(swap_layout(node.input(kX, 3))),
        hidden_(node.input(kR, 3).dim(kind.is_quantised ? 1 : 2)),
        alphas_(node.find<std::vector<float>>("activation_alpha").value_or(std::vector<float>())),
        betas_(node.find<std::vector<float>>("activation_beta").value_or(std::vector<float>())) {
    if (x_.rank() != 3) fail(ErrorCode::InvalidModel, "the input needs 3 axes, not {}", x_.rank());
    if (const auto size = node.find<int64_t>("hidden_size"))
      node.builder().require(is_equal(hidden_, *size), "hidden_size is not {}", {{hidden_}});
  }

  Values lower() {
    std::span<const float> alphas = alphas_;
    std::span<const float> betas = betas_;
    const std::vector<std::string_view> names =
        node_.find<std::vector<std::string_view>>("activations").value_or(std::vector<std::string_view>());
    std::vector<Values> results(kind_.states + 1);
    for (int64_t direction = 0; direction < directions_; ++direction) {
      Cell cell{.hidden = hidden_, .limit = node_.find<float>("clip"), .variant = node_.flag(kind_.variant)};
      for (size_t i = 0; i < kind_.activation_count; ++i) {
        const size_t place = (direction * kind_.activation_count) + i;
        cell.activations.push_back(
            named_activation(place < names.size() ? names[place] : kind_.activations.at(i), alphas, betas));
      }
      const Values outputs = run(cell, direction);
      for (size_t i = 0; i < outputs.size(); ++i)
        results[i].push_back(with_unit_axis(outputs[i], outputs[i].rank() - 2));
    }
    const Value sequence = concat(results.back(), 1);
    Values outputs{batch_first_ ? move_axis(sequence, 2, 0) : sequence};
    for (size_t i = 0; i < kind_.states; ++i) outputs.push_back(swap_layout(concat(results[i], 0)));
    return outputs;
  }

 private:
  [[nodiscard]] Value swap_layout(Value x) const { return batch_first_ ? move_axis(x, 0, 1) : x; }

  // Returns a weight input. Quantised weights are dequantised, and laid out as float weights are.
  [[nodiscard]] Value parameter(size_t index) const {
    if (!kind_.is_quantised || index > kR) return node_.input(index);
    const auto by_column = [&](Value x) { return x.rank() < 2 ? along_axis(x, 0, 3) : with_unit_axis(x, 1); };
    const size_t scale = kFirstScale + (2 * (index - kW));
    return transposed(
        dequantise(node_.input(index, 3), {by_column(node_.input(scale)), by_column(node_.input(scale + 1))}));
  }

  // As the weights' product sees it.
  [[nodiscard]] Value as_factor(Value x) const {
    if (!kind_.is_quantised) return x;
    const Values rounded = quantise_dynamically(x);
    return dequantise(rounded[0], {rounded[1], rounded[2]});
  }

  // One direction's part of an input; zeros if it is left out.
  [[nodiscard]] Value part(size_t index, int64_t direction, const Shape& shape) const {
    if (!node_.has_input(index)) return broadcast(node_.builder().scalar(x_.dtype(), 0), shape);
    const bool is_state = index >= kFirstState && index < kPeepholes;
    const Value all = expect_shape(is_state ? swap_layout(node_.input(index, 3)) : parameter(index),
                                   spliced(shape, 0, 0, {directions_}),
                                   formatted("its input {} has shape {{}}, but needs {{}}", index));
    return reshape(slice(all, 0, direction, 1), shape);
  }

  // Runs one direction, and returns its last states followed by the output of every step.
  Values run(Cell cell, int64_t direction) {
    const Dim width = hidden_ * kind_.gates;
    const Value biases = part(kBias, direction, {2 * width});
    const Value shares = dot(as_factor(x_), part(kW, direction, {width, x_.dim(2)})) + slice(biases, 0, 0, width);
    const bool backwards = direction == 1 || direction_ == "reverse";
    Values initial;
    for (size_t i = 0; i < kind_.states; ++i) initial.push_back(part(kFirstState + i, direction, {x_.dim(1), hidden_}));
    const Value weights = part(kR, direction, {width, hidden_});
    const Value bias = slice(biases, 0, width, width);
    const Value peepholes = node_.has_input(kPeepholes) ? part(kPeepholes, direction, {3 * hidden_}) : Value();
    Value lengths;
    if (node_.has_input(kLengths)) {
      lengths =
          cast(expect_shape(node_.input(kLengths), {x_.dim(1)}, "the lengths have shape {}, but the batch needs {}"),
               DType::I64);
      // From 0 to the number of steps.
      const Dim bound = x_.dim(0) + 1;
      lengths = checked_positions(where(less(lengths, 0.0), node_.builder().size(bound), lengths), bound);
    }

    Values outputs = repeat(node_, x_.dim(0), initial, [&](Scope& scope, Value iteration, const Values& state) {
      cell.weights = scope.capture(weights);
      cell.bias = scope.capture(bias);
      cell.peepholes = peepholes ? scope.capture(peepholes) : Value();
      const Value time = backwards ? scope.builder().size(x_.dim(0) - 1) - iteration : iteration;
      Values seen = state;
      seen[0] = as_factor(state[0]);
      Values next = kind_.step(cell, take(scope.capture(shares), 0, time), seen);
      next.push_back(next[0]);
      if (!lengths) return next;
      // Past its length a sequence keeps its state and gives zeros.
      const Value is_live = less(time, along_axis(scope.capture(lengths), 0, 2));
      for (size_t i = 0; i < next.size(); ++i)
        next[i] = where(is_live, next[i], i < state.size() ? Operand(state[i]) : Operand(0.0));
      return next;
    });
    if (backwards) outputs.back() = reversed(outputs.back(), 0);
    return outputs;
  }

  NodeContext& node_;
  const CellKind& kind_;
  bool batch_first_;
  std::string_view direction_;
  int64_t directions_;
  Value x_;
  Dim hidden_;
  std::vector<float> alphas_, betas_;
};

template <const CellKind& kKind>
Values recurrent(NodeContext& node) {
  return Network(node, kKind).lower();
}

}  // namespace

Operators recurrent_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"RNN", recurrent<kRnn>},
      {"GRU", recurrent<kGru>},
      {"LSTM", recurrent<kLstm>},
      {"com.microsoft.DynamicQuantizeLSTM", recurrent<kQuantisedLstm>},
  });
  return kRows;
}

}  // namespace keel::onnx
