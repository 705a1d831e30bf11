#include "compiler/passes/index_facts.h"

#include <algorithm>
#include <limits>

namespace keel::passes {
namespace {

bool is_index_type(DType dtype) { return dtype == DType::I64 || dtype == DType::I32; }

class IndexRules {
 public:
  using Facts = std::optional<IndexFacts>;

  IndexRules(Ref result, std::span<const IndexFacts> operands, const Dim& batch)
      : result_(result), operands_(operands), batch_(batch) {}

  [[nodiscard]] Facts unknown() const {
    return std::ranges::any_of(operands_, &IndexFacts::counts_rows) ? Facts() : IndexFacts();
  }

  Facts operator()(const op::Constant& constant) const {
    if (constant.tensor.size() == 0 || !constant.is_compared_by_content()) return unknown();
    const auto [low, high] = std::ranges::minmax(constant.tensor.integers());
    return low < -kDimLimit || high > kDimLimit ? unknown() : IndexFacts{0, {{low, high}}};
  }

  Facts operator()(const op::Sizes& sizes) const {
    return sizes.elements.size() == 1 ? IndexFacts{0, {{sizes.elements[0], sizes.elements[0]}}} : unknown();
  }

  Facts operator()(const op::Iota& /*iota*/) const {
    const std::optional<Dim> per_row = size_per_row(result_.dim(0));
    return IndexFacts{per_row.value_or(0), {{0, per_row.value_or(result_.dim(0)) - 1}}};
  }

  Facts operator()(const op::CheckIndex& check) const {
    // An index that is negative, or past its row, would pass this check in a batch and select from another row.
    if (const std::optional<Dim> per_row = size_per_row(check.size))
      return operands_[0].stays_in_row(*per_row) ? operands_[0] : Facts();
    return operands_[0].counts_rows() ? Facts() : IndexFacts{0, {{0, check.size - 1}}};
  }

  Facts operator()(const op::Cast& /*cast*/) const {
    const IndexFacts& x = operands_[0];
    if (result_.dtype() == DType::I32) return x;
    // Widening would keep the error of a value that has wrapped around.
    using Limits = std::numeric_limits<int32_t>;
    const bool fits = x.bounds && provably_at_most(0, x.per_row) && provably_at_most(Limits::min(), x.bounds->low) &&
                      provably_at_most(x.bounds->high + x.per_row * batch_, Limits::max());
    return fits ? x : unknown();
  }

  Facts operator()(const op::Map& map) const {
    if (map.op == MapOp::Add) return sum(operands_[0], operands_[1]);
    if (map.op == MapOp::Sub) return sum(operands_[0], scaled(operands_[1], -1));
    if (map.op == MapOp::Min) return clipped();
    for (size_t side = 0; side < 2 && map.op == MapOp::Mul; ++side) {
      const IndexFacts& factor = operands_[side];
      if (!factor.counts_rows() && factor.bounds && factor.bounds->low == factor.bounds->high)
        return scaled(operands_[1 - side], factor.bounds->low);
    }
    return unknown();
  }

  Facts operator()(const auto& /*other*/) const { return is_view(result_.node()->op) ? operands_[0] : unknown(); }

 private:
  [[nodiscard]] std::optional<Dim> size_per_row(const Dim& size) const {
    return size == 0 || batch_.is_constant() ? std::nullopt : exact_div(size, batch_);
  }

  // For min(max(x, 0), last), which keeps a computed position within its axis.
  [[nodiscard]] Facts clipped() const {
    const Ref raised = result_.input(0);
    const Ref last = result_.input(1);
    const bool is_clip = result_.dtype() == DType::I64 && raised.is_map(MapOp::Max) &&
                         raised.input(1).scalar() == 0.0 &&
                         (last.as<op::Constant>() != nullptr || last.as<op::Sizes>() != nullptr);
    const auto& limit = operands_[1].bounds;
    return is_clip && limit ? IndexFacts{0, {{min(limit->low, 0), limit->high}}} : unknown();
  }

  static IndexFacts sum(const IndexFacts& a, const IndexFacts& b) {
    IndexFacts total{a.per_row + b.per_row};
    if (a.bounds && b.bounds) total.bounds = {a.bounds->low + b.bounds->low, a.bounds->high + b.bounds->high};
    return total;
  }

  static IndexFacts scaled(const IndexFacts& x, const Dim& factor) {
    IndexFacts result{x.per_row * factor};
    if (x.bounds && provably_at_most(0, factor)) result.bounds = {x.bounds->low * factor, x.bounds->high * factor};
    if (x.bounds && provably_at_most(factor, 0)) result.bounds = {x.bounds->high * factor, x.bounds->low * factor};
    return result;
  }

  Ref result_;
  std::span<const IndexFacts> operands_;
  const Dim& batch_;
};

}  // namespace

bool IndexFacts::stays_in_row(const Dim& size) const {
  return per_row == size && bounds && provably_at_most(0, bounds->low) && provably_at_most(bounds->high, size - 1);
}

std::optional<IndexFacts> index_facts(Ref result, std::span<const IndexFacts> operands, const Dim& batch) {
  const IndexRules rules(result, operands, batch);
  return is_index_type(result.dtype()) ? std::visit(rules, result.node()->op) : rules.unknown();
}

}  // namespace keel::passes
