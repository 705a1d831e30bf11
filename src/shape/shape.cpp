#include "shape/shape.h"

#include <algorithm>

namespace keel {

Dim product(std::span<const Dim> dims) {
  Dim total = 1;
  for (const Dim& dim : dims) total = total * dim;
  return total;
}

Dim byte_size(const Type& type) { return product(type.shape) * size_of(type.dtype); }

bool is_static(std::span<const Dim> dims) { return std::ranges::all_of(dims, &Dim::is_constant); }

std::vector<int64_t> evaluate(std::span<const Dim> dims, SymbolValues symbols) {
  std::vector<int64_t> sizes;
  for (const Dim& dim : dims) sizes.push_back(dim.evaluate(symbols));
  return sizes;
}

std::vector<Dim> dense_strides(const Shape& shape) {
  std::vector<Dim> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

std::string shape_text(std::span<const Dim> dims) { return dims.empty() ? "scalar" : joined(dims, "x"); }

std::string shape_text(std::span<const int64_t> sizes) { return shape_text(Shape(sizes.begin(), sizes.end())); }

std::string to_string(const Type& type) { return formatted("{}[{}]", type.dtype, joined(type.shape, ", ")); }

std::vector<AxisGroup> reshape_groups(const Shape& from, const Shape& to) {
  const auto part = [](const Shape& shape, size_t begin, size_t end) {
    return product(std::span(shape).subspan(begin, end - begin));
  };
  // Equal non-zero products on one side of a cut imply equal products on the other, so cuts are sought from both ends.
  std::vector<AxisGroup> groups;
  AxisGroup rest{0, from.size(), 0, to.size()};
  const auto cut = [&](bool at_front) {
    for (size_t m = 1; m <= rest.from_end - rest.from_begin; ++m) {
      for (size_t n = 1; n <= rest.to_end - rest.to_begin; ++n) {
        const AxisGroup group = at_front
                                    ? AxisGroup{rest.from_begin, rest.from_begin + m, rest.to_begin, rest.to_begin + n}
                                    : AxisGroup{rest.from_end - m, rest.from_end, rest.to_end - n, rest.to_end};
        if (part(from, group.from_begin, group.from_end) != part(to, group.to_begin, group.to_end)) continue;
        groups.push_back(group);
        rest = at_front ? AxisGroup{group.from_end, rest.from_end, group.to_end, rest.to_end}
                        : AxisGroup{rest.from_begin, group.from_begin, rest.to_begin, group.to_begin};
        return true;
      }
    }
    return false;
  };
  while (cut(true) || cut(false)) {
  }
  groups.push_back(rest);
  return groups;
}

void LoopControl::start(std::span<int64_t> symbols) const {
  for (const auto* choices : {&sizes, &stacked_sizes}) {
    for (const SymbolChoice& size : *choices) symbols[size.symbol] = size.first.evaluate(symbols);
  }
}

void LoopControl::settle_stacked_sizes(int64_t iteration, std::span<int64_t> symbols) const {
  for (const SymbolChoice& size : stacked_sizes) {
    const int64_t now = size.second.evaluate(symbols);
    if (iteration > 0 && now != symbols[size.symbol]) {
      fail(ErrorCode::InvalidArgument, "a size of a loop's scan output changed from {} to {} in iteration {}",
           symbols[size.symbol], now, iteration);
    }
    symbols[size.symbol] = now;
  }
}

std::string Guard::explain(SymbolValues symbols) const {
  std::string text;
  std::string_view rest = message;
  for (const Shape& shape : shapes) {
    const size_t hole = rest.find("{}");
    text += formatted("{}{}", rest.substr(0, hole),
                      symbols.empty() ? shape_text(shape) : shape_text(evaluate(shape, symbols)));
    rest.remove_prefix(hole + 2);
  }
  return text.append(rest);
}

}  // namespace keel
