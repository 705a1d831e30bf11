// A pool arrives as a reduction over padded windows. A region visits every tap of each window, and tests each element
// of a planar image for padding; the kernel takes one axis at a time, in either layout.
#include "backends/cpu/ops/pool.h"

#include <limits>
#include <optional>

#include "backends/cpu/patterns/patterns.h"
#include "ir/build.h"
#include "ir/composite.h"

namespace keel::cpu {
namespace {

class PoolKind final : public CpuKind {
 public:
  explicit PoolKind(Pool pool) : pool_(std::move(pool)) {}

  [[nodiscard]] std::string name() const override { return pool_.takes_greatest ? "max_pool" : "sum_pool"; }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& /*op*/,
                                                    PackedOperands /*packed*/) const override {
    return cpu::make_kernel(machine, pool_);
  }

 private:
  Pool pool_;
};

double identity_of(bool takes_greatest) { return takes_greatest ? -std::numeric_limits<double>::infinity() : 0; }

// Moves x from the windows along an axis to what they slide over, under any padding.
std::optional<operation::WindowAxis> peel_window(Ref& x, int axis, double identity) {
  // These bound the kernel's padded rows.
  constexpr int64_t kLongestStride = 64;
  constexpr int64_t kLongestSpan = 1024;
  const auto* window = x.as<op::Window>();
  if (window == nullptr || window->axis != axis || !x.dim(axis + 1).is_constant()) return std::nullopt;
  operation::WindowAxis found{
      .output = x.dim(axis), .taps = x.dim(axis + 1).value(), .stride = window->stride, .dilation = window->dilation};
  if (found.taps < 1 || found.stride > kLongestStride || found.taps > kLongestSpan / found.dilation)
    return std::nullopt;
  x = x.input(0);
  if (const auto* pad = x.as<op::Pad>(); pad != nullptr && pad->axis == axis && x.input(1).scalar() == identity) {
    found.pad = pad->before;
    x = x.input(0);
  } else if (const auto* part = x.as<op::Slice>(); part != nullptr && part->axis == axis && part->step == 1) {
    found.pad = -part->start;
    x = x.input(0);
  }
  found.input = x.dim(axis);
  return found;
}

Value pool_body(const Pool& pool, const Values& operands) {
  Value x = operands[0];
  const Value fill = scalar_like(x, identity_of(pool.takes_greatest));
  for (int axis = 3; axis >= 1; --axis) {
    const operation::WindowAxis& along = pool.window[axis - 1];
    const Dim reach = max((along.output - 1) * along.stride + (along.taps - 1) * along.dilation + 1, 0);
    x = window(pad(x, axis, along.pad, reach, fill), axis, along.output, along.taps, along.stride, along.dilation);
  }
  x = reduce(pool.takes_greatest ? ReduceOp::Max : ReduceOp::Sum, x, {2, 4, 6});
  return pool.divides ? x / reshape(operands[1], with_dim(x.shape(), 0, 1)) : x;
}

// With a divisor, the result is divided by that, and only planar images are taken.
Value as_pool(passes::Rewriter& rewriter, Ref old, Value divisor = {}) {
  const auto* reduction = old.as<op::Reduce>();
  if (reduction == nullptr || (reduction->op != ReduceOp::Max && reduction->op != ReduceOp::Sum)) return {};
  const int axes = static_cast<int>(reduction->axes.size());
  if (axes < 2 || axes > 3 || old.rank() != (2 * axes) + 2 || old.input(0).dtype() != DType::F32) return {};
  Pool pool{.takes_greatest = reduction->op == ReduceOp::Max, .divides = static_cast<bool>(divisor)};
  pool.window.fill({.input = 1, .output = 1});
  Ref x = old.input(0);
  for (int i = 0; i < axes; ++i) {
    const std::optional<operation::WindowAxis> along = peel_window(x, i + 1, identity_of(pool.takes_greatest));
    if (!along || reduction->axes[i] != (2 * i) + 2) return {};
    pool.window[3 - axes + i] = *along;
  }
  const auto* moved = x.as<op::Transpose>();
  const bool is_planar = moved != nullptr && moved->order == moving_axis(x.rank(), 1, x.rank() - 1);
  if (divisor && !is_planar) return {};
  pool.batch = is_planar ? x.dim(0) * x.dim(-1) : x.dim(0);
  pool.channels = is_planar ? 1 : x.dim(-1);
  const auto& [deep, down, across] = pool.window;
  // Short rows leave the kernel's vectors mostly empty, where a region runs across the planes. Padding slows a region.
  const int64_t least_width = across.pad == 0 ? 8 : 4;
  const Dim suits = is_planar ? is_at_most(least_width, across.input) : 1;
  if (suits == 0) return {};
  const Value images =
      reshape(rewriter(is_planar ? x.input(0) : x), {pool.batch, deep.input, down.input, across.input, pool.channels});
  rewriter.absorb(old, {x});
  const auto body = [&](const Values& given) { return Values{pool_body(pool, given)}; };
  const Values operands = divisor ? Values{images, divisor} : Values{images};
  const Value y = add_composite(std::make_shared<PoolKind>(pool), operands, body, suits)[0];
  if (!is_planar) return reshape(y, old.shape());
  // Without the axes of the taps, this transposition cancels one that follows.
  const Shape planes =
      spliced(subshape({deep.output, down.output, across.output}, 3 - axes, 3), 0, 0, {x.dim(0), x.dim(-1)});
  return reshape(move_axis(reshape(y, planes), 1, axes + 1), old.shape());
}

// The division that ends an average pool, while the sums are still in the cache.
Value as_average_pool(passes::Rewriter& rewriter, Ref old) {
  const Ref sums = old.input(0).unreshaped();
  const Ref divisor = old.input(1);
  const auto* reduction = sums.as<op::Reduce>();
  if (reduction == nullptr || rewriter.uses(sums) != 1 || rewriter.uses(old.input(0)) != 1) return {};
  Shape shape;
  for (int axis = 0; axis < sums.rank(); ++axis) {
    if (std::ranges::count(reduction->axes, axis) == 0) shape.push_back(sums.dim(axis));
  }
  if (shape.size() < 4 || old.shape() != shape || old.input(0).shape() != shape) return {};
  const bool is_by_pixel =
      divisor.size() == 1 || (divisor.rank() == old.rank() && divisor.dim(0) == 1 && divisor.dim(-1) == 1);
  if (!is_by_pixel) return {};
  const Shape pixels = with_dim(with_dim(shape, 0, 1), old.rank() - 1, 1);
  const Value y = as_pool(rewriter, sums, flat(broadcast(rewriter(divisor), pixels)));
  return y ? reshape(y, shape) : y;
}

}  // namespace

Graph take_pools(const Graph& graph) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) {
    return old.is_map(MapOp::Div) ? as_average_pool(rewriter, old) : as_pool(rewriter, old);
  });
}

}  // namespace keel::cpu
