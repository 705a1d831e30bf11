#include "ir/ops.h"

#include "base/overloaded.h"

namespace keel {

bool op::Constant::operator==(const Constant& other) const {
  const std::string_view a = tensor.bytes();
  const std::string_view b = other.tensor.bytes();
  return a.size() == b.size() && (a.data() == b.data() || (is_compared_by_content() && a == b));
}

op::Epilogue* epilogue_of(Op& op) {
  if (auto* matmul = std::get_if<op::MatMul>(&op)) return &matmul->epilogue;
  auto* conv = std::get_if<op::Conv>(&op);
  return conv != nullptr ? &conv->epilogue : nullptr;
}

std::vector<Dim> dims_of(const Op& op) {
  using Dims = std::vector<Dim>;
  return std::visit(Overloaded{
                        [](const op::Sizes& sizes) { return sizes.elements; },
                        [](const op::CheckIndex& check) { return Dims{check.size}; },
                        [](const op::Slice& slice) { return Dims{slice.start, slice.step}; },
                        [](const op::Pad& pad) { return Dims{pad.before}; },
                        [](const op::Sort& sort) { return Dims{sort.keep}; },
                        [](const op::Suppress& suppress) { return Dims{suppress.limit}; },
                        [](const op::Require& require) { return Dims{require.guard.condition}; },
                        [](const op::Conv& conv) {
                          Dims pads;
                          for (const op::ConvAxis& axis : conv.axes) pads.push_back(axis.pad);
                          return pads;
                        },
                        [](const auto&) { return Dims{}; },
                    },
                    op);
}

}  // namespace keel
