#include "compiler/passes/near_matches.h"

#include <map>

#include "compiler/passes/match.h"
#include "compiler/passes/recognition.h"
#include "ir/text.h"

namespace keel::passes {
namespace {

class Collector {
 public:
  void visit(Rewriter& rewriter, Ref root) {
    Miss miss;
    const bool is_map = root.as<op::Map>() != nullptr;
    is_map ? recognise_norm(rewriter, root, miss) : recognise_attention(rewriter, root, miss);
    if (miss.heart) note(is_map ? "a norm" : "attention", miss);
    if (root.is_map(MapOp::Mul) || root.is_map(MapOp::Div)) try_as_gelu(root, root, 3);
  }

  [[nodiscard]] std::string text(const std::vector<Origin>& origins) const {
    const auto name = [&](Ref value) {
      return value.node() != nullptr && !value.node()->origins.empty() ? origin_text(value.node()->origins, origins)
                                                                       : "an input or a constant";
    };
    std::string lines;
    for (const auto& [pattern, miss] : entries_) {
      if (!miss.reason.empty())
        lines += formatted("# nearly {} at {}: {} {}\n", pattern, name(miss.heart), name(miss.at), miss.reason);
    }
    return lines;
  }

 private:
  // x is an operand of the root, or lies a few factors behind one.
  void try_as_gelu(Ref root, Ref factor, int depth) {
    if (depth == 0 || !(factor.is_map(MapOp::Mul) || factor.is_map(MapOp::Div))) return;
    for (const Ref x : {factor.input(0), factor.input(1)}) {
      if (const GeluLikeness like = compare_with_gelu(root, x); like.curve)
        note("GELU", {like.curve, root, like.fault});
      try_as_gelu(root, x, depth - 1);
    }
  }

  // Several roots may share a heart. The last is the most complete, unless one has matched.
  void note(const char* pattern, const Miss& miss) {
    const auto [place, is_new] = places_.try_emplace({&miss.heart.graph(), miss.heart.id()}, entries_.size());
    if (is_new) entries_.emplace_back(pattern, miss);
    if (Miss& known = entries_[place->second].second; !known.reason.empty()) known = miss;
  }

  std::vector<std::pair<const char*, Miss>> entries_;
  std::map<std::pair<const Graph*, ValueId>, size_t> places_;
};

}  // namespace

std::string near_matches(const Graph& graph, const std::vector<Origin>& origins) {
  Collector collector;
  rewrite(graph, [&](Rewriter& rewriter, Ref old) {
    collector.visit(rewriter, old);
    return Value();
  });
  return collector.text(origins);
}

}  // namespace keel::passes
