// One graph at one place in a model, with the pieces that runs have compiled from it. Thread-safe.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <tuple>
#include <unordered_map>

#include "onnx/import/rank_guesser.h"
#include "piecewise/piece.h"

namespace keel::piecewise {

// A node at which pieces start.
class Site {
 public:
  using Pieces = std::vector<std::shared_ptr<const Piece>>;

  // The newest first.
  std::shared_ptr<const Pieces> pieces();
  void remember(std::shared_ptr<const Piece> piece);
  // The pattern that fits this array, and each of its type and rank that was compiled for before. So a size or a
  // constant that changes costs one more piece, and not one for each of its values.
  PartPattern generalised(std::string_view name, size_t part, const Array& array);

  std::atomic<bool> is_driven = false;  // no plan can hold the node, so the host runs it

 private:
  std::mutex mutex_;
  std::shared_ptr<const Pieces> pieces_ = std::make_shared<const Pieces>();
  std::map<std::tuple<std::string_view, size_t, DType, size_t>, PartPattern> seen_;
};

class Body {
 public:
  using Arguments = std::optional<std::vector<onnx::Attribute>>;

  // `arguments` are those of the innermost function around the graph.
  Body(const onnx::GraphProto& graph, int64_t opset, Arguments arguments, bool is_main);

  [[nodiscard]] const onnx::GraphProto& graph() const { return graph_; }
  [[nodiscard]] int64_t opset() const { return opset_; }
  [[nodiscard]] const Arguments& arguments() const { return arguments_; }
  // With the attributes that they take from the arguments.
  [[nodiscard]] const std::vector<onnx::NodeProto>& nodes() const { return arguments_ ? resolved_ : graph_.nodes; }
  // The model's own graph has a step after its nodes, which gives the outputs as they are declared.
  [[nodiscard]] size_t steps() const { return nodes().size() + (is_main_ ? 1 : 0); }
  void for_each_name_used(size_t step, FunctionRef<void(std::string_view)> visit) const;
  // Whether that node, a later one or an output uses the name.
  [[nodiscard]] bool is_used_from(size_t node, std::string_view name) const;
  // Null if there is none of that name.
  [[nodiscard]] const Datum* initializer(std::string_view name) const;

  Site& site(size_t step);
  // For the pieces that hold the loop at that step, compiled with these guesses. Null once there are too many.
  Site* guessing_site(size_t step, const onnx::RankGuesses& guesses);
  // The graph in an attribute of a node, and the body of the function that a node calls.
  Body& nested(size_t node, const onnx::GraphProto& graph);
  Body& called(size_t node, const onnx::FunctionProto& function);
  // Also those of the graphs inside.
  void for_each_engine(FunctionRef<void(runtime::Engine&)> visit);

 private:
  const onnx::GraphProto& graph_;
  int64_t opset_;
  Arguments arguments_;
  bool is_main_;
  std::vector<onnx::NodeProto> resolved_;
  std::unordered_map<std::string_view, size_t> last_uses_;
  std::unordered_map<std::string_view, Datum> initializers_;
  std::mutex mutex_;
  std::map<size_t, Site> sites_;
  std::map<size_t, std::map<onnx::RankGuesses, Site>> guessing_sites_;
  std::map<std::pair<size_t, const onnx::GraphProto*>, std::unique_ptr<Body>> nested_;
};

// The values of one graph while it runs.
struct Names {
  // Null if neither this graph nor one around it has defined the name.
  [[nodiscard]] const Datum* find(std::string_view name) const;
  // Nothing for the empty name.
  [[nodiscard]] Datum at(std::string_view name) const;

  Body& body;
  const Names* outer = nullptr;
  std::unordered_map<std::string_view, Datum> values;
};

}  // namespace keel::piecewise
