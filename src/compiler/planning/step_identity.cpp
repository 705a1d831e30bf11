#include "compiler/planning/step_identity.h"

#include <algorithm>
#include <tuple>
#include <typeinfo>
#include <utility>

#include "ir/graph.h"
#include "plan/composite.h"
#include "shape/symbolic_dims.h"

namespace keel::compiler {
namespace {

void add_offset(std::vector<Dim>& all, const loop::Offset& offset) {
  add_symbolic(all, {&offset.base, 1});
  add_symbolic(all, offset.strides);
  for (const loop::Term& term : offset.terms) add_symbolic(all, {&term.stride, 1});
}

auto fields_of(const operation::Operand& operand) {
  const auto& [dtype, shape, strides, is_constant, is_present] = operand;
  return std::tie(dtype, shape, strides, is_constant, is_present);
}

// Each composite has a kind and a body of its own, so these are compared by what they hold.
bool is_same_op(const Op& a, const Op& b) {
  const auto* x = std::get_if<op::Composite>(&a);
  const auto* y = std::get_if<op::Composite>(&b);
  if (x == nullptr || y == nullptr) return a == b;
  const CompositeKind& kind = *x->kind;
  const CompositeKind& other = *y->kind;
  const auto is_same_node = [](const Node& m, const Node& n) {
    return m.inputs == n.inputs && m.outputs == n.outputs && is_same_op(m.op, n.op);
  };
  return typeid(kind) == typeid(other) && kind.name() == other.name() && x->applies == y->applies &&
         x->body->outputs == y->body->outputs &&
         std::ranges::equal(x->body->values, y->body->values, {}, &ValueInfo::type, &ValueInfo::type) &&
         std::ranges::equal(x->body->nodes, y->body->nodes, is_same_node);
}

bool have_one_kernel(const KernelRecipe& a, const KernelRecipe& b) {
  const auto is_same = [](const auto& x, const auto& y) { return fields_of(x) == fields_of(y); };
  return a.precision == b.precision && std::ranges::equal(a.operands, b.operands, is_same) &&
         std::ranges::equal(a.results, b.results, is_same) && is_same_op(a.op, b.op);
}

}  // namespace

std::vector<Dim> symbolic_dims(const KernelRecipe& recipe) {
  std::vector<Dim> all;
  add_symbolic(all, dims_of(recipe.op));
  for (const auto* tensors : {&recipe.operands, &recipe.results}) {
    for (const operation::Operand& tensor : *tensors) {
      add_symbolic(all, tensor.shape);
      add_symbolic(all, tensor.strides);
    }
  }
  return all;
}

std::vector<Dim> symbolic_dims(const loop::Program& program) {
  std::vector<Dim> all;
  add_symbolic(all, program.extents);
  add_symbolic(all, program.reduced_extents);
  for (const loop::Output& output : program.outputs) add_offset(all, output.store);
  for (const loop::Instruction& instruction : program.code) {
    if (const loop::Offset* offset = offset_of(instruction)) add_offset(all, *offset);
  }
  return all;
}

int TwinFinder::add(std::span<const Step> steps, std::optional<KernelRecipe> recipe) {
  // Bounds the comparisons where many different steps have the same sizes.
  constexpr size_t kMostAlike = 16;
  const Step& step = steps.back();
  // A kernel's faults name its own node.
  const auto* composite = std::get_if<operation::Composite>(&step.operation);
  if (composite != nullptr && !composite->kind->faults().empty()) return -1;
  std::vector<Original>& alike = originals_[step.results.hash() + (3 * step.flops.hash()) + (5 * step.bytes.hash())];
  for (const Original& original : alike) {
    const Step& other = steps[original.step];
    // Tuning records are filed under these sizes too.
    if (other.results != step.results || other.bytes != step.bytes || other.operation.index() != step.operation.index())
      continue;
    if (recipe && original.recipe ? have_one_kernel(*recipe, *original.recipe)
                                  : std::get<loop::Program>(step.operation) == std::get<loop::Program>(other.operation))
      return original.step;
  }
  if (alike.size() == kMostAlike) alike.erase(alike.begin());
  alike.push_back({static_cast<int>(steps.size()) - 1, std::move(recipe)});
  return -1;
}

}  // namespace keel::compiler
