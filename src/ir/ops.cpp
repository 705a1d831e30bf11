#include "ir/ops.h"

#include "base/overloaded.h"

namespace keel {
namespace {

template <class AnyOp>
auto* find_conv(AnyOp& op) {
  if (auto* integer = std::get_if<op::IntegerProduct>(&op)) return &integer->conv;
  if (auto* image = std::get_if<op::ImageConv>(&op)) return &image->conv;
  if (auto* expanded = std::get_if<op::ExpandedDepthwise>(&op)) return &expanded->depthwise;
  return std::get_if<op::Conv>(&op);
}

}  // namespace

bool op::Constant::operator==(const Constant& other) const {
  const std::string_view a = tensor.bytes();
  const std::string_view b = other.tensor.bytes();
  return a.size() == b.size() && (a.data() == b.data() || (is_compared_by_content() && a == b));
}

op::Epilogue* epilogue_of(Op& op) {
  if (auto* matmul = std::get_if<op::MatMul>(&op)) return &matmul->epilogue;
  if (auto* narrow = std::get_if<op::NarrowMatMul>(&op)) return &narrow->epilogue;
  op::Conv* conv = conv_of(op);
  return conv != nullptr ? &conv->epilogue : nullptr;
}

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
                        [](const op::Require& require) { return Dims{require.guard.condition}; },
                        [](const auto&) { return Dims{}; },
                    },
                    op);
}

}  // namespace keel
