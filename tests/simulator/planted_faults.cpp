#include "simulator/planted_faults.h"

#include <cstdlib>
#include <string_view>

#include "ir/graph.h"

namespace keel::simulator {
namespace {

bool is_planted(std::string_view fault) {
  const char* planted = std::getenv("KEELRT_PLANTED_FAULT");
  return planted != nullptr && planted == fault;
}

}  // namespace

Operation with_planted_fault(Operation operation) {
  if (auto* norm = std::get_if<operation::Norm>(&operation); norm != nullptr && is_planted("norm"))
    norm->centred = false;
  if (auto* sort = std::get_if<operation::Sort>(&operation); sort != nullptr && is_planted("sort"))
    sort->descending = !sort->descending;
  if (auto* product = std::get_if<operation::MatMul>(&operation); product != nullptr && is_planted("epilogue"))
    product->epilogue.activation = {};
  if (auto* attention = std::get_if<operation::Attention>(&operation); attention != nullptr && is_planted("attention"))
    attention->scale *= 1.1F;
  return operation;
}

// The linker sends the compiler's calls of passes::merge_products here. The fault is a wrong fusion.
Graph real_pass(const Graph& graph) __asm__("__real_" KEEL_WRAPPED_PASS);
Graph wrapped_pass(const Graph& graph) __asm__("__wrap_" KEEL_WRAPPED_PASS);
Graph wrapped_pass(const Graph& graph) {
  Graph result = real_pass(graph);
  for (Node& node : result.nodes) {
    op::Epilogue* epilogue = epilogue_of(node.op);
    if (epilogue == nullptr || !is_planted("fusion")) continue;
    for (op::Epilogue::Step& step : epilogue->steps) {
      auto* activation = std::get_if<Activation>(&step);
      if (activation != nullptr && activation->kind == ActivationKind::Gelu) activation->kind = ActivationKind::Silu;
    }
  }
  return result;
}

}  // namespace keel::simulator
