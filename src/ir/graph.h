// The typed SSA graph. Nodes are in execution order. A nested graph sees the symbols of the graphs around it, but none
// of their values.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "base/function_ref.h"
#include "base/origin.h"
#include "ir/ops.h"

namespace keel {

using ValueId = int;
constexpr ValueId kAbsent = -1;  // an optional operand that was left out

// Indices into Module::origins, ascending.
using Origins = std::vector<int>;
// Only the ends of a long list are kept, or a long chain that folds into one node would take quadratic time and memory.
constexpr size_t kOriginsAtEachEnd = 64;
void merge_origins(Origins& into, const Origins& more);

struct Node {
  Op op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Origins origins;
};

struct ValueInfo {
  Type type;
  int producer = -1;  // -1 for an input of the graph
  // Computable while compiling. Large constants stay unevaluated until then, so that weights remain in their file.
  bool constant = false;
};

// Deques keep references valid while a graph grows.
struct Graph {
  std::deque<Node> nodes;
  std::deque<ValueInfo> values;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
};

struct Module {
  Graph graph;
  std::vector<Origin> origins;
  int symbol_count = 0;
  bool counts_runs = false;  // the graph has one more input than the model: an I64 that differs in each run
};

// The entries of a module's `origins` that `which` lists.
std::vector<Origin> origins_at(const Origins& which, const std::vector<Origin>& origins);

// A value in a graph, for looking at what computes it. False if absent.
class Ref {
 public:
  Ref() = default;
  Ref(const Graph& graph, ValueId id) : graph_(&graph), id_(id) {}

  explicit operator bool() const { return id_ != kAbsent; }
  bool operator==(const Ref& other) const { return id_ == other.id_ && (id_ == kAbsent || graph_ == other.graph_); }

  [[nodiscard]] const Graph& graph() const { return *graph_; }
  [[nodiscard]] ValueId id() const { return id_; }
  [[nodiscard]] const Type& type() const { return graph_->values[id_].type; }
  [[nodiscard]] DType dtype() const { return type().dtype; }
  [[nodiscard]] const Shape& shape() const { return type().shape; }
  [[nodiscard]] int rank() const { return static_cast<int>(shape().size()); }
  // A negative axis counts from the end.
  [[nodiscard]] const Dim& dim(int axis) const;
  [[nodiscard]] Dim size() const { return product(shape()); }
  [[nodiscard]] bool is_constant() const { return graph_->values[id_].constant; }

  // Null for an input of the graph, or if absent.
  [[nodiscard]] const Node* node() const;
  [[nodiscard]] Ref input(size_t index) const { return {*graph_, node()->inputs[index]}; }
  template <class T>
  [[nodiscard]] const T* as() const {
    return node() != nullptr ? std::get_if<T>(&node()->op) : nullptr;
  }
  [[nodiscard]] bool is_map(MapOp op) const { return as<op::Map>() != nullptr && as<op::Map>()->op == op; }
  // The element of a Constant that has exactly one.
  [[nodiscard]] std::optional<double> scalar() const;
  // What lies under any reshapes: it has the same bytes.
  [[nodiscard]] Ref unreshaped() const;

 private:
  const Graph* graph_ = nullptr;
  ValueId id_ = kAbsent;
};

// Whether a node of the graph, or of one nested in it, passes the test.
bool has_node(const Graph& graph, FunctionRef<bool(const Node&)> test);

// How often each value is an operand or an output.
std::vector<int> count_uses(const Graph& graph);

// The graph without the nodes that no output or effect needs.
Graph pruned(Graph graph);

// The nodes that compute a value, in order.
std::vector<const Node*> ancestors(Ref value);

}  // namespace keel
