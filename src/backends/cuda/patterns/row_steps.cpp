// A norm between matmuls needs no kernel. The matmul before it also writes the sums of its rows; those after it read
// the rows as they are, through weights that hold the norm's scale and centring, and divide by each row's deviation.
// The error that this adds grows with a row's mean, as does the error of storing the row in 16 bits.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "backends/cuda/ops/rowwise_matmul.h"
#include "backends/cuda/patterns/patterns.h"
#include "backends/cuda/patterns/scaled_weights.h"
#include "compiler/passes/fuse.h"
#include "compiler/passes/kernel_epilogue.h"
#include "compiler/planning/describe.h"
#include "ir/composite.h"

namespace keel::cuda {
namespace {

using op::Epilogue;
using passes::Rewriter;
using product::kRowSumColumns;

// Beside a wider matmul, such as a vocabulary's, the norm costs little, and the weights may be an embedding's too.
constexpr int64_t kMostWidening = 8;
// With fewer rows the matmuls are bound by latency, and waiting for the sums costs more than the norm's launch.
constexpr int64_t kLeastNormRows = 1024;

// Whenever it has any.
bool has_many_rows(Ref norm) {
  int64_t rows = 1;
  for (int axis = 0; axis + 1 < norm.rank() && rows < kLeastNormRows; ++axis)
    rows *= std::clamp<int64_t>(norm.dim(axis).range().low, 1, kLeastNormRows);
  return rows >= kLeastNormRows;
}

class RowwiseKind final : public GpuKind {
 public:
  RowwiseKind(op::MatMul matmul, int64_t alignment) : matmul_(std::move(matmul)), alignment_(alignment) {}

  [[nodiscard]] std::string name() const override { return "rowwise_matmul"; }

  [[nodiscard]] bool reads_strided(size_t index, const operation::Operand& operand) const override {
    return index == operation::kInput &&
           passes::has_aligned_rows(operand.shape, operand.strides, alignment_ / size_of(operand.dtype));
  }

  [[nodiscard]] std::string text(const operation::Composite& op) const override {
    const RowwiseMatMul matmul = described(op);
    return formatted("{}{}{}{}", keel::to_string(operation::MatMul(matmul)), matmul.row_scales ? " +norm" : "",
                     matmul.rotated_columns > 0 ? " +rotary" : "", matmul.sums_rows ? " +row_sums" : "");
  }
  [[nodiscard]] std::optional<Operation> nearest(const operation::Composite& op) const override {
    return operation::MatMul(described(op));
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(KernelLoader& loader,
                                                    const operation::Composite& op) const override {
    return cuda::make_kernel(loader, described(op));
  }

 private:
  [[nodiscard]] RowwiseMatMul described(const operation::Composite& op) const {
    const passes::KernelEpilogue form = passes::match_kernel_epilogue(matmul_.epilogue).value();
    RowwiseMatMul matmul{
        std::get<operation::MatMul>(compiler::describe(matmul_, op.operands, std::span(op.results).last(1)))};
    matmul.row_scales = form.row_scales;
    matmul.sums_rows = op.results.size() > 1;
    if (form.rotary) {
      matmul.rotated_columns = form.rotary->columns;
      matmul.positions = op.operands[Epilogue::kAngles].shape[0];
      matmul.pairs = op.operands[Epilogue::kAngles].shape[1].value();
    }
    return matmul;
  }

  op::MatMul matmul_;
  int64_t alignment_;
};

// The sums of the rows, taken before they are rounded, and then the result.
Values with_row_sums(const op::MatMul& matmul, Values operands, const Type& type) {
  for (Value& operand : operands) operand = operand ? widened(operand) : operand;
  const Value y = operands[0].builder().add(matmul, operands, {DType::F32, type.shape});
  const Value parts = reshape(y, {y.dim(1), floor_div(y.dim(2), kRowSumColumns), kRowSumColumns});
  const Value sums = concat({reduce(ReduceOp::Sum, parts, {2}), reduce(ReduceOp::Sum, parts * parts, {2})}, 2);
  return {transpose(sums, {1, 0, 2}), cast(y, type.dtype)};
}

class RowStepTaker {
 public:
  RowStepTaker(const Graph& graph, const PatternContext& context) : context_(context) {
    const passes::Readers readers(graph);
    std::map<ValueId, std::vector<Ref>> matmuls;  // by the norm that they read
    for (const Node& node : graph.nodes) {
      if (!is<op::MatMul>(node.op)) continue;
      const Ref matmul(graph, node.outputs[0]);
      if (can_take_norm(matmul, readers)) matmuls[norm_of(matmul).id()].push_back(matmul);
    }
    std::vector<Ref> scaling;
    for (const auto& [id, after] : matmuls) {
      const Ref norm(graph, id);
      if (readers.count(norm) != std::ssize(after)) continue;
      summing_.insert(norm.input(0).unreshaped().id());
      scaling.insert(scaling.end(), after.begin(), after.end());
    }
    for (size_t i = 0; ScaledWeights& weights : weights_after_norms(scaling))
      scaling_[scaling[i++].id()] = std::move(weights);
  }

  Value taken(Rewriter& rewriter, Ref old) {
    if (old.as<op::MatMul>() == nullptr) return {};
    op::MatMul matmul = *old.as<op::MatMul>();
    const bool sums_rows = summing_.contains(old.id());
    if (!sums_rows && !scaling_.contains(old.id()) && !matmul.epilogue.has<op::step::Rotary>()) return {};
    Values operands = rewriter.inputs(old);
    operands.resize(RowwiseMatMul::kSums + (sums_rows ? 0 : 1));
    if (scaling_.contains(old.id())) take_norm(rewriter, old, matmul.epilogue, operands);
    const auto body = [&](const Values& x) {
      return sums_rows ? with_row_sums(matmul, x, old.type()) : Values{x[0].builder().add(matmul, x, old.type())};
    };
    const Values results =
        add_composite(std::make_shared<RowwiseKind>(matmul, context_.rules.traits().alignment), operands, body);
    if (sums_rows) sums_[old.id()] = results[0];
    return results.back();
  }

 private:
  static Ref norm_of(Ref matmul) { return matmul.input(operation::kInput).unreshaped(); }

  [[nodiscard]] bool can_take_norm(Ref matmul, const passes::Readers& readers) const {
    const Ref norm = norm_of(matmul);
    if (!may_have_row_steps(matmul, context_.machine) || norm.as<op::Norm>() == nullptr) return false;
    const Ref weights = matmul.input(operation::kWeights);
    const Ref before = norm.input(0).unreshaped();
    const auto is_known = [](Ref vector) { return !vector || vector.is_constant(); };
    const Dim& k = weights.dim(2);
    return norm.as<op::Norm>()->groups == 0 && has_many_rows(norm) && is_known(norm.input(1)) &&
           is_known(norm.input(2)) && may_have_row_steps(before, context_.machine) &&
           before.dtype() == matmul.dtype() && before.dim(2) == k && norm.dim(-1) == k &&
           k.divisible_by(kRowSumColumns) && readers.count(weights) == 1 &&
           provably_at_most(matmul.dim(2), kMostWidening * k);
  }

  void take_norm(Rewriter& rewriter, Ref old, Epilogue& epilogue, Values& operands) const {
    const Ref norm = norm_of(old);
    const Ref before = norm.input(0).unreshaped();
    Builder& builder = rewriter.builder();
    builder.add_origins(norm.node()->origins);
    const ScaledWeights& scaled = scaling_.at(old.id());
    operands[operation::kInput] = reshape(rewriter(before), old.input(operation::kInput).shape());
    operands[operation::kWeights] = with_unit_axis(builder.constant(scaled.weights), 0);
    operands[Epilogue::kRowSums] =
        reshape(sums_.at(before.id()), {floor_div(norm.dim(-1), kRowSumColumns), old.dim(1), 2});
    const float scale = compiler::describe(epilogue).scale;
    if (norm.input(2)) {
      operands[Epilogue::kBias] = plus_optional(builder.constant(scaled.bias) * scale, operands[Epilogue::kBias]);
      epilogue.bias_sums();
    }
    epilogue.scale_sums(scaled.factor);
    const op::Norm& form = *norm.as<op::Norm>();
    epilogue.steps.insert(epilogue.steps.begin() + (epilogue.has<op::step::Scale>() ? 1 : 0),
                          op::step::RowScales{norm.dim(-1).value(), form.epsilon, form.centred});
  }

  const PatternContext& context_;
  std::set<ValueId> summing_;                 // the matmuls before folded norms
  std::map<ValueId, ScaledWeights> scaling_;  // and after them
  std::map<ValueId, Value> sums_;
};

}  // namespace

bool may_have_row_steps(Ref value, const Machine& machine) {
  if (value.as<op::MatMul>() == nullptr || !has_row_steps(machine, value.dtype())) return false;
  const Ref weights = value.input(operation::kWeights);
  return weights.is_constant() && weights.dim(0) == 1 && weights.size() != 0;
}

Graph take_row_steps(const Graph& graph, const PatternContext& context) {
  std::map<const Graph*, RowStepTaker> takers;
  return passes::rewrite(graph, [&](Rewriter& rewriter, Ref old) {
    return takers.try_emplace(&old.graph(), old.graph(), context).first->second.taken(rewriter, old);
  });
}

}  // namespace keel::cuda
