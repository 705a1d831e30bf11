// The names of one ONNX graph while it is lowered.
#pragma once

#include <memory>
#include <unordered_map>

#include "onnx/import/item.h"

namespace keel::onnx {

class RankGuesser;

// Shared by all scopes of one model.
struct ImportState {
  const Functions& functions;
  const StringTable& strings;
  int64_t opset = 0;
  std::vector<Origin> origins;
  int current_origin = -1;  // of the node that is being lowered
  int symbol_count = 0;
  int64_t lowerings_left = 0;
  int depth = 0;                   // of graphs and function calls
  Value run_number;                // an input after the model's own, once something needs it
  RankGuesser* guesser = nullptr;  // null where nothing may be guessed, as in most pieces
  uint64_t next_seed = 0;
  Callbacks* callbacks = nullptr;
  bool leaves_callbacks_out = false;  // as a piece does, since it may be run again
};

// `nodes` is from count_nodes().
ImportState start_import(const Model& model, int64_t nodes);

Origin origin_of(const NodeProto& node);
Error undefined_name(std::string_view name);
void check_input_count(size_t declared, size_t given);

// The attributes that a call gives to a function's body, and a node of that body once it has taken its own from them.
std::vector<Attribute> arguments_of(const NodeProto& call, const FunctionProto& function);
NodeProto with_arguments(NodeProto node, const std::vector<Attribute>& arguments);

class Scope {
 public:
  // Lowers into `builder`, which is the parent's too if the graph is inlined. Otherwise the parent's values are passed
  // in.
  Scope(ImportState& state, Builder& builder, Scope* parent = nullptr)
      : state_(state), builder_(builder), parent_(parent) {}

  [[nodiscard]] ImportState& state() const { return state_; }
  [[nodiscard]] Builder& builder() const { return builder_; }

  // Lowers the graph's nodes and returns its outputs.
  Items lower(const GraphProto& graph, const Items& inputs);

  // For lowering only some of a graph's nodes.
  void set_arguments(std::optional<std::vector<Attribute>> arguments) { arguments_ = std::move(arguments); }
  void define(std::string_view name, Item item) { values_[name] = std::move(item); }
  [[nodiscard]] bool defines(std::string_view name) const { return values_.contains(name); }
  void lower_node(const NodeProto& written);
  const Item& find(std::string_view name);
  Items outputs_of(const GraphProto& graph);

  // The parent's values that this graph takes as inputs, in order, after those given to lower().
  [[nodiscard]] const Values& captured() const { return captured_; }
  // A value of the parent, as this graph sees it.
  Value capture(Value outer);
  Item capture(Item outer);
  // The indices of the model's inputs that a value is computed from; none if anything else also decides it.
  [[nodiscard]] std::vector<int> deciding_inputs(Value value) const;

  Dim new_symbol(Range range, bool from_input_shape = false);
  // Whether to compile for the case that a condition holds which decides a rank; see rank_guesser.h.
  bool guess(const Dim& condition, bool usually);

  // The positions of a mask's true elements, absent until a lowering sets them. Sharing them gives everything that is
  // indexed by one mask the same size.
  Value& true_positions_of(Value mask) { return true_positions_[mask.id()]; }
  // Likewise the size that a scalar holds, so that the host reads it once for all the layers of a decoder.
  std::optional<Dim>& size_in(Value scalar) { return read_sizes_[scalar.id()]; }

  // For the body of a loop.
  void set_iteration(Value iteration) { iteration_ = iteration; }
  [[nodiscard]] bool is_in_loop() const { return iteration_ || (parent_ != nullptr && parent_->is_in_loop()); }
  // I64 scalars that together never repeat: the number of the run, and that of each enclosing loop's iteration.
  Values counters();

 private:
  // Without a value for each output that the lowering does not give.
  std::vector<std::optional<Item>> lower_operator(const NodeProto& node, Items inputs);
  Items call(const FunctionProto& function, const NodeProto& node, Items inputs);
  [[nodiscard]] NodeProto with_references_resolved(NodeProto node) const;

  ImportState& state_;
  Builder& builder_;
  Scope* parent_;
  std::unordered_map<std::string_view, Item> values_;
  std::unordered_map<std::string_view, Error> unsupported_;  // outputs that are an error only if something uses them
  std::optional<std::vector<Attribute>> arguments_;          // for the body of a function
  Value iteration_;
  std::unordered_map<ValueId, Value> true_positions_;
  std::unordered_map<ValueId, std::optional<Dim>> read_sizes_;
  Values captured_;
  Values capturing_inputs_;
};

}  // namespace keel::onnx
