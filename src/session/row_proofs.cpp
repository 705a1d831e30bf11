#include "session/row_proofs.h"

#include <algorithm>
#include <utility>

#include "compiler/passes/row_independence.h"
#include "session/arguments.h"
#include "session/io/input_specs.h"

namespace keel::session {
namespace {

// A bound below the INT32_MAX and 1e9 that exporters write for "to the end" makes such slices whole.
constexpr Range kProvedSizes{1, int64_t{1} << 24};
constexpr size_t kMostProofs = 256;

// Which of an output's parts has a row for each row of the batch, if any can.
std::optional<size_t> part_with_rows(const Whole& output, const Graph& graph) {
  const Declaration& declared = *output.declared;
  if (declared.is_optional) return std::nullopt;
  if (declared.container == Container::Tensor) return output.first_part;
  const bool has_fixed_keys = Ref(graph, graph.outputs[output.first_part]).is_constant();
  if (declared.container == Container::Maps && has_fixed_keys) return output.first_part + 1;
  return std::nullopt;
}

}  // namespace

struct RowProofs::Question {
  std::vector<std::vector<int64_t>> shapes;  // -1 for a variable batch, and for any ordinary size
  std::vector<size_t> outputs;

  bool operator==(const Question&) const = default;
};

struct RowProofs::Proof {
  // Whether the question has sizes for which this proof's symbols may stand.
  [[nodiscard]] bool covers(const Question& other) const {
    if (!facts.why_not_independent.empty() || !std::ranges::includes(question.outputs, other.outputs)) return false;
    std::vector<int64_t> symbols(specs.symbol_count, 0);
    const auto binds = [&](const Dim& dim, int64_t size) {
      if (dim.is_constant()) return dim == size;
      int64_t& bound = symbols[dim.symbol()->id];
      if (bound == 0) bound = size;
      return bound == size && size >= kProvedSizes.low && size <= kProvedSizes.high;
    };
    for (size_t index = 0; index < other.shapes.size(); ++index) {
      const std::span<const Dim> general = specs.inputs[index].type.shape;
      if (!std::ranges::equal(general.subspan(1), std::span(other.shapes[index]).subspan(1), binds)) return false;
    }
    return std::ranges::all_of(facts.assumptions, [&](const Dim& holds) { return holds.evaluate(symbols) != 0; });
  }

  Question question;
  InputSpecs specs;
  passes::RowProof facts;
};

std::string RowProofs::fill_in_shapes(std::span<const KeelrtTensor> inputs, Question& question) const {
  const Declarations& declarations = inputs_.declarations();
  declarations.check_names(inputs);
  if (declarations.size() == 0) return "the model has no inputs";
  for (size_t index = 0; index < declarations.size(); ++index) {
    const KeelrtTensorInfo& declared = declarations.all()[index];
    const Declaration& whole = *inputs_.wholes()[index].declared;
    const auto fault = [&](std::string_view text) { return formatted("the input \"{}\" {}", declared.name, text); };
    if (whole.container != Container::Tensor || whole.is_optional) return fault("is not a tensor");
    const KeelrtTensor* given = declarations.find(inputs, index);
    if (given == nullptr && declared.rank < 0) return fault("has no declared rank");
    std::vector<int64_t>& shape =
        question.shapes.emplace_back(declared.shape, declared.shape + std::max(declared.rank, 0));
    const int64_t fixed_rows = shape.empty() ? -1 : shape.front();
    // Only a caller that names the fixed size knows not to bring other batches.
    const bool is_named = fixed_rows > 1 && given != nullptr && given->rank > 0 && given->shape[0] == fixed_rows;
    if (fixed_rows >= 0 && !is_named) return fault("has a first axis of fixed size");
    if (given != nullptr) {
      const auto misfit = [&] {
        fail(ErrorCode::InvalidArgument, "the input \"{}\" was given a shape that does not fit; the model declares {}",
             declared.name, declarations.shape_text(index));
      };
      if (given->rank < 0 || given->rank > KEELRT_MAX_RANK || (declared.rank >= 0 && given->rank != declared.rank))
        misfit();
      shape.resize(given->rank, -1);
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        const int64_t size = given->shape[axis];
        if (size > kDimLimit || (size >= 0 && shape[axis] >= 0 && size != shape[axis])) misfit();
        shape[axis] = std::max(shape[axis], size);
      }
    }
    if (shape.empty()) return fault("is a scalar");
    if (std::exchange(shape.front(), fixed_rows) > kProvedSizes.high) return fault("has more rows than a proof covers");
    if (fixed_rows != question.shapes[0][0]) return fault("does not share the first input's fixed or variable batch");
  }
  return {};
}

std::vector<size_t> RowProofs::places_of(std::span<const char* const> outputs) const {
  std::vector<KeelrtTensor> named;
  for (const char* name : outputs) named.push_back({.name = &given(name, "outputs[]")});
  outputs_.declarations().check_names(named);
  std::vector<size_t> places;
  for (size_t index = 0; index < outputs_.declarations().size(); ++index) {
    if (named.empty() || outputs_.declarations().find(std::span(named), index) != nullptr) places.push_back(index);
  }
  return places;
}

// A symbol lets the proof follow indices that count the rows, but fails where the model has its fixed size written in.
RowProofs::Proof RowProofs::prove(const Question& question) const {
  source_.check_unchanged();
  std::vector<std::vector<int64_t>> any_batch = question.shapes;
  for (std::vector<int64_t>& shape : any_batch) shape.front() = -1;
  Proof proof = prove_at(question, any_batch);
  if (proof.facts.why_not_independent.empty() || any_batch == question.shapes) return proof;
  return prove_at(question, question.shapes);
}

RowProofs::Proof RowProofs::prove_at(const Question& question, std::span<const std::vector<int64_t>> shapes) const {
  Proof proof{question, batched_specs(source_.signature(), shapes, kProvedSizes)};
  const auto unproved = [&](const std::string& reason) {
    proof.facts = {reason, reason};
    return proof;
  };
  try {
    Module module = source_.import(proof.specs);
    std::vector<ValueId> rows;
    std::vector<std::string> names;
    for (const size_t index : proof.question.outputs) {
      const Whole& output = outputs_.wholes()[index];
      const std::optional<size_t> part = part_with_rows(output, module.graph);
      if (!part) return unproved(formatted("the output \"{}\" is not a tensor", output.declared->name));
      rows.push_back(module.graph.outputs[*part]);
      names.emplace_back(output.declared->name);
    }
    module.graph.outputs = std::move(rows);
    module.graph = pruned(std::move(module.graph));
    proof.facts = passes::prove_rows_independent(module, proof.specs.inputs[0].type.shape[0], names);
  } catch (const NeedsInputValues& need) {
    return unproved(need.what());
  } catch (const Error& error) {
    if (error.code() == ErrorCode::OutOfMemory || error.code() == ErrorCode::Cancelled) throw;
    return unproved("the model cannot be compiled for these shapes with one batch of any size");
  }
  return proof;
}

KeelrtBatching RowProofs::answer(const std::string& why_not_independent, const std::string& why_no_batch_axis) {
  return {why_not_independent.empty() ? 1 : 0, why_no_batch_axis.empty() ? 1 : 0,
          reasons_.insert(why_not_independent).first->c_str(), reasons_.insert(why_no_batch_axis).first->c_str()};
}

KeelrtBatching RowProofs::find(std::span<const KeelrtTensor> inputs, std::span<const char* const> outputs) {
  Question question{.outputs = places_of(outputs)};
  const std::string fault = fill_in_shapes(inputs, question);
  std::unique_lock lock(mutex_);
  if (!fault.empty()) return answer(fault, fault);
  const auto known = std::ranges::find_if(
      last_used_first_, [&](const auto& proof) { return proof->question == question || proof->covers(question); });
  if (known != last_used_first_.end()) {
    last_used_first_.splice(last_used_first_.begin(), last_used_first_, known);
  } else {
    lock.unlock();
    auto proof = std::make_shared<const Proof>(prove(question));
    lock.lock();
    last_used_first_.push_front(std::move(proof));
    if (last_used_first_.size() > kMostProofs) last_used_first_.pop_back();
  }
  const passes::RowProof& facts = last_used_first_.front()->facts;
  return answer(facts.why_not_independent, facts.why_no_batch_axis);
}

}  // namespace keel::session
