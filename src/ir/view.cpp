#include "ir/view.h"

#include <ranges>

#include "ir/build.h"

namespace keel {
namespace {

Layout without_unit_strides(Layout layout, const Shape& shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) layout.strides[axis] = 0;
  }
  return layout;
}

std::optional<std::vector<Dim>> reshaped_strides(const Layout& layout, const Shape& from, const Shape& to) {
  std::vector<Dim> strides(to.size());
  for (const AxisGroup& group : reshape_groups(from, to)) {
    std::optional<Dim> innermost;
    Dim next;
    for (size_t axis = group.from_end; axis-- > group.from_begin;) {
      if (from[axis] == 1) continue;
      if (innermost && layout.strides[axis] != next) return std::nullopt;
      if (!innermost) innermost = layout.strides[axis];
      next = layout.strides[axis] * from[axis];
    }
    Dim stride = innermost.value_or(0);
    for (size_t axis = group.to_end; axis-- > group.to_begin;) {
      strides[axis] = stride;
      stride = stride * to[axis];
    }
  }
  return strides;
}

}  // namespace

Layout dense_layout(const Shape& shape) { return without_unit_strides({0, dense_strides(shape)}, shape); }

bool is_dense(const Layout& layout, const Shape& shape) { return layout.strides == dense_layout(shape).strides; }

std::optional<Layout> layout_after(const Op& op, Layout layout, const Shape& from, const Shape& to) {
  std::vector<Dim>& strides = layout.strides;
  if (const auto* reshape = std::get_if<op::Reshape>(&op)) {
    if (is_dense(layout, from)) {
      strides = dense_strides(to);
    } else if (!reshape->keeps_axes) {
      const auto regrouped = reshaped_strides(layout, from, to);
      if (!regrouped) return std::nullopt;
      strides = *regrouped;
    }
  } else if (const auto* transpose = std::get_if<op::Transpose>(&op)) {
    strides = permuted(strides, transpose->order);
  } else if (const auto* slice = std::get_if<op::Slice>(&op)) {
    layout.offset = layout.offset + slice->start * strides[slice->axis];
    strides[slice->axis] = strides[slice->axis] * slice->step;
  } else if (const auto* window = std::get_if<op::Window>(&op)) {
    const Dim stride = strides[window->axis];
    strides = spliced(strides, window->axis, window->axis + 1, {stride * window->stride, stride * window->dilation});
  }
  return without_unit_strides(std::move(layout), to);
}

std::optional<View> view_of(Ref value, FunctionRef<bool(ValueId)> is_base) {
  std::vector<Ref> chain;
  for (; value.node() != nullptr && is_view(value.node()->op) && !is_base(value.id()); value = value.input(0)) {
    chain.push_back(value);
  }
  std::optional<Layout> layout = dense_layout(value.shape());
  for (const Ref& link : std::views::reverse(chain)) {
    layout = layout_after(link.node()->op, std::move(*layout), link.input(0).shape(), link.shape());
    if (!layout) return std::nullopt;
  }
  return View{value.id(), std::move(*layout)};
}

}  // namespace keel
