#include "backends/cuda/patterns/patterns.h"

#include <array>

namespace keel::cuda {
namespace {

struct Pattern {
  passes::Phase phase;
  Graph (*apply)(Graph graph, const PatternContext& context);
};

// In the order in which they apply.
constexpr auto kPatterns = std::to_array<Pattern>({
    {passes::Phase::Imported, take_cached_attention},
    {passes::Phase::Imported, tile_experts},
    {passes::Phase::Typed, widen},
    {passes::Phase::Typed, read_images_in_stems},
    {passes::Phase::Typed, fuse_projections},
    {passes::Phase::Legal, fold_neighbours},
});

}  // namespace

Graph apply_patterns(passes::Phase phase, Graph graph, const PatternContext& context) {
  for (const Pattern& pattern : kPatterns) {
    if (pattern.phase == phase) graph = pattern.apply(std::move(graph), context);
  }
  return graph;
}

}  // namespace keel::cuda
