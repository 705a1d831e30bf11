// Each fold removes a region that fusion would leave with nothing to do but repeat or add stored values.
#include <algorithm>
#include <bit>

#include "backends/cuda/kernels/group_norm.h"
#include "backends/cuda/ops/group_norm.h"
#include "backends/cuda/ops/makers.h"
#include "backends/cuda/patterns/patterns.h"
#include "compiler/passes/fuse.h"
#include "compiler/planning/describe.h"
#include "ir/composite.h"
#include "reference/evaluate.h"

namespace keel::cuda {
namespace {

using passes::Rewriter;

constexpr int64_t kMostRepeatsAcross = 16;

// A composite that is one of the common kernels, with an option that only the GPU's has.
template <class Common>
class OptionKind : public GpuKind {
 public:
  [[nodiscard]] std::string text(const operation::Composite& op) const override { return keel::to_string(common(op)); }
  [[nodiscard]] std::optional<Operation> nearest(const operation::Composite& op) const override { return common(op); }
  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(KernelLoader& loader,
                                                    const operation::Composite& op) const override {
    return cuda::make_kernel(loader, common(op));
  }

 private:
  [[nodiscard]] virtual Common common(const operation::Composite& op) const = 0;
};

class EnlargedResidualKind final : public OptionKind<operation::Conv> {
 public:
  EnlargedResidualKind(op::Conv conv, std::array<int64_t, 2> repeats) : conv_(std::move(conv)), repeats_(repeats) {}

  [[nodiscard]] std::string name() const override { return "conv_with_enlarged_residual"; }

 private:
  [[nodiscard]] operation::Conv common(const operation::Composite& op) const override {
    operation::Conv conv = compiler::describe(conv_, op.operands, op.results[0]);
    conv.residual_repeats = repeats_;
    return conv;
  }

  op::Conv conv_;
  std::array<int64_t, 2> repeats_;
};

// The operands are a Norm's and the addend. The sum is the first of two results, or else an absent operand.
class AddNormKind final : public OptionKind<operation::Norm> {
 public:
  explicit AddNormKind(const op::Norm& norm) : norm_(norm) {}

  [[nodiscard]] std::string name() const override { return "add_norm"; }

 private:
  [[nodiscard]] operation::Norm common(const operation::Composite& op) const override {
    auto norm = std::get<operation::Norm>(compiler::describe(norm_, op.operands, std::span(op.results).last(1)));
    norm.adds = true;
    return norm;
  }

  op::Norm norm_;
};

class BiasedGroupNormKind final : public GpuKind {
 public:
  explicit BiasedGroupNormKind(const op::Norm& norm) : norm_(norm) {}

  [[nodiscard]] std::string name() const override { return "biased_group_norm"; }
  [[nodiscard]] std::string text(const operation::Composite& op) const override {
    return keel::to_string(common(op)) + " +bias";
  }
  [[nodiscard]] std::optional<Operation> nearest(const operation::Composite& op) const override { return common(op); }
  [[nodiscard]] bool reads_strided(size_t index, const operation::Operand& operand) const override {
    return index == kBias && operand.strides[1] == 1 && operand.strides[0].divisible_by(kGroupNormLanes);
  }
  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(KernelLoader& loader,
                                                    const operation::Composite& op) const override {
    ensure(op.operands[kBias].dtype == op.operands[0].dtype, "a group norm's bias has another type than its input");
    return cuda::make_kernel(loader, BiasedGroupNorm{common(op), op.operands[kBias].strides[0]});
  }

 private:
  static constexpr size_t kBias = 3;

  [[nodiscard]] operation::Norm common(const operation::Composite& op) const {
    return std::get<operation::Norm>(compiler::describe(norm_, op.operands, op.results));
  }

  op::Norm norm_;
};

class NeighbourFolder {
 public:
  NeighbourFolder(const Graph& graph, const passes::Fusion& fusion) : fusion_(fusion), readers_(graph) {}

  Value folded(Rewriter& rewriter, Ref old) const {
    if (is_plain_conv(old) && old.input(operation::kResidual)) return enlarge_residual(rewriter, old);
    const auto* norm = old.as<op::Norm>();
    if (norm == nullptr) return {};
    return norm->groups == 0 ? add_in_norm(rewriter, old) : add_in_group_norm(rewriter, old);
  }

 private:
  [[nodiscard]] bool is_stored(Ref value) const { return fusion_.stored[value.unreshaped().id()]; }

  // Convolutions with more taps would lose their fastest kernels.
  Value enlarge_residual(Rewriter& rewriter, Ref conv) const {
    if (conv.input(1).dim(1) != 1 || conv.input(1).dim(2) != 1) return {};
    Ref enlarged = conv.input(operation::kResidual);
    while (enlarged.as<op::Reshape>() != nullptr && enlarged.as<op::Reshape>()->keeps_axes)
      enlarged = enlarged.input(0);
    std::array<int64_t, 2> repeats{1, 1};
    Ref source = enlarged;
    for (; source.as<op::Gather>() != nullptr && source.rank() == 4; source = source.input(0)) {
      const int axis = source.as<op::Gather>()->axis;
      const bool is_only_for_conv = readers_.count(source) == 1 && (source == enlarged || !is_stored(source));
      const int64_t count = is_only_for_conv && (axis == 1 || axis == 2) ? repeats_of(source) : 0;
      if (count == 0) break;
      repeats.at(axis - 1) *= count;
    }
    if (repeats[1] == 1 || repeats[1] > kMostRepeatsAcross || !std::has_single_bit(static_cast<uint64_t>(repeats[1])) ||
        !is_stored(source))
      return {};
    rewriter.builder().add_origins(enlarged.node()->origins);
    Values operands = rewriter.inputs(conv);
    operands[operation::kResidual] = rewriter(source);
    const auto body = [&](Values x) {
      Value& residual = x[operation::kResidual];
      residual = reshape(repeat_each(repeat_each(residual, 1, repeats[0]), 2, repeats[1]), conv.shape());
      return Values{residual.builder().add(conv.node()->op, x, conv.type())};
    };
    return add_composite(std::make_shared<EnlargedResidualKind>(*conv.as<op::Conv>(), repeats), operands, body)[0];
  }

  Value add_in_norm(Rewriter& rewriter, Ref norm) const {
    const Graph& graph = norm.graph();
    const Ref sum = norm.input(0).unreshaped();
    const auto is_addend = [&](ValueId id) { return graph.values[id].type == sum.type() && is_stored({graph, id}); };
    if (!sum.is_map(MapOp::Add) || sum.is_constant() || readers_.first(sum) != graph.values[norm.id()].producer ||
        !std::ranges::all_of(sum.node()->inputs, is_addend) ||
        std::ranges::count(fusion_.operands.at(norm.id()), sum.id(), &View::base) > 1)
      return {};
    rewriter.builder().add_origins(sum.node()->origins);
    const bool keeps_sum = readers_.count(sum) > 1;
    Values operands = rewriter.inputs(norm);
    operands[0] = rewriter(sum.input(0));
    operands.push_back(rewriter(sum.input(1)));
    if (!keeps_sum) operands.emplace_back();
    const auto body = [&](const Values& x) {
      const Value total = x[0].builder().add(sum.node()->op, {x[0], x[3]}, sum.type());
      const Value y = x[0].builder().add(norm.node()->op, {reshape(total, norm.shape()), x[1], x[2]}, norm.type());
      return keeps_sum ? Values{total, y} : Values{y};
    };
    const Values results = add_composite(std::make_shared<AddNormKind>(*norm.as<op::Norm>()), operands, body);
    if (keeps_sum) rewriter.replace(sum, results[0]);
    return results.back();
  }

  Value add_in_group_norm(Rewriter& rewriter, Ref norm) const {
    const Ref sum = norm.input(0).unreshaped();
    if (!sum.is_map(MapOp::Add) || sum.shape() != norm.shape() || readers_.count(sum) != 1) return {};
    const Shape rows{norm.dim(0), norm.dim(-1)};
    const Shape spread = spliced(rows, 1, 1, Shape(norm.rank() - 2, 1));
    const size_t side = sum.input(0).shape() == norm.shape() ? 0 : 1;
    // A map may mix types, but the kernel reads both operands as one.
    if (sum.input(side).type() != sum.type() || !is_stored(sum.input(side)) ||
        sum.input(1 - side).type() != Type{sum.dtype(), spread})
      return {};
    rewriter.builder().add_origins(sum.node()->origins);
    Values operands = rewriter.inputs(norm);
    operands[0] = rewriter(sum.input(side));
    operands.push_back(reshape(rewriter(sum.input(1 - side)), rows));
    const auto body = [&](const Values& x) {
      const Value total = widened(x[0]) + widened(reshape(x[3], spread));
      return Values{total.builder().add(norm.node()->op, {total, x[1], x[2]}, norm.type())};
    };
    return add_composite(std::make_shared<BiasedGroupNormKind>(*norm.as<op::Norm>()), operands, body)[0];
  }

  const passes::Fusion& fusion_;
  passes::Readers readers_;
};

}  // namespace

int64_t repeats_of(Ref gather) {
  const Ref positions = gather.input(1);
  if (positions.rank() != 1) return 0;
  const Dim& from = gather.input(0).dim(gather.as<op::Gather>()->axis);
  if (positions.is_map(MapOp::Div) && positions.input(0).as<op::Iota>() != nullptr) {
    const auto repeats = static_cast<int64_t>(std::clamp(positions.input(1).scalar().value_or(0), 0.0, 1e6));
    return positions.size() == from * repeats ? repeats : 0;
  }
  if (!positions.is_constant() || !is_static(Shape{from}) || from == 0) return 0;
  const std::vector<int64_t> places = reference::evaluate_constant(positions).integers();
  const int64_t repeats = std::ssize(places) / from.value();
  if (repeats * from.value() != std::ssize(places)) return 0;
  for (int64_t i = 0; i < std::ssize(places); ++i) {
    if (places[i] != i / repeats) return 0;
  }
  return repeats;
}

Graph fold_neighbours(const Graph& graph, const PatternContext& context) {
  passes::Fusions fusions(context.rules);
  std::map<const Graph*, NeighbourFolder> folders;
  return passes::rewrite(graph, [&](Rewriter& rewriter, Ref old) {
    const Graph& source = old.graph();
    return folders.try_emplace(&source, source, fusions.of(source)).first->second.folded(rewriter, old);
  });
}

}  // namespace keel::cuda
