#include "piecewise/body.h"

#include <algorithm>

#include "frontend/declared_parts.h"
#include "onnx/format/node_order.h"
#include "onnx/import/scope.h"

namespace keel::piecewise {

std::shared_ptr<const Site::Pieces> Site::pieces() {
  const std::scoped_lock lock(mutex_);
  return pieces_;
}

void Site::remember(std::shared_ptr<const Piece> piece) {
  // Enough for a loop that meets every rank, or every axis of several ranks.
  constexpr size_t kMostPieces = 64;
  Pieces newest{std::move(piece)};
  const std::scoped_lock lock(mutex_);
  std::copy_n(pieces_->begin(), std::min(pieces_->size(), kMostPieces - 1), std::back_inserter(newest));
  pieces_ = std::make_shared<const Pieces>(std::move(newest));
}

PartPattern Site::generalised(std::string_view name, size_t part, const Array& array) {
  const std::scoped_lock lock(mutex_);
  PartPattern& pattern =
      seen_.try_emplace({name, part, array.dtype, array.shape.size()}, PartPattern::of(array)).first->second;
  pattern.widen(array);
  return pattern;
}

Body::Body(const onnx::GraphProto& graph, int64_t opset, Arguments arguments, bool is_main)
    : graph_(graph), opset_(opset), arguments_(std::move(arguments)), is_main_(is_main) {
  if (arguments_) {
    for (const onnx::NodeProto& node : graph.nodes) resolved_.push_back(onnx::with_arguments(node, *arguments_));
  }
  for (size_t step = 0; step <= nodes().size(); ++step)
    for_each_name_used(step, [&](std::string_view name) { last_uses_[name] = step; });
  for (const onnx::NamedTensor& each : graph.initializers)
    initializers_[each.name] = tensor_datum(constant_array(each.tensor), each.is_text);
}

void Body::for_each_name_used(size_t step, FunctionRef<void(std::string_view)> visit) const {
  if (step < nodes().size()) return onnx::for_each_name_used(nodes()[step], visit);
  for (const Whole& output : wholes_of(graph_.outputs)) visit(output.declared->name);
}

bool Body::is_used_from(size_t node, std::string_view name) const {
  const auto last = last_uses_.find(name);
  return !name.empty() && last != last_uses_.end() && last->second >= node;
}

const Datum* Body::initializer(std::string_view name) const {
  const auto found = initializers_.find(name);
  return found != initializers_.end() ? &found->second : nullptr;
}

Site& Body::site(size_t step) {
  const std::scoped_lock lock(mutex_);
  return sites_[step];
}

Site* Body::guessing_site(size_t step, const onnx::RankGuesses& guesses) {
  // The number is bounded because each site holds its own copy of the loop's weights.
  constexpr size_t kMostSites = 8;
  const std::scoped_lock lock(mutex_);
  std::map<onnx::RankGuesses, Site>& sites = guessing_sites_[step];
  return sites.size() < kMostSites || sites.contains(guesses) ? &sites[guesses] : nullptr;
}

Body& Body::nested(size_t node, const onnx::GraphProto& graph) {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Body>& body = nested_[{node, &graph}];
  if (!body) body = std::make_unique<Body>(graph, opset_, arguments_, false);
  return *body;
}

Body& Body::called(size_t node, const onnx::FunctionProto& function) {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Body>& body = nested_[{node, &function.body}];
  if (!body) {
    body = std::make_unique<Body>(function.body, function.opset != 0 ? function.opset : opset_,
                                  onnx::arguments_of(nodes()[node], function), false);
  }
  return *body;
}

void Body::for_each_engine(FunctionRef<void(runtime::Engine&)> visit) {
  const std::scoped_lock lock(mutex_);
  const auto visit_all = [&](auto& sites) {
    for (auto& [key, site] : sites) {
      const std::shared_ptr<const Site::Pieces> pieces = site.pieces();
      for (const auto& piece : *pieces) visit(*piece->engine);
    }
  };
  visit_all(sites_);
  for (auto& [step, sites] : guessing_sites_) visit_all(sites);
  for (const auto& [place, body] : nested_) {
    if (body) body->for_each_engine(visit);
  }
}

const Datum* Names::find(std::string_view name) const {
  if (const auto own = values.find(name); own != values.end()) return &own->second;
  if (const Datum* constant = body.initializer(name)) return constant;
  return outer != nullptr ? outer->find(name) : nullptr;
}

Datum Names::at(std::string_view name) const {
  if (name.empty()) return {};
  const Datum* found = find(name);
  if (found == nullptr) throw onnx::undefined_name(name);
  return *found;
}

}  // namespace keel::piecewise
