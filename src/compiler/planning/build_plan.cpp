#include "compiler/planning/build_plan.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "compiler/passes/fuse.h"
#include "compiler/planning/arrange_constants.h"
#include "compiler/planning/constant_budget.h"
#include "compiler/planning/constant_uploader.h"
#include "compiler/planning/describe.h"
#include "compiler/planning/host_constants.h"
#include "compiler/planning/segment_symbols.h"
#include "compiler/planning/step_identity.h"
#include "compiler/regions/lower_region.h"
#include "ir/text.h"
#include "plan/composite.h"
#include "reference/evaluate.h"

namespace keel::compiler {
namespace {

// What a model's plan and its nested plans share.
struct Setting {
  const std::vector<Origin>& origins;
  const passes::Precisions& precisions;
  Target& target;
  Device* device;
  UploadedWeights* weights;
  std::unique_ptr<Stream> stream;
  std::vector<std::string> faults;
  passes::Fusions fusions{target};
  std::optional<ConstantUploader> uploader;  // unless the device is the host
  int symbol_count = 0;
  std::map<std::string, SymbolId> body_symbols;  // by the text of a composite's step

  [[nodiscard]] std::shared_ptr<void> place(Ref value, const std::optional<Arrangement>& arrangement, DType dtype) {
    Tensor tensor = uploader && !arrangement ? uploader->evaluate(value) : reference::evaluate_constant(value);
    if (arrangement)
      tensor = reference::strided_copy(tensor, arrangement->sizes, arrangement->strides, arrangement->offset);
    if (dtype != value.dtype()) tensor = tensor.in_memory().cast(dtype);
    return uploader ? uploader->upload(tensor) : keep_in_memory(tensor);
  }
};

// Whether an operand of a node is left out of a count.
using OperandTest = FunctionRef<bool(const Node& node, size_t index)>;

constexpr auto kNoOperand = [](const Node& /*node*/, size_t /*index*/) { return false; };

// How many elements a graph takes from a value that it only looks up, as in a table; nothing if it may read them all.
std::optional<Dim> looked_up_elements(const Graph& graph, ValueId table, OperandTest is_left_out) {
  if (std::ranges::count(graph.outputs, table) > 0) return std::nullopt;
  Dim elements;
  for (const Node& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] != table || is_left_out(node, i)) continue;
      std::optional<Dim> taken;
      if (is<op::Gather>(node.op) && i == 0) taken = Ref(graph, node.outputs[0]).size();
      if (is<op::Reshape, op::Transpose, op::Cast>(node.op))
        taken = looked_up_elements(graph, node.outputs[0], is_left_out);
      if (const auto* inner = std::get_if<op::Composite>(&node.op))
        taken = looked_up_elements(*inner->body, inner->body->inputs[i], kNoOperand);
      if (!taken) return std::nullopt;
      elements = elements + *taken;
    }
  }
  return elements;
}

// What a kernel reads of its operand, which is a view of `base`.
Dim bytes_read(const op::Composite* composite, size_t index, Ref operand, Ref base) {
  const Dim all = min(byte_size(operand.type()), byte_size(base.type()));
  const std::optional<Dim> some = composite != nullptr
                                      ? looked_up_elements(*composite->body, composite->body->inputs[index], kNoOperand)
                                      : std::nullopt;
  return some ? min(all, *some * size_of(operand.dtype())) : all;
}

// A plan while it is written.
struct Draft {
  Plan plan;
  BufferId first_buffer_of_segment = 0;
  TwinFinder twins;  // of that segment
};

// Adds the steps of one graph: that of the whole plan, or the body of a composite in it.
class PlanBuilder {
 public:
  // The steps run only at the sizes for which `runs` is 1.
  PlanBuilder(const Graph& graph, Setting& setting, Draft& draft, Dim runs = 1)
      : graph_(graph),
        setting_(setting),
        traits_(setting.target.traits()),
        fusion_(setting.fusions.of(graph)),
        buffers_(graph.values.size(), kNoBuffer),
        draft_(draft),
        plan_(draft.plan),
        runs_(std::move(runs)) {}

  static Plan plan_of(const Graph& graph, Setting& setting) {
    Draft draft;
    PlanBuilder(graph, setting, draft).build();
    return std::move(draft.plan);
  }

 private:
  void add_nodes() {
    const std::vector<RegionGroup> groups = group_regions(graph_, fusion_);
    auto group = groups.begin();
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Node& node = graph_.nodes[index];
      try {
        add(node);
        for (; group != groups.end() && group->node == index; ++group) add_region(*group);
      } catch (const DimTooLarge&) {
        throw;  // the caller may try again with fewer symbols
      } catch (const Error& error) {
        throw error.at_node(text_of(node.origins));
      }
    }
  }

  void build() {
    plan_.segments.emplace_back();
    for (const ValueId input : graph_.inputs)
      plan_.inputs.push_back({define(input, Buffer::Kind::External), graph_.values[input].type});
    add_nodes();
    for (const ValueId output : graph_.outputs) plan_.outputs.push_back({kept(output), graph_.values[output].type});

    std::vector<std::vector<SymbolId>> symbols = segment_symbols(graph_, fusion_.stored);
    for (size_t index = 0; index < plan_.segments.size(); ++index) {
      Segment& each = plan_.segments[index];
      each.symbols = std::move(symbols.at(index));
      for (const BodyChoice& choice : each.body_choices) each.symbols.push_back(choice.symbol);
    }
  }

  [[nodiscard]] std::string text_of(const Origins& origins) const { return origin_text(origins, setting_.origins); }
  [[nodiscard]] Segment& segment() { return plan_.segments.back(); }
  [[nodiscard]] int next_step() { return static_cast<int>(segment().steps.size()); }

  BufferId define(ValueId value, Buffer::Kind kind) {
    const auto id = static_cast<BufferId>(plan_.buffers.size());
    plan_.buffers.push_back({.kind = kind,
                             .bytes = byte_size(graph_.values[value].type) * runs_,
                             .first_step = next_step(),
                             .last_step = next_step(),
                             .dtype = graph_.values[value].type.dtype,
                             .value = composite_ == kAbsent ? value : kAbsent});
    if (kind == Buffer::Kind::Scratch) segment().buffers.push_back(id);
    return buffers_[value] = id;
  }

  // Constants are made on first use, so that only one at a time is held twice.
  BufferId constant(ValueId value, const std::optional<Arrangement>& arrangement, DType dtype) {
    const auto [entry, is_new] = constants_.try_emplace({value, arrangement, dtype}, plan_.buffers.size());
    if (!is_new) return entry->second;
    Buffer& buffer =
        plan_.buffers.emplace_back(Buffer::Kind::Constant, byte_size({dtype, graph_.values[value].type.shape}));
    if (setting_.device == nullptr) return entry->second;
    buffer.constant = !setting_.uploader && !arrangement && is_large_table({graph_, value})
                          ? keep_table({graph_, value}, *setting_.stream, *setting_.weights)
                          : setting_.place({graph_, value}, arrangement, dtype);
    return entry->second;
  }

  // A kernel that packs the same constant, such as a language model's tied head, does not read its buffer.
  [[nodiscard]] bool is_large_table(Ref constant) const {
    if (byte_size(constant.type()).value() < kLeastPagedTableBytes) return false;
    const std::optional<Dim> taken = looked_up_elements(graph_, constant.id(), [&](const Node& node, size_t index) {
      const auto views = node.outputs.empty() ? fusion_.operands.end() : fusion_.operands.find(node.outputs[0]);
      return views != fusion_.operands.end() && is_packed({graph_, node.outputs[0]}, index, views->second[index]);
    });
    return taken && !provably_at_most(constant.size(), *taken);
  }

  // The buffer of a stored value that the next step reads.
  BufferId used(ValueId value) {
    if (graph_.values[value].constant) return constant(value, std::nullopt, graph_.values[value].type.dtype);
    ensure(buffers_[value] != kNoBuffer, "a value is read before it is written");
    Buffer& buffer = plan_.buffers[buffers_[value]];
    buffer.last_step = next_step();
    if (buffer.kind == Buffer::Kind::Scratch && buffers_[value] < draft_.first_buffer_of_segment)
      buffer.kind = Buffer::Kind::Kept;
    return buffers_[value];
  }

  // The buffer that the next step writes, perhaps after others that wrote other parts of it.
  BufferId written(ValueId value) {
    return buffers_[value] == kNoBuffer ? define(value, Buffer::Kind::Scratch) : used(value);
  }

  // The buffer of a value that is needed after its segment's steps.
  BufferId kept(ValueId value) {
    const BufferId id = used(Ref(graph_, value).unreshaped().id());
    if (plan_.buffers[id].kind == Buffer::Kind::Scratch) plan_.buffers[id].kind = Buffer::Kind::Kept;
    return id;
  }

  void add(const Node& node) {
    if (const auto* require = std::get_if<op::Require>(&node.op)) {
      segment().guards.push_back({require->guard, text_of(node.origins)});
    } else if (is<op::Bitcast>(node.op)) {
      buffers_[node.outputs[0]] = used(Ref(graph_, node.inputs[0]).unreshaped().id());
    } else if (has_effect(node.op)) {
      end_segment(node);
    } else if (!is_fusable(node.op)) {
      add_kernel(node);
    }
  }

  void end_segment(const Node& node) {
    std::vector<BufferId> inputs;
    std::vector<BufferId> results;
    for (const ValueId input : node.inputs) inputs.push_back(kept(input));
    for (const ValueId output : node.outputs) results.push_back(define(output, Buffer::Kind::External));
    const auto nested = [&](const Graph& graph) { return std::make_unique<Plan>(plan_of(graph, setting_)); };
    if (const auto* branch = std::get_if<op::If>(&node.op)) {
      segment().ending = Branch{branch->condition,
                                nested(*branch->then_branch),
                                nested(*branch->else_branch),
                                branch->sizes,
                                inputs,
                                results};
    } else if (const auto* loop = std::get_if<op::Loop>(&node.op)) {
      segment().ending = Repeat{loop->control, nested(*loop->body), count_uses(*loop->body)[loop->body->inputs[0]] > 0,
                                inputs, results};
    } else if (const auto* host = std::get_if<op::Host>(&node.op)) {
      HostCall call{host->function, host->symbols, {}, results, origins_at(node.origins, setting_.origins)};
      for (size_t i = 0; i < inputs.size(); ++i) call.inputs.push_back({inputs[i], graph_.values[node.inputs[i]].type});
      segment().ending = std::move(call);
    } else {
      segment().ending = ReadSymbols{inputs[0], std::get<op::Read>(node.op).symbols};
    }
    plan_.segments.emplace_back();
    draft_.twins = {};
    draft_.first_buffer_of_segment = static_cast<BufferId>(plan_.buffers.size());
  }

  [[nodiscard]] KernelRecipe recipe_of(const Node& node) const {
    const std::vector<View>& views = fusion_.operands.at(node.outputs[0]);
    std::vector<operation::Operand> operands;
    for (size_t i = 0; i < views.size(); ++i) {
      const Ref operand(graph_, node.inputs[i]);
      operands.push_back(operand ? operation::Operand{operand.dtype(), operand.shape(), views[i].layout.strides,
                                                      is_constant(views[i].base)}
                                 : operation::Operand{.is_present = false});
    }
    std::vector<operation::Operand> results;
    for (const ValueId output : node.outputs) {
      const Type& type = graph_.values[output].type;
      results.push_back({type.dtype, type.shape, fusion_.place_of({graph_, output}).layout.strides});
    }
    return {node.op, std::move(operands), std::move(results), setting_.precisions.of(node.origins)};
  }

  [[nodiscard]] Operation operation_of(const Node& node, const KernelRecipe& recipe) {
    Operation operation = describe(node.op, recipe.operands, recipe.results);
    if (auto* composite = std::get_if<operation::Composite>(&operation)) {
      composite->first_fault = static_cast<uint32_t>(setting_.faults.size()) + 1;
      for (const std::string& fault : composite->kind->faults())
        setting_.faults.push_back(formatted("{}: {}", text_of(node.origins), fault));
    }
    return operation;
  }

  // The inputs of a body may be constants of the graph around it.
  [[nodiscard]] bool is_constant(ValueId value) const {
    return graph_.values[value].constant ||
           (buffers_[value] != kNoBuffer && plan_.buffers[buffers_[value]].kind == Buffer::Kind::Constant);
  }

  void add_kernel(const Node& node) {
    const Ref result(graph_, node.outputs[0]);
    const std::vector<View>& views = fusion_.operands.at(result.id());
    const auto* composite = std::get_if<op::Composite>(&node.op);
    KernelRecipe recipe = recipe_of(node);
    Step step{.operation = operation_of(node, recipe),
              .results = results_of(node),
              .value = result.id(),
              .dims = symbolic_dims(recipe)};
    std::vector<Tensor> constants;
    std::vector<const void*> packed(std::max<size_t>(views.size(), operation::kWeights + 1));
    for (size_t i = 0; i < views.size(); ++i) {
      StepOperand& operand = step.operands.emplace_back();
      const Ref base(graph_, views[i].base);
      if (!base) continue;
      const Dim offset = views[i].layout.offset * size_of(base.dtype());
      step.bytes = step.bytes + bytes_read(composite, i, result.input(i), base);
      if (is_packed(result, i, views[i])) {
        // The packing of a matmul's weights reads them at any address.
        packed[i] = constants.emplace_back(evaluate_in_place(base, !is<op::MatMul>(node.op))).data() + offset.value();
      } else {
        operand = {used(base.id()), offset, result.input(i).unreshaped() == base.unreshaped()};
      }
    }
    Origins origins = node.origins;
    for (const ValueId output : node.outputs) {
      const Type& type = graph_.values[output].type;
      const View place = fusion_.place_of({graph_, output});
      step.operands.push_back({written(place.base), place.layout.offset * size_of(type.dtype)});
      step.bytes = step.bytes + byte_size(type);
      merge_origins(origins, Ref(graph_, place.base).node()->origins);
    }
    step.origins = origins_at(origins, setting_.origins);
    setting_.target.use_precision(recipe.precision);
    const std::vector<StepOperand> operands = step.operands;
    const Dim uses_kernel = composite != nullptr ? condition_for_kernel(*composite, step) : 1;
    step.results = step.results * uses_kernel;
    // A kernel that keeps its own weights is like no other.
    if (finish_step(std::move(step), packed) && constants.empty())
      segment().steps.back().twin = draft_.twins.add(segment().steps, std::move(recipe));
    for (const Tensor& tensor : constants) os::evict_mapped(tensor.bytes());
    if (uses_kernel != 1) add_body(*composite->body, 1 - uses_kernel, result.id(), operands);
  }

  // `step` is the composite's, and is added next.
  [[nodiscard]] Dim condition_for_kernel(const op::Composite& composite, const Step& step) {
    if (!composite.kind->competes_with_body() || step.results * composite.applies * runs_ == 0)
      return composite.applies;
    const auto [entry, is_new] = setting_.body_symbols.try_emplace(to_string(step.operation), setting_.symbol_count);
    if (is_new) ++setting_.symbol_count;
    const SymbolId symbol = entry->second;
    if (std::ranges::count(segment().body_choices, symbol, &BodyChoice::symbol) == 0)
      segment().body_choices.push_back({symbol, next_step()});
    return composite.applies * (1 - Dim(Symbol{symbol, formatted("body{}", symbol), {0, 1}}));
  }

  // How many elements a node's kernel writes.
  [[nodiscard]] Dim results_of(const Node& node) const {
    const auto* composite = std::get_if<op::Composite>(&node.op);
    if (composite == nullptr) return is<op::NonZero>(node.op) ? 1 : Ref(graph_, node.outputs[0]).size();
    Dim results;
    for (const ValueId output : node.outputs) results = results + Ref(graph_, output).size();
    return results;
  }

  // The body's steps follow the composite's own, and write the same buffers at the sizes at which that one is skipped.
  void add_body(const Graph& graph, const Dim& runs, ValueId result, const std::vector<StepOperand>& operands) {
    PlanBuilder body(graph, setting_, draft_, runs_ * runs);
    body.composite_ = composite_ != kAbsent ? composite_ : result;
    for (size_t i = 0; i < graph.inputs.size(); ++i) body.buffers_[graph.inputs[i]] = operands[i].buffer;
    for (size_t i = 0; i < graph.outputs.size(); ++i) {
      const Ref output = Ref(graph, graph.outputs[i]).unreshaped();
      ensure(body.buffers_[output.id()] == kNoBuffer && !output.is_constant(), "a body does not compute a result");
      body.buffers_[output.id()] = operands[graph.inputs.size() + i].buffer;
    }
    body.add_nodes();
  }

  [[nodiscard]] bool is_packed(Ref result, size_t index, const View& view) const {
    if (setting_.device == nullptr || !result.input(index).is_constant()) return false;
    if (const auto* composite = result.as<op::Composite>())
      return !composite->may_run_as_body() && dynamic_cast<const KernelKind&>(*composite->kind).packs(index);
    if (!traits_.packs_weights || index != operation::kWeights) return false;
    return conv_of(result.node()->op) != nullptr || (result.as<op::MatMul>() != nullptr && view.layout.strides[0] == 0);
  }

  void add_region(const RegionGroup& group) {
    const auto fault_of = [&](const Node& check) {
      setting_.faults.push_back(formatted("{}: an index is out of range for its axis of size {}",
                                          text_of(check.origins), std::get<op::CheckIndex>(check.op).size));
      return static_cast<uint32_t>(setting_.faults.size());
    };
    Region region = lower_region(graph_, group, {fusion_.stored, traits_.index_type, fault_of});
    for (const RegionResult& result : group.results)
      merge_origins(region.origins, Ref(graph_, result.place.base).node()->origins);
    std::vector<std::optional<int64_t>> constant_sizes;
    for (const RegionInput& each : region.inputs) {
      const Ref input(graph_, each.value);
      constant_sizes.push_back(input.is_constant() ? std::optional(input.size().value()) : std::nullopt);
    }
    const std::vector<std::optional<Arrangement>> arrangements = arrange_constants(region.program, constant_sizes);
    const Dim points = product(region.program.extents) * product(region.program.reduced_extents);
    std::vector<Dim> dims = symbolic_dims(region.program);
    Step step{.operation = std::move(region.program),
              .origins = origins_at(region.origins, setting_.origins),
              .dims = std::move(dims)};
    for (size_t i = 0; i < region.inputs.size(); ++i) {
      const auto [id, dtype] = region.inputs[i];
      const Ref input(graph_, id);
      step.operands.push_back({input.is_constant() ? constant(id, arrangements[i], dtype) : used(id), 0});
      step.bytes = step.bytes + min(input.size(), points) * size_of(dtype);
    }
    for (const auto& [value, place] : group.results) {
      step.operands.push_back({written(place.base), 0});
      step.results = step.results + Ref(graph_, value).size();
      step.bytes = step.bytes + byte_size(graph_.values[value].type);
      if (composite_ == kAbsent) step.region_values.push_back(value);
    }
    if (finish_step(std::move(step), {})) segment().steps.back().twin = draft_.twins.add(segment().steps, std::nullopt);
  }

  // Returns false, and adds no step, if it never has results.
  bool finish_step(Step step, PackedOperands packed) {
    step.results = step.results * runs_;
    if (step.results == 0) return false;
    if (composite_ != kAbsent) step.value = composite_;
    step.flops = count_flops(step.operation);
    const auto* composite = std::get_if<operation::Composite>(&step.operation);
    step.kernel = composite != nullptr ? setting_.target.make_composite(*composite, packed)
                                       : setting_.target.make_kernel(
                                             step.operation, packed.empty() ? nullptr : packed[operation::kWeights]);
    segment().steps.push_back(std::move(step));
    return true;
  }

  const Graph& graph_;
  Setting& setting_;
  TargetTraits traits_;
  const passes::Fusion& fusion_;
  std::vector<BufferId> buffers_;
  std::map<std::tuple<ValueId, std::optional<Arrangement>, DType>, BufferId> constants_;
  Draft& draft_;
  Plan& plan_;
  Dim runs_;
  ValueId composite_ = kAbsent;  // of the whole plan's graph, if this is its body
};

}  // namespace

ModelPlan build_plan(const Module& module, const passes::Precisions& precisions, Target& target, Device* device,
                     UploadedWeights* weights) {
  Setting setting{
      module.origins, precisions, target, device, weights, device != nullptr ? device->make_stream() : nullptr, {}};
  setting.symbol_count = module.symbol_count;
  if (device != nullptr) check_constants(module.graph, setting.fusions, device->info().is_host);
  if (device != nullptr && !device->info().is_host) setting.uploader.emplace(*device, *setting.stream, *weights);
  Plan plan = PlanBuilder::plan_of(module.graph, setting);
  if (device != nullptr) {
    target.finish();
    const StreamScope scope(*setting.stream);
    setting.stream->synchronize();
  }
  return {std::move(plan), setting.symbol_count, module.counts_runs, target.traits().alignment,
          std::move(setting.faults)};
}

}  // namespace keel::compiler
