#include "ir/example_sizes.h"

#include <set>
#include <utility>

namespace keel {
namespace {

thread_local SymbolValues current_example;

}  // namespace

ExampleSizes::ExampleSizes(SymbolValues values) : outer_(std::exchange(current_example, values)) {}

ExampleSizes::~ExampleSizes() { current_example = outer_; }

bool ExampleSizes::refute(const Dim& condition) {
  if (current_example.empty()) return false;
  std::set<SymbolId> symbols;
  condition.collect_symbols(symbols);
  return symbols.lower_bound(static_cast<SymbolId>(current_example.size())) == symbols.end() &&
         condition.evaluate(current_example) == 0;
}

}  // namespace keel
