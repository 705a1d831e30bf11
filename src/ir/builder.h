// Appends nodes to a graph. Each one is first simplified, folded, or merged with an equal node, so a graph is never
// larger than it need be and no pass has to clean up after another. build.h has the type rules.
#pragma once

#include <unordered_map>
#include <vector>

#include "ir/graph.h"

namespace keel {

class Builder;

// A value in a graph that is being built.
class Value : public Ref {
 public:
  Value() = default;
  Value(Builder& builder, ValueId id);

  [[nodiscard]] Builder& builder() const { return *builder_; }
  [[nodiscard]] Value operand(size_t index) const { return {*builder_, node()->inputs[index]}; }
  [[nodiscard]] std::vector<Value> operands() const;

 private:
  Builder* builder_ = nullptr;
};

using Values = std::vector<Value>;

// Returns a simpler value that equals the node's, or an absent one.
using Folder = Value (*)(Builder& builder, const Op& op, const Values& inputs, const Type& type);

class Builder {
 public:
  explicit Builder(Folder folder = nullptr) : folder_(folder) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] Folder folder() const { return folder_; }
  // Given to the nodes that are added from now on, and to the equal nodes that these are merged with.
  void set_origins(Origins origins) { origins_ = std::move(origins); }
  void add_origins(const Origins& origins) { merge_origins(origins_, origins); }
  [[nodiscard]] const Origins& origins() const { return origins_; }

  Value input(Type type);
  Value add(Op op, const Values& inputs, Type type);
  // For the ops that have no result, or several.
  Values append(Op op, const Values& inputs, std::vector<Type> types);

  Value constant(Tensor tensor);
  Value scalar(DType dtype, double value);
  Value sizes(std::vector<Dim> elements, Shape shape, DType dtype = DType::I64);
  Value size(const Dim& dim) { return sizes({dim}, {}); }
  Value iota(const Dim& count) { return add(op::Iota{}, {}, {DType::I64, {count}}); }

  // Fails now if the condition is known to be false, and at run time if it turns out so. See Guard.
  void require(const Dim& condition, std::string message, std::vector<Shape> shapes = {});
  // Compiles for the case that the condition holds, if input shapes alone decide it. Returns whether it did.
  bool assume(const Dim& condition);
  // Does nothing if the condition is constant or guarded already.
  void add_guard(Guard guard);

  // The size to which two broadcast where either may be 1. It remembers the sizes behind each result, which would
  // otherwise double in length whenever it met one of them again.
  Dim broadcast_size(const Dim& a, const Dim& b);

  Graph finish(const Values& outputs);

  int64_t scattered_bytes = 0;  // of the tables that the folder has made of scatters, which it limits

 private:
  Folder folder_;
  Graph graph_;
  Origins origins_;
  std::unordered_multimap<uint64_t, ValueId> by_hash_;
  std::unordered_multimap<uint64_t, Dim> guarded_;
  std::unordered_multimap<uint64_t, std::pair<Dim, Dim>> broadcasts_;  // a result, and a size behind it
};

}  // namespace keel
