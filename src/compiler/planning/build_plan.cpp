#include "compiler/planning/build_plan.h"

#include <algorithm>
#include <map>

#include "compiler/limits.h"
#include "compiler/passes/fuse.h"
#include "compiler/planning/arrange_constants.h"
#include "compiler/planning/constant_budget.h"
#include "compiler/planning/describe.h"
#include "compiler/planning/segment_symbols.h"
#include "compiler/regions/lower_region.h"
#include "ir/text.h"
#include "reference/evaluate.h"

namespace keel::compiler {
namespace {

// What a model's plan and its nested plans share.
struct Setting {
  const std::vector<Origin>& origins;
  const passes::Precisions& precisions;
  Target& target;
  Device* device;
  std::unique_ptr<Stream> stream;
  std::vector<std::string> faults;
  passes::Fusions fusions{limits_of(target)};

  [[nodiscard]] std::shared_ptr<void> upload(const Tensor& tensor) const {
    if (device->info().is_host) return {std::make_shared<Tensor>(tensor), tensor.data()};
    std::shared_ptr<void> memory = device->allocate(std::ssize(tensor.bytes()));
    const StreamScope scope(*stream);
    stream->upload(memory.get(), tensor.data(), std::ssize(tensor.bytes()));
    return memory;
  }
};

class PlanBuilder {
 public:
  PlanBuilder(const Graph& graph, Setting& setting)
      : graph_(graph),
        setting_(setting),
        traits_(setting.target.traits()),
        fusion_(setting.fusions.of(graph)),
        buffers_(graph.values.size(), kNoBuffer) {}

  Plan build() {
    plan_.segments.emplace_back();
    for (const ValueId input : graph_.inputs)
      plan_.inputs.push_back({define(input, Buffer::Kind::External), graph_.values[input].type});
    for (const Node& node : graph_.nodes) {
      try {
        add(node);
      } catch (const DimTooLarge&) {
        throw;  // the caller may try again with fewer symbols
      } catch (const Error& error) {
        throw error.at_node(text_of(node.origins));
      }
    }
    for (const ValueId output : graph_.outputs) plan_.outputs.push_back({kept(output), graph_.values[output].type});

    std::vector<std::vector<SymbolId>> symbols = segment_symbols(graph_, fusion_.stored);
    for (size_t index = 0; index < plan_.segments.size(); ++index)
      plan_.segments[index].symbols = std::move(symbols.at(index));
    return std::move(plan_);
  }

 private:
  [[nodiscard]] std::string text_of(const Origins& origins) const { return origin_text(origins, setting_.origins); }
  [[nodiscard]] Segment& segment() { return plan_.segments.back(); }
  [[nodiscard]] int next_step() { return static_cast<int>(segment().steps.size()); }

  BufferId define(ValueId value, Buffer::Kind kind) {
    const auto id = static_cast<BufferId>(plan_.buffers.size());
    plan_.buffers.push_back({.kind = kind,
                             .bytes = byte_size(graph_.values[value].type),
                             .first_step = next_step(),
                             .last_step = next_step(),
                             .dtype = graph_.values[value].type.dtype,
                             .value = value});
    if (kind == Buffer::Kind::Scratch) segment().buffers.push_back(id);
    return buffers_[value] = id;
  }

  // Constants are made on first use, so that only one at a time is held twice.
  BufferId constant(ValueId value, const std::optional<Arrangement>& arrangement) {
    const auto [entry, is_new] = constants_.try_emplace({value, arrangement}, plan_.buffers.size());
    if (!is_new) return entry->second;
    Buffer& buffer = plan_.buffers.emplace_back(Buffer::Kind::Constant, byte_size(graph_.values[value].type));
    if (setting_.device != nullptr) {
      const Tensor tensor = reference::evaluate_constant({graph_, value});
      buffer.constant = setting_.upload(
          arrangement ? reference::strided_copy(tensor, arrangement->sizes, arrangement->strides, arrangement->offset)
                      : tensor);
    }
    return entry->second;
  }

  // The buffer of a stored value that the next step reads.
  BufferId used(ValueId value, const std::optional<Arrangement>& arrangement = std::nullopt) {
    if (graph_.values[value].constant) return constant(value, arrangement);
    ensure(buffers_[value] != kNoBuffer, "a value is read before it is written");
    Buffer& buffer = plan_.buffers[buffers_[value]];
    buffer.last_step = next_step();
    if (buffer.kind == Buffer::Kind::Scratch && buffers_[value] < first_buffer_of_segment_)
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
      buffers_[node.outputs[0]] = kept(node.inputs[0]);
    } else if (has_effect(node.op)) {
      end_segment(node);
    } else if (!is_fusable(node.op)) {
      add_kernel(node);
    } else if (fusion_.stored[node.outputs[0]] && !graph_.values[node.outputs[0]].constant &&
               !fusion_.sums_in_norms.contains(node.outputs[0])) {
      add_regions({graph_, node.outputs[0]});
    }
  }

  void end_segment(const Node& node) {
    std::vector<BufferId> inputs;
    std::vector<BufferId> results;
    for (const ValueId input : node.inputs) inputs.push_back(kept(input));
    for (const ValueId output : node.outputs) results.push_back(define(output, Buffer::Kind::External));
    const auto nested = [&](const Graph& graph) {
      return std::make_unique<Plan>(PlanBuilder(graph, setting_).build());
    };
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
    first_buffer_of_segment_ = static_cast<BufferId>(plan_.buffers.size());
  }

  void add_kernel(const Node& node) {
    const Ref result(graph_, node.outputs[0]);
    const std::vector<View>& views = fusion_.operands.at(result.id());
    Step step{.operation = describe(result, fusion_),
              .results = is<op::NonZero>(node.op) ? 1 : result.size(),
              .origins = origins_at(origins_of(result), setting_.origins)};
    Tensor weights;
    const char* weights_to_pack = nullptr;
    for (size_t i = 0; i < views.size(); ++i) {
      StepOperand& operand = step.operands.emplace_back();
      const Ref base(graph_, views[i].base);
      if (!base) continue;
      const Dim offset = views[i].layout.offset * size_of(base.dtype());
      const Ref seen = i < node.inputs.size() ? result.input(i) : base;
      step.bytes = step.bytes + min(byte_size(seen.type()), byte_size(base.type()));
      if (i == operation::kWeights && is_packed(result, views[i])) {
        weights = reference::evaluate_constant(base);
        weights_to_pack = weights.data() + offset.value();
      } else {
        operand = {used(base.id()), offset};
      }
    }
    if (const auto* norm = std::get_if<operation::Norm>(&step.operation); norm != nullptr && norm->adds)
      add_result(step, result.input(0).unreshaped());
    for (const ValueId output : node.outputs) add_result(step, {graph_, output});
    setting_.target.use_precision(setting_.precisions.of(node.origins));
    finish_step(std::move(step), weights_to_pack);
  }

  void add_result(Step& step, Ref result) {
    StepOperand& operand = step.operands.emplace_back();
    if (!fusion_.stored[result.id()]) return;
    const auto join = fusion_.joins.find(result.id());
    const auto [whole, first] = join != fusion_.joins.end() ? join->second : passes::Join{result.id(), 0};
    operand = {written(whole), first * size_of(result.dtype())};
    step.bytes = step.bytes + byte_size(result.type());
  }

  // With those of the neighbours that its kernel takes in.
  [[nodiscard]] Origins origins_of(Ref result) const {
    Origins origins = result.node()->origins;
    const auto include = [&](Ref value) { merge_origins(origins, value.unreshaped().node()->origins); };
    if (const auto join = fusion_.joins.find(result.id()); join != fusion_.joins.end())
      include({graph_, join->second.concat});
    if (fusion_.residual_repeats.contains(result.id())) include(result.input(operation::kResidual));
    if (fusion_.operands.at(result.id()).size() > result.node()->inputs.size()) include(result.input(0));
    return origins;
  }

  [[nodiscard]] bool is_packed(Ref result, const View& weights) const {
    const bool is_shared_matrix = result.as<op::MatMul>() != nullptr && weights.layout.strides[0] == 0;
    return traits_.packs_weights && setting_.device != nullptr &&
           (is_shared_matrix || conv_of(result.node()->op) != nullptr) &&
           result.input(operation::kWeights).is_constant();
  }

  void add_regions(Ref root) {
    Layout destination = dense_layout(root.shape());
    const auto* concat = root.as<op::Concat>();
    if (!fusion_.by_parts[root.id()]) {
      add_region(root, root, destination);
      return;
    }
    for (const ValueId id : root.node()->inputs) {
      const Ref part(graph_, id);
      if (!fusion_.joins.contains(part.unreshaped().id())) add_region(root, part, destination);
      destination.offset = destination.offset + part.dim(concat->axis) * destination.strides[concat->axis];
    }
  }

  // `part` is the root, or one part of a root that concatenates.
  void add_region(Ref root, Ref part, const Layout& destination) {
    const auto fault_of = [&](const Node& check) {
      setting_.faults.push_back(formatted("{}: an index is out of range for its axis of size {}",
                                          text_of(check.origins), std::get<op::CheckIndex>(check.op).size));
      return static_cast<uint32_t>(setting_.faults.size());
    };
    Region region = lower_region(part, part == root, destination, {fusion_.stored, traits_.index_type, fault_of});
    merge_origins(region.origins, root.node()->origins);
    std::vector<std::optional<int64_t>> constant_sizes;
    for (const ValueId id : region.inputs) {
      const Ref input(graph_, id);
      constant_sizes.push_back(input.is_constant() ? std::optional(input.size().value()) : std::nullopt);
    }
    const std::vector<std::optional<Arrangement>> arrangements = arrange_constants(region.program, constant_sizes);
    const Dim points = product(region.program.extents) * product(region.program.reduced_extents);
    Step step{.operation = std::move(region.program),
              .results = part.size(),
              .bytes = byte_size(part.type()),
              .origins = origins_at(region.origins, setting_.origins)};
    for (size_t i = 0; i < region.inputs.size(); ++i) {
      const Type& type = graph_.values[region.inputs[i]].type;
      step.operands.push_back({used(region.inputs[i], arrangements[i]), 0});
      step.bytes = step.bytes + min(product(type.shape), points) * size_of(type.dtype);
    }
    step.operands.push_back({written(root.id()), 0});
    finish_step(std::move(step), nullptr);
  }

  void finish_step(Step step, const void* weights) {
    if (step.results == 0) return;
    step.flops = count_flops(step.operation);
    step.kernel = setting_.target.make_kernel(step.operation, weights);
    segment().steps.push_back(std::move(step));
  }

  const Graph& graph_;
  Setting& setting_;
  TargetTraits traits_;
  const passes::Fusion& fusion_;
  std::vector<BufferId> buffers_;
  std::map<std::pair<ValueId, std::optional<Arrangement>>, BufferId> constants_;
  BufferId first_buffer_of_segment_ = 0;
  Plan plan_;
};

// An output's shape is known in time for its kernels to write into the caller's memory only in the last segment.
void let_outputs_be_placed(Plan& plan) {
  const std::vector<BufferId>& last = plan.segments.back().buffers;
  for (int index = 0; index < std::ssize(plan.outputs); ++index) {
    const BufferId id = plan.outputs[index].buffer;
    if (std::ranges::binary_search(last, id) && plan.buffers[id].output < 0) plan.buffers[id].output = index;
  }
}

}  // namespace

ModelPlan build_plan(const Module& module, const passes::Precisions& precisions, Target& target, Device* device) {
  Setting setting{module.origins, precisions, target, device, device != nullptr ? device->make_stream() : nullptr, {}};
  if (device != nullptr) check_constants(module.graph, setting.fusions, device->info().is_host);
  Plan plan = PlanBuilder(module.graph, setting).build();
  let_outputs_be_placed(plan);
  if (device != nullptr) {
    target.finish();
    const StreamScope scope(*setting.stream);
    setting.stream->synchronize();
  }
  return {std::move(plan), module.symbol_count, module.counts_runs, target.traits().alignment,
          std::move(setting.faults)};
}

}  // namespace keel::compiler
