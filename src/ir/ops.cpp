#include "ir/ops.h"

#include "base/overloaded.h"
#include "ir/graph.h"
#include "shape/symbolic_dims.h"

namespace keel {
namespace {

template <class AnyOp>
auto* find_conv(AnyOp& op) {
  if (auto* integer = std::get_if<op::IntegerProduct>(&op)) return &integer->conv;
  return std::get_if<op::Conv>(&op);
}

template <class AnyOp>
auto* find_epilogue(AnyOp& op) {
  if (auto* matmul = std::get_if<op::MatMul>(&op)) return &matmul->epilogue;
  auto* conv = find_conv(op);
  return conv != nullptr ? &conv->epilogue : nullptr;
}

std::vector<Dim> symbolic_dims_of(const op::Composite& composite) {
  std::vector<Dim> found;
  add_symbolic(found, {&composite.applies, 1});
  for (const ValueInfo& value : composite.body->values) add_symbolic(found, value.type.shape);
  for (const Node& node : composite.body->nodes) add_symbolic(found, dims_of(node.op));
  return found;
}

}  // namespace

bool op::Constant::operator==(const Constant& other) const {
  const std::string_view a = tensor.bytes();
  const std::string_view b = other.tensor.bytes();
  return a.size() == b.size() && (a.data() == b.data() || (is_compared_by_content() && a == b));
}

const op::Epilogue* epilogue_of(const Op& op) { return find_epilogue(op); }
op::Epilogue* epilogue_of(Op& op) { return find_epilogue(op); }

const op::Conv* conv_of(const Op& op) { return find_conv(op); }
op::Conv* conv_of(Op& op) { return find_conv(op); }

std::vector<Dim> dims_of(const Op& op) {
  using Dims = std::vector<Dim>;
  if (const op::Conv* conv = conv_of(op)) {
    Dims pads;
    for (const op::ConvAxis& axis : conv->axes) pads.push_back(axis.pad);
    return pads;
  }
  return std::visit(Overloaded{
                        [](const op::Sizes& sizes) { return sizes.elements; },
                        [](const op::CheckIndex& check) { return Dims{check.size}; },
                        [](const op::Slice& slice) { return Dims{slice.start, slice.step}; },
                        [](const op::Pad& pad) { return Dims{pad.before}; },
                        [](const op::Sort& sort) { return Dims{sort.keep}; },
                        [](const op::NonMaxSuppression& suppress) { return Dims{suppress.limit}; },
                        [](const op::Attention& attention) { return Dims{attention.first_position}; },
                        [](const op::Composite& composite) { return symbolic_dims_of(composite); },
                        [](const op::Require& require) { return Dims{require.guard.condition}; },
                        [](const auto&) { return Dims{}; },
                    },
                    op);
}

}  // namespace keel
