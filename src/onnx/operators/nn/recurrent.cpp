// RNN, GRU and LSTM. The input projections of all time steps and directions are one GEMM. A loop for each direction
// follows, and in the usual forms those loops are the body of a composite.
#include <array>

#include "ir/recurrent_layer.h"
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
  Value weights, cell_weights;  // as in ir/recurrent_layer.h
};

// `x` is this step's input projection. The first state is the output.
Values rnn_step(const Cell& cell, Value x, const Values& state) {
  return {cell.activated(0, dot(state[0], cell.weights) + x)};
}

Values gru_step(const Cell& cell, Value x, const Values& state) {
  const Value h = state[0];
  const auto recurrence = [&](Value from, int64_t first, int64_t gates) {
    return dot(from, slice(cell.weights, 0, cell.hidden * first, cell.hidden * gates));
  };
  const Value sums = recurrence(h, 0, cell.variant ? 3 : 2);
  const Value update = cell.activated(0, cell.gate(sums, 0) + cell.gate(x, 0));
  const Value reset = cell.activated(0, cell.gate(sums, 1) + cell.gate(x, 1));
  const Value recalled =
      cell.variant ? reset * plus_optional(cell.gate(sums, 2), cell.cell_weights) : recurrence(reset * h, 2, 1);
  const Value fresh = cell.activated(1, recalled + cell.gate(x, 2));
  return {(1.0 - update) * fresh + update * h};
}

Values lstm_step(const Cell& cell, Value x, const Values& state) {
  const Value sums = dot(state[0], cell.weights) + x;
  const auto gate = [&](int64_t index, Value memory) {
    return cell.activated(0, cell.cell_weights ? cell.gate(sums, index) + cell.gate(cell.cell_weights, index) * memory
                                               : cell.gate(sums, index));
  };
  const Value input = gate(0, state[1]);
  const Value forget = cell.variant ? 1.0 - input : gate(2, state[1]);
  const Value memory = forget * state[1] + input * cell.activated(1, cell.gate(sums, 3));
  return {gate(1, memory) * cell.activations[2](memory), memory};
}

struct CellKind {
  RecurrentCell cell;
  size_t states;
  std::array<std::string_view, 3> activations;
  size_t activation_count;
  std::string_view variant;  // the attribute that selects it
  Values (*step)(const Cell& cell, Value x, const Values& state);
  bool is_quantised = false;  // its weights are 8-bit, and so is what they multiply
};

constexpr CellKind kRnn{RecurrentCell::Rnn, 1, {"Tanh"}, 1, "", rnn_step};
constexpr CellKind kGru{RecurrentCell::Gru, 1, {"Sigmoid", "Tanh"}, 2, "linear_before_reset", gru_step};
constexpr CellKind kLstm{RecurrentCell::Lstm, 2, {"Sigmoid", "Tanh", "Tanh"}, 3, "input_forget", lstm_step};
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
        width_(hidden_ * gate_count(kind.cell)) {
    if (x_.rank() != 3) fail(ErrorCode::InvalidModel, "the input needs 3 axes, not {}", x_.rank());
    if (const auto size = node.find<int64_t>("hidden_size"))
      node.builder().require(is_equal(hidden_, *size), "hidden_size is not {}", {{hidden_}});
    read_cells();
  }

  Values lower() {
    const Values operands = layer_operands();
    const auto write_body = [&](const Values& given) {
      const NodeProto nothing;
      Scope scope(node_.scope().state(), given[Layer::kProjections].builder());
      NodeContext body(nothing, scope, {});
      return run_directions(body, given);
    };
    const auto is_fixed = [&](size_t index) { return !operands[index] || operands[index].is_constant(); };
    const bool is_usual = has_default_activations_ && operands[Layer::kProjections].dtype() == DType::F32 &&
                          is_fixed(Layer::kWeights) && is_fixed(Layer::kScales) && is_fixed(Layer::kZeroPoints) &&
                          hidden_ != 0;
    Values outputs = is_usual ? add_composite(std::make_shared<Layer>(rules()), operands, write_body)
                              : run_directions(node_, operands);
    outputs[0] = batch_first_ ? outputs[0] : move_axis(outputs[0], 2, 1);
    for (Value& output : outputs) output = cast(swap_layout(output), x_.dtype());
    return outputs;
  }

 private:
  using Layer = RecurrentLayer;

  void read_cells() {
    const std::vector<float> all_alphas =
        node_.find<std::vector<float>>("activation_alpha").value_or(std::vector<float>());
    const std::vector<float> all_betas =
        node_.find<std::vector<float>>("activation_beta").value_or(std::vector<float>());
    std::span<const float> alphas = all_alphas;
    std::span<const float> betas = all_betas;
    const std::vector<std::string_view> names =
        node_.find<std::vector<std::string_view>>("activations").value_or(std::vector<std::string_view>());
    for (int64_t direction = 0; direction < directions_; ++direction) {
      Cell cell{.hidden = hidden_, .limit = node_.find<float>("clip"), .variant = node_.flag(kind_.variant)};
      for (size_t i = 0; i < kind_.activation_count; ++i) {
        const size_t place = (direction * kind_.activation_count) + i;
        const NamedActivation usual = named_activation(kind_.activations.at(i), alphas, betas);
        cell.activations.push_back(place < names.size() ? named_activation(names[place], alphas, betas) : usual);
        if (cell.activations.back().function != usual.function) has_default_activations_ = false;
      }
      cells_.push_back(std::move(cell));
    }
  }

  [[nodiscard]] CellRules rules() const {
    const Cell& first = cells_[0];
    CellRules rules{.cell = kind_.cell == RecurrentCell::Gru && first.variant ? RecurrentCell::LinearGru : kind_.cell,
                    .couples_gates = kind_.cell == RecurrentCell::Lstm && first.variant,
                    .is_reversed = direction_ == "reverse"};
    rules.limit = first.limit.value_or(rules.limit);
    return rules;
  }

  [[nodiscard]] Value swap_layout(Value x) const { return batch_first_ ? move_axis(x, 0, 1) : x; }

  [[nodiscard]] Quantisation quantisation_of(size_t weights) const {
    const auto by_column = [&](Value x) { return x.rank() < 2 ? along_axis(x, 0, 3) : with_unit_axis(x, 1); };
    const size_t scale = kFirstScale + (2 * (weights - kW));
    return {by_column(node_.input(scale)), by_column(node_.input(scale + 1))};
  }

  // Returns a weight input. Quantised weights are dequantised, and laid out as float weights are.
  [[nodiscard]] Value parameter(size_t index) const {
    if (!kind_.is_quantised || index > kR) return node_.input(index);
    return transposed(dequantise(node_.input(index, 3), quantisation_of(index)));
  }

  // As the weights' product sees it.
  [[nodiscard]] Value as_factor(Value x) const {
    if (!kind_.is_quantised) return x;
    const Values rounded = quantise_dynamically(x);
    return dequantise(rounded[0], {rounded[1], rounded[2]});
  }

  // An input that has this shape for each direction.
  [[nodiscard]] Value checked(size_t index, const Shape& shape) const {
    const bool is_state = index >= kFirstState && index < kPeepholes;
    const Value all = is_state ? swap_layout(node_.input(index, 3)) : parameter(index);
    if (all.dtype() != x_.dtype())
      fail(ErrorCode::InvalidModel, "its input {} is {}, but the first is {}", index, all.dtype(), x_.dtype());
    return expect_shape(all, spliced(shape, 0, 0, {directions_}),
                        formatted("its input {} has shape {{}}, but needs {{}}", index));
  }

  [[nodiscard]] Value widened_if_given(size_t index, const Shape& shape) const {
    return node_.has_input(index) ? widened(checked(index, shape)) : Value();
  }

  [[nodiscard]] Value checked_lengths() const {
    const Value lengths =
        cast(expect_shape(node_.input(kLengths), {x_.dim(1)}, "the lengths have shape {}, but the batch needs {}"),
             DType::I64);
    // From 0 to the number of steps.
    const Dim bound = x_.dim(0) + 1;
    return checked_positions(where(less(lengths, 0.0), node_.builder().size(bound), lengths), bound);
  }

  // Puts the recurrent weights' codes in place of their values, whose shape has been checked.
  void keep_codes(Values& operands) const {
    const Value codes = node_.input(kR);
    const Quantisation given = quantisation_of(kR);
    if ((codes.dtype() != DType::I8 && codes.dtype() != DType::U8) || given.zero_point.dtype() != codes.dtype()) {
      fail(ErrorCode::InvalidModel, "its recurrent weights and their zero points need one 8-bit type, not {} and {}",
           codes.dtype(), given.zero_point.dtype());
    }
    const auto as_signed = [](Value x) {
      return x.dtype() == DType::I8 ? x : cast(cast(x, DType::I32) - 128.0, DType::I8);
    };
    const auto by_gate = [&](Value x) {
      return reshape(broadcast(x, {directions_, 1, width_}), {directions_, width_});
    };
    operands[Layer::kWeights] = reshape(transposed(as_signed(codes)), {directions_, width_, hidden_});
    operands[Layer::kScales] = by_gate(cast(given.scale, DType::F32));
    operands[Layer::kZeroPoints] = by_gate(as_signed(given.zero_point));
  }

  // The state is not kept in 16 bits, since its errors would add up over the steps.
  [[nodiscard]] Values layer_operands() const {
    Values operands(Layer::kSequence);
    const Value input_weights = reshape(checked(kW, {width_, x_.dim(2)}), {directions_ * width_, x_.dim(2)});
    operands[Layer::kProjections] = widened(dot(as_factor(x_), input_weights));
    operands[Layer::kWeights] = widened(checked(kR, {width_, hidden_}));
    if (kind_.is_quantised) keep_codes(operands);
    operands[Layer::kCellWeights] = widened_if_given(kPeepholes, {3 * hidden_});
    if (const Value biases = widened_if_given(kBias, {2 * width_})) {
      Value recurrent = slice(biases, 1, width_, width_);
      if (rules().cell == RecurrentCell::LinearGru) {
        operands[Layer::kCellWeights] = slice(recurrent, 1, 2 * hidden_, hidden_);
        recurrent = pad_zeros(slice(recurrent, 1, 0, 2 * hidden_), 1, 0, width_);
      }
      operands[Layer::kProjections] = operands[Layer::kProjections] + flat(slice(biases, 1, 0, width_) + recurrent);
    }
    if (node_.has_input(kLengths)) operands[Layer::kLengths] = checked_lengths();
    for (size_t i = 0; i < kind_.states; ++i)
      operands[Layer::kFirstHidden + i] = widened_if_given(kFirstState + i, {x_.dim(1), hidden_});
    return operands;
  }

  // From the operands of a RecurrentLayer to its results.
  Values run_directions(NodeContext& node, const Values& operands) const {
    std::vector<Values> parts(kind_.states + 1);
    for (int64_t direction = 0; direction < directions_; ++direction) {
      const Values outputs = run(node, operands, direction);
      for (size_t i = 0; i < outputs.size(); ++i) parts[i].push_back(outputs[i]);
    }
    Values results{stack(parts.back(), 2)};
    for (size_t i = 0; i < kind_.states; ++i) results.push_back(stack(parts[i], 0));
    return results;
  }

  // Runs one direction, and returns its last states followed by the output of every step.
  Values run(NodeContext& node, const Values& operands, int64_t direction) const {
    const auto own = [&](size_t index) {
      const Value all = operands[index];
      return all ? reshape(slice(all, 0, direction, 1), subshape(all.shape(), 1, all.rank())) : Value();
    };
    const Value projections = operands[Layer::kProjections];
    const Value lengths = operands[Layer::kLengths];
    Value weights = own(Layer::kWeights);
    if (kind_.is_quantised) {
      const auto by_row = [&](size_t index) { return along_axis(own(index), 0, 2); };
      weights = dequantise(weights, {by_row(Layer::kScales), by_row(Layer::kZeroPoints)});
    }
    const Value cell_weights = own(Layer::kCellWeights);
    const bool backwards = direction == 1 || direction_ == "reverse";
    Values initial;
    for (size_t i = 0; i < kind_.states; ++i) {
      const Value given = own(Layer::kFirstHidden + i);
      initial.push_back(given ? given : broadcast(scalar_like(projections, 0), {x_.dim(1), hidden_}));
    }

    Values outputs = repeat(node, x_.dim(0), initial, [&](Scope& scope, Value iteration, const Values& state) {
      Cell cell = cells_[direction];
      cell.weights = scope.capture(weights);
      cell.cell_weights = scope.capture(cell_weights);
      const Value time = backwards ? scope.builder().size(x_.dim(0) - 1) - iteration : iteration;
      Values seen = state;
      seen[0] = as_factor(state[0]);
      Values next =
          kind_.step(cell, slice(take(scope.capture(projections), 0, time), 1, direction * width_, width_), seen);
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
  Dim width_;  // of all the gates of one direction
  std::vector<Cell> cells_;
  bool has_default_activations_ = true;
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
