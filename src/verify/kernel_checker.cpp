#include "verify/kernel_checker.h"

#include <algorithm>
#include <cmath>

#include "base/cancel.h"
#include "ir/build.h"
#include "ir/view.h"
#include "verify/difference.h"
#include "verify/kernel_oracle.h"

namespace keel::verify {
namespace {

// The rounding of a kernel's operands or partial results, as a share of them.
double rounding_in(Precision precision) {
  if (precision == Precision::Fp32) return 0x1p-21;
  return precision == Precision::Bf16 ? 0x1p-8 : 0x1p-10;
}

// Whether a step's operand holds the value as a part of a concatenation's buffer.
bool is_part_at(const StepOperand& operand, Ref value, const Plan& plan) {
  const Ref whole(value.graph(), plan.buffers[operand.buffer].value);
  return whole != value && whole.as<op::Concat>() != nullptr;
}

// Without the part that a kernel leaves undefined. `wanted` is all the reference's results.
Tensor defined_part(const Op& op, const Tensor& result, const Tensors& wanted, SymbolValues symbols) {
  if (is<op::NonZero>(op))
    return reference::strided_copy(result, {std::min(result.size(), wanted[1].integers()[0])}, {1}, 0);
  const auto* sort = std::get_if<op::Sort>(&op);
  if (sort == nullptr) return result;
  const int64_t columns = result.shape().back();
  const int64_t kept = std::clamp<int64_t>(sort->keep.evaluate(symbols), 0, columns);
  return reference::strided_copy(result, {result.size() / columns, kept}, {columns, 1}, 0);
}

}  // namespace

// The buffers of one segment. Scratch ones get memory of their own.
class KernelChecker::Memory {
 public:
  Memory(const Plan& plan, SymbolValues symbols, std::span<char* const> addresses, Stream& stream, Device& device)
      : plan_(plan), symbols_(symbols), addresses_(addresses), stream_(stream), device_(device) {}

  std::unique_ptr<Launch> run(const Step& step) {
    std::unique_ptr<Launch> launch = step.kernel->bind(symbols_);
    std::vector<void*> operands;
    for (const auto& [id, offset, is_whole] : step.operands) {
      if (id != kNoBuffer && is_scratch(id) && !scratch_.contains(id))
        scratch_[id] = device_.allocate(plan_.buffers[id].bytes.evaluate(symbols_));
      operands.push_back(id == kNoBuffer ? nullptr : address(id) + offset.evaluate(symbols_));
    }
    const std::shared_ptr<void> workspace = device_.allocate(launch->workspace_bytes());
    launch->run(stream_, operands, workspace.get());
    stream_.synchronize();
    return launch;
  }

  [[nodiscard]] bool is_gone(BufferId id) const { return address(id) == nullptr; }

  [[nodiscard]] Tensor read(BufferId id, const Type& type) const {
    Tensor tensor(type.dtype, evaluate(type.shape, symbols_));
    ensure(std::ssize(tensor.bytes()) == plan_.buffers[id].bytes.evaluate(symbols_),
           "the plan is not that of the graph");
    download(tensor, id, 0);
    return tensor;
  }

  // A part of a concatenation. No stride is negative.
  [[nodiscard]] Tensor read_part(BufferId id, const Layout& layout, const Type& part) const {
    const std::vector<int64_t> sizes = evaluate(part.shape, symbols_);
    const std::vector<int64_t> strides = evaluate(layout.strides, symbols_);
    if (std::ranges::count(sizes, 0) > 0) return {part.dtype, sizes};
    int64_t span = 1;
    for (size_t axis = 0; axis < sizes.size(); ++axis) span += (sizes[axis] - 1) * strides[axis];
    const Tensor run(part.dtype, {span});
    download(run, id, layout.offset.evaluate(symbols_) * size_of(part.dtype));
    return reference::strided_copy(run, sizes, strides, 0);
  }

  void free_after(int step) {
    std::erase_if(scratch_, [&](const auto& entry) { return plan_.buffers[entry.first].last_step <= step; });
  }

 private:
  [[nodiscard]] bool is_scratch(BufferId id) const { return plan_.buffers[id].kind == Buffer::Kind::Scratch; }

  // A buffer that is gone reads as zeros: the graph names it, but no kernel still needs its elements.
  void download(const Tensor& into, BufferId id, int64_t first_byte) const {
    const int64_t bytes = std::ssize(into.bytes());
    if (is_gone(id)) {
      std::fill_n(into.data(), bytes, 0);
    } else if (bytes > 0) {
      stream_.download(into.data(), address(id) + first_byte, bytes);
    }
  }

  [[nodiscard]] char* address(BufferId id) const {
    if (!is_scratch(id)) return addresses_[id];
    return scratch_.contains(id) ? static_cast<char*>(scratch_.at(id).get()) : nullptr;
  }

  const Plan& plan_;
  SymbolValues symbols_;
  std::span<char* const> addresses_;
  Stream& stream_;
  Device& device_;
  std::unordered_map<BufferId, std::shared_ptr<void>> scratch_;
};

void KernelChecker::visit(const Plan& plan, const Segment& segment, SymbolValues symbols,
                          std::span<char* const> addresses, Stream& stream) {
  Memory memory(plan, symbols, addresses, stream, *subject_.device());
  if (std::optional<Module> module = subject_.take_started_module()) start(std::move(*module), plan, memory, symbols);
  std::unique_ptr<Launch> latest;
  const std::vector<Step>& steps = segment.steps;
  for (size_t index = 0; index < steps.size() && checks_ && finding_.verdict == Verdict::Agrees; ++index) {
    check_cancelled();
    if (steps[index].results.evaluate(symbols) != 0) latest = memory.run(steps[index]);
    // A composite may take the steps of its body.
    const Step& step = steps[index];
    if (step.value != kAbsent && index + 1 < steps.size() && steps[index + 1].value == step.value) continue;
    try {
      if (latest) {
        ++kernels_checked_;
        check_step(plan, step, *latest, memory, symbols);
      }
    } catch (const Error& error) {
      throw error.at_node(nodes_text(steps[index].origins));
    }
    latest = nullptr;
    memory.free_after(static_cast<int>(index));
  }
}

void KernelChecker::start(Module module, const Plan& plan, const Memory& memory, SymbolValues symbols) {
  snapshot_ = {std::move(module), {}, {symbols.begin(), symbols.end()}};
  for (const Port& input : plan.inputs) snapshot_.inputs.push_back(memory.read(input.buffer, input.type));
  if (!checks_) return;
  legalised_ = subject_.legalised(snapshot_.module);
  sources_.clear();
  match(plan, legalised_);
  ends_.clear();
  for (const auto& [value, buffer] : sources_.at(&plan).buffers) {
    const Node* node = Ref(legalised_, value).node();
    if (node != nullptr && !node->origins.empty()) ends_.insert(node->origins.back());
  }
}

void KernelChecker::match(const Plan& plan, const Graph& graph) {
  Source& source = sources_[&plan] = {&graph, {}};
  for (BufferId id = 0; id < std::ssize(plan.buffers); ++id) {
    const ValueId value = plan.buffers[id].value;
    ensure(value < std::ssize(graph.values), "the plan is not that of the graph");
    if (value != kAbsent) source.buffers[value] = id;
  }
  std::vector<const Plan*> plans;
  for (const Segment& segment : plan.segments) {
    for (const Step& step : segment.steps) {
      const Ref result(graph, step.value);
      if (!result) continue;
      if (is_part_at(step.operands.back(), result, plan)) source.parts[step.value] = step.operands.back();
      // The steps of a body have other operands than their node.
      if (result.as<op::Composite>() == nullptr || result.as<op::Composite>()->may_run_as_body()) continue;
      for (size_t i = 0; i < result.node()->inputs.size(); ++i) {
        const Ref input = result.input(i).unreshaped();
        if (input.as<op::Concat>() != nullptr && !input.is_constant() && is_part_at(step.operands[i], input, plan))
          source.parts[input.id()] = step.operands[i];
      }
    }
    if (const auto* branch = std::get_if<Branch>(&segment.ending))
      plans.insert(plans.end(), {branch->then_plan.get(), branch->else_plan.get()});
    if (const auto* repeat = std::get_if<Repeat>(&segment.ending)) plans.push_back(repeat->body.get());
  }
  size_t next = 0;
  for (const Node& node : graph.nodes) {
    if (!has_effect(node.op)) continue;
    for (const auto* nested : nested_graphs(node.op)) match(*plans.at(next++), **nested);
  }
}

void KernelChecker::check_step(const Plan& plan, const Step& step, const Launch& launch, const Memory& memory,
                               SymbolValues symbols) {
  const Graph& graph = *sources_.at(&plan).graph;
  if (step.value != kAbsent) check(plan, step, {graph, step.value}, std::nullopt, launch, memory, symbols);
  for (size_t i = 0; i < step.region_values.size() && finding_.verdict == Verdict::Agrees; ++i) {
    const auto& program = std::get<loop::Program>(step.operation);
    const Ref value(graph, step.region_values[i]);
    const BufferId buffer = step.operands[program.inputs.size() + i].buffer;
    const Ref whole(graph, plan.buffers[buffer].value);
    std::optional<Tensor> part;
    if (whole != value)
      part =
          memory.read_part(buffer, {program.outputs[i].store.base, dense_layout(whole.shape()).strides}, value.type());
    check(plan, step, value, part, launch, memory, symbols);
  }
}

void KernelChecker::check(const Plan& plan, const Step& step, Ref root, const std::optional<Tensor>& part,
                          const Launch& launch, const Memory& memory, SymbolValues symbols) {
  const Source& source = sources_.at(&plan);
  const auto read = [&](Ref value) -> std::optional<Tensor> {
    if (const auto placed = source.parts.find(value.id()); placed != source.parts.end()) {
      const StepOperand& place = placed->second;
      const Dim& width = Ref(*source.graph, plan.buffers[place.buffer].value).dim(-1);
      Layout layout = dense_layout(with_dim(value.shape(), value.rank() - 1, width));
      layout.offset = floor_div(place.offset, size_of(value.dtype()));
      return memory.read_part(place.buffer, layout, value.type());
    }
    const auto found = source.buffers.find(value.id());
    if (found == source.buffers.end()) return std::nullopt;
    // A kernel reads through a view, even one that was stored for an earlier reader.
    if (memory.is_gone(found->second) && value != root && value.node() != nullptr && is_view(value.node()->op))
      return std::nullopt;
    return memory.read(found->second, value.type());
  };

  const KernelOracle oracle(root, symbols, read, part.has_value());
  const std::optional<Precision> precision = oracle.precision(subject_.precision());
  const Tensors all_wanted = oracle.results();
  for (size_t i = 0; i < all_wanted.size(); ++i) {
    const auto defined = [&](const Tensor& x) {
      return i == 0 && !part ? defined_part(root.node()->op, x, all_wanted, symbols) : x;
    };
    const Tensor got = part ? *part : defined(*read({*source.graph, root.node()->outputs[i]}));
    if (const double lost = got.dtype() == DType::F16 ? greatest_lost(got, all_wanted[i]) : 0;
        lost > kGreatestFloat16) {
      const std::string nodes = nodes_text(step.origins);
      finding_ = {Verdict::Overflows, nodes, launch.name(),
                  formatted("The first overflow is at {}: its result reaches {:.6g}, and float16 ends at {}.", nodes,
                            lost, kGreatestFloat16)};
      return;
    }
    const Tensor wanted = defined(all_wanted[i]).cast(got.dtype());
    const double error = error_of(got, wanted, precision.has_value());
    const double limit = precision ? default_tolerance(*precision) / 2 : 0;
    if (error <= limit) continue;
    // Where terms cancel or a threshold is met, rounding the operands moves the reference too.
    constexpr double kMargin = 8;
    if (precision && !std::isinf(error)) {
      const Tensor disturbed = defined(oracle.results(rounding_in(*precision))[i]).cast(got.dtype());
      if (error <= kMargin * error_of(disturbed, wanted)) continue;
    }
    const std::string nodes = nodes_text(step.origins);
    finding_ = {Verdict::Departs, nodes, launch.name(),
                formatted("The first departure is at {}: for the same operands, the result of the kernel \"{}\" {}.",
                          nodes, launch.name(), difference_text(got, wanted, error, limit))};
    return;
  }
}

}  // namespace keel::verify
