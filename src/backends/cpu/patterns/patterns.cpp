#include "backends/cpu/patterns/patterns.h"

#include <array>

namespace keel::cpu {
namespace {

struct Pattern {
  passes::Phase phase;
  Graph (*apply)(Graph graph);
};

// In the order in which they apply.
constexpr auto kPatterns = std::to_array<Pattern>({
    {passes::Phase::Imported, take_cached_attention},
    {passes::Phase::Imported, group_rows_by_expert},
    {passes::Phase::Typed, multiply_packed_in_int8},
    {passes::Phase::Typed, multiply_packed_weights},
    {passes::Phase::Legal, fuse_expanded_depthwise},
});

}  // namespace

Graph apply_patterns(passes::Phase phase, Graph graph) {
  for (const Pattern& pattern : kPatterns) {
    if (pattern.phase == phase) graph = pattern.apply(std::move(graph));
  }
  return graph;
}

}  // namespace keel::cpu
