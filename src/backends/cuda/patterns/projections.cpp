// With a few rows a product is bound by reading its weights, and a launch costs as much as megabytes of them. So a norm
// and the products that read it become one GEMV: a gate with the projection that it multiplies, or Q, K and V. The body
// serves more rows from the same weights, which stay packed if they were.
#include <algorithm>
#include <map>
#include <utility>

#include "backends/cuda/patterns/stored_weights.h"
#include "base/checked.h"
#include "compiler/passes/fuse.h"
#include "compiler/passes/projection_groups.h"
#include "compiler/planning/describe.h"
#include "ir/composite.h"
#include "ir/packed_weights.h"
#include "ir/view.h"

namespace keel::cuda {
namespace {

using passes::Rewriter;

// Below this the other kernels take no longer than a GEMV.
constexpr int64_t kLeastDenseBytes = int64_t{64} << 10;
// Up to this they do as well on a classifier's head, and weights that only ever meet many rows are expanded at load.
constexpr int64_t kSmallMatrixBytes = int64_t{8} << 20;

class ProjectionsKind final : public GpuKind {
 public:
  ProjectionsKind(Projections op, bool takes_all_rows, bool competes = false)
      : op_(std::move(op)), takes_all_rows_(takes_all_rows), competes_(competes) {}

  [[nodiscard]] bool competes_with_body() const override { return competes_; }

  [[nodiscard]] std::string name() const override {
    const WeightFormat& format = op_.format;
    return formatted("{}{}", takes_all_rows_ ? "packed_matmul" : "gemv",
                     format.bits != 0 ? formatted(" bits={} block={}", format.bits, format.block) : "");
  }

  [[nodiscard]] std::string text(const operation::Composite& /*op*/) const override {
    std::string text = formatted("{} {} m={} k={}{}{}", name(), op_.dtype, op_.rows, op_.k, op_.norm ? " +norm" : "",
                                 op_.gated ? " +gate" : "");
    for (const auto& [n, epilogue] : op_.projections) text += formatted(" n={}{}", n, keel::to_string(epilogue));
    return text;
  }

  [[nodiscard]] std::optional<Operation> nearest(const operation::Composite& /*op*/) const override {
    Dim columns;
    for (const Projections::Projection& projection : op_.projections) columns = columns + projection.n;
    return operation::MatMul{.dtype = op_.dtype, .batch = 1, .m = op_.rows, .n = columns, .k = op_.k};
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(KernelLoader& loader,
                                                    const operation::Composite& /*op*/) const override {
    return takes_all_rows_ ? make_packed_product(loader, op_) : simple_kernel(Gemv(loader, op_));
  }

 private:
  Projections op_;
  bool takes_all_rows_;
  bool competes_;
};

struct Member {
  Ref product;
  StoredWeights weights;
};

Dim row_count(Ref value) { return keel::product(std::span(value.shape()).first(value.rank() - 1)); }
bool is_whole(const Value& operand) {
  const Node* source = operand && !operand.is_constant() ? operand.unreshaped().node() : nullptr;
  return source == nullptr || !is<op::Slice, op::Transpose, op::Broadcast>(source->op);
}
int64_t bytes_as_floats(Ref product) {
  return product.input(operation::kWeights).size().value() * size_of(product.dtype());
}

// One projection of `op` as a node of its own. `own` begins with its operands.
Value add_projection(const Projections& op, size_t index, Ref old, Value x, std::span<const Value> own) {
  const auto multiply = [&](Value input, Value w, std::span<const Value> with) {
    return w.builder().add(old.node()->op, {input, w, with[Projections::kBias], with[Projections::kResidual]},
                           old.type());
  };
  if (op.format.bits == 0) return multiply(x, own[Projections::kWeights], own);
  Projections alone = op;
  alone.norm.reset();
  alone.gated = false;
  alone.projections = {op.projections[index]};
  Values operands{x, {}, {}};
  operands.insert(operands.end(), own.begin(), own.begin() + Projections::kOwnOperands);
  return add_composite(std::make_shared<ProjectionsKind>(alone, true), operands, [&](const Values& inner) {
    const auto with = std::span(inner).subspan(Projections::kSharedOperands);
    const Value w =
        expanded({op.format, with[Projections::kWeights], with[Projections::kScales], with[Projections::kZeroPoints]},
                 {op.dtype, {old.dim(-1), op.k}});
    return Values{multiply(inner[Projections::kInput], w, with)};
  })[0];
}

class ProjectionFuser final : public passes::ProjectionGrouper {
 public:
  ProjectionFuser(const Graph& graph, const Machine& machine)
      : ProjectionGrouper(gemv::kMostMatrices), machine_(machine), readers_(graph) {}

 private:
  bool takes(Rewriter& rewriter, Ref matmul) override {
    if (members_.contains(matmul.id())) return true;
    const std::optional<Member> member = examine(rewriter, matmul);
    if (member) members_.emplace(matmul.id(), *member);
    return member.has_value();
  }

  bool go_together(Ref a, Ref b, bool gated) override {
    return members_.at(a.id()).weights.format == members_.at(b.id()).weights.format &&
           (!gated || (passes::needs_only_its_input(a) && passes::needs_only_its_input(b)));
  }

  Values add(Rewriter& rewriter, const std::vector<Ref>& matmuls, bool gated) override {
    std::vector<Member> members;
    for (const Ref& matmul : matmuls) members.push_back(members_.at(matmul.id()));
    return members.size() == 1 && is_small_head(members[0]) ? Values() : add_members(rewriter, members, gated);
  }

  [[nodiscard]] Dim has_few_rows(const Member& member) const {
    const Ref y = member.product;
    const int64_t most = most_gemv_rows(machine_, y.dtype(), member.weights.format, y.dim(-1).value());
    // With a long axis of tokens the rows are few only if there are none.
    const auto is_long = [&](const Dim& size) { return size.range().low > most; };
    return std::ranges::any_of(std::span(y.shape()).first(y.rank() - 1), is_long) ? 0 : is_at_most(row_count(y), most);
  }

  std::optional<Member> examine(Rewriter& rewriter, Ref product) const {
    const std::optional<StoredWeights> weights = stored_weights(rewriter, product);
    if (!weights) return std::nullopt;
    const Member member{product, *weights};
    const Dim few = has_few_rows(member);
    if (weights->format.bits != 0) {
      const bool is_better_expanded =
          few == 0 && weights->is_constant() && bytes_as_floats(product) <= kSmallMatrixBytes;
      return is_better_expanded ? std::nullopt : std::optional(member);
    }
    // The other kernels read part of a tensor in place, but a body reads only whole ones.
    const Ref x = product.input(operation::kInput);
    const std::optional<View> view = view_of(x, [](ValueId) { return false; });
    const bool needs_copy =
        view && view->layout.strides.back() == 1 &&
        (!is_dense(view->layout, x.shape()) || (few != 1 && Ref(x.graph(), view->base).size() != x.size()));
    return few != 0 && !needs_copy && bytes_as_floats(product) >= kLeastDenseBytes ? std::optional(member)
                                                                                   : std::nullopt;
  }

  // Projections of tokens have a further axis, or a norm or a residual to take in.
  [[nodiscard]] bool is_small_head(const Member& member) const {
    const Ref product = member.product;
    return member.weights.format.bits == 0 && product.rank() == 2 && !product.input(operation::kResidual) &&
           !norm_before(product.input(operation::kInput), 1) && bytes_as_floats(product) <= kSmallMatrixBytes;
  }

  // The norm that gives x, if it has no other readers. One of a sum keeps the kernel that also adds.
  [[nodiscard]] Ref norm_before(Ref x, size_t readers) const {
    const Ref norm = x.unreshaped();
    const bool fits = norm.as<op::Norm>() != nullptr && norm.as<op::Norm>()->groups == 0 && norm.dim(-1) == x.dim(-1) &&
                      norm.input(0).dtype() == x.dtype() &&
                      x.dim(-1).divisible_by(gemv::kVectorBytes / size_of(x.dtype()));
    return fits && std::cmp_equal(readers_.count(norm), readers) && !norm.input(0).unreshaped().is_map(MapOp::Add)
               ? norm
               : Ref();
  }

  Values add_members(Rewriter& rewriter, const std::vector<Member>& members, bool gated) const {
    const Ref x = members[0].product.input(operation::kInput);
    const Ref norm = norm_before(x, members.size());
    Projections op{.dtype = x.dtype(),
                   .rows = row_count(x),
                   .k = round_up(x.dim(-1).value(), gemv::kVectorBytes / size_of(x.dtype())),
                   .format = members[0].weights.format,
                   .gated = gated,
                   .constant_operands = true};
    Values operands = norm ? rewriter.inputs(norm) : Values{pad_zeros(rewriter(x), x.rank() - 1, 0, op.k), {}, {}};
    if (norm) {
      const op::Norm& form = *norm.as<op::Norm>();
      op.norm = {form.epsilon, form.centred, (norm.input(1) ? 1 : 0) + (norm.input(2) ? 1 : 0)};
      rewriter.builder().add_origins(norm.node()->origins);
    }
    for (const auto& [old, weights] : members) {
      const Value bias = rewriter(old.input(operation::kBias));
      const Value residual = rewriter(old.input(operation::kResidual));
      operands.insert(operands.end(), {weights.bytes, weights.scales, weights.zero_points, bias, residual});
      op.projections.push_back({old.dim(-1).value(), compiler::describe(old.as<op::MatMul>()->epilogue)});
      rewriter.builder().add_origins(old.node()->origins);
    }
    for (size_t i = Projections::kNormScale; i < operands.size(); ++i) {
      const bool is_residual = i >= Projections::kSharedOperands &&
                               (i - Projections::kSharedOperands) % Projections::kOwnOperands == Projections::kResidual;
      if (operands[i] && !is_residual && !operands[i].is_constant()) op.constant_operands = false;
    }

    const auto body = [&](const Values& inner) {
      Value input = inner[Projections::kInput];
      if (norm) {
        const Values of_norm(inner.begin(), inner.begin() + Projections::kSharedOperands);
        input = reshape(input.builder().add(norm.node()->op, of_norm, norm.type()), x.shape());
      }
      Values results;
      for (size_t i = 0; i < members.size(); ++i) {
        results.push_back(add_projection(op, i, members[i].product, input,
                                         std::span(inner).subspan(Projections::index_of(i, Projections::kWeights))));
      }
      return gated ? Values{results[0] * results[1]} : results;
    };
    if (op.format.bits != 0 && !norm && members.size() == 1) return body(operands);
    // With several rows a tensor-core GEMM may be quicker, unless it would have to unpack the weights or copy a slice.
    const Dim few = has_few_rows(members[0]);
    const bool competes = op.format.bits == 0 && op.rows != 1 && (few != 1 || std::ranges::all_of(operands, is_whole));
    return add_composite(std::make_shared<ProjectionsKind>(op, false, competes), operands, body, few);
  }

  const Machine& machine_;
  passes::Readers readers_;
  std::map<ValueId, Member> members_;
};

}  // namespace

Graph fuse_projections(const Graph& graph, const PatternContext& context) {
  std::map<const Graph*, ProjectionFuser> fusers;
  return passes::rewrite(graph, [&](Rewriter& rewriter, Ref old) {
    return fusers.try_emplace(&old.graph(), old.graph(), context.machine).first->second.grouped(rewriter, old);
  });
}

}  // namespace keel::cuda
