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

// Whether a step writes its value into part of another's buffer.
bool writes_part(const Step& step, const Plan& plan, const Graph& graph) {
  return Ref(graph, step.value).as<op::Conv>() != nullptr &&
         plan.buffers[step.operands.back().buffer].value != step.value;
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

  // A buffer that is gone reads as zeros: the graph names it, but no kernel still needs its elements.
  [[nodiscard]] Tensor read(BufferId id, const Type& type) const {
    Tensor tensor(type.dtype, evaluate(type.shape, symbols_));
    const int64_t bytes = std::ssize(tensor.bytes());
    ensure(bytes == plan_.buffers[id].bytes.evaluate(symbols_), "the plan is not that of the graph");
    if (is_gone(id)) {
      std::fill_n(tensor.data(), bytes, 0);
    } else if (bytes > 0) {
      stream_.download(tensor.data(), address(id), bytes);
    }
    return tensor;
  }

  // Some of the channels of a buffer that has the type `whole`.
  [[nodiscard]] Tensor read_part(const StepOperand& place, const Type& whole, const Type& part) const {
    const std::vector<int64_t> sizes = evaluate(part.shape, symbols_);
    const Layout layout = dense_layout(with_dim(part.shape, static_cast<int>(sizes.size()) - 1, whole.shape.back()));
    return reference::strided_copy(read(place.buffer, whole), sizes, evaluate(layout.strides, symbols_),
                                   place.offset.evaluate(symbols_) / size_of(part.dtype));
  }

  void free_after(int step) {
    std::erase_if(scratch_, [&](const auto& entry) { return plan_.buffers[entry.first].last_step <= step; });
  }

 private:
  [[nodiscard]] bool is_scratch(BufferId id) const { return plan_.buffers[id].kind == Buffer::Kind::Scratch; }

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
    // A concatenation takes a step for each part, and a composite may take those of its body.
    const Step& step = steps[index];
    if (index + 1 < steps.size() && steps[index + 1].value == step.value) continue;
    try {
      if (latest) {
        ++kernels_checked_;
        check(plan, step, {*sources_.at(&plan).graph, step.value}, *latest, memory, symbols);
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
      if (writes_part(step, plan, graph)) source.parts[step.value] = step.operands.back();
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

void KernelChecker::check(const Plan& plan, const Step& step, Ref root, const Launch& launch, const Memory& memory,
                          SymbolValues symbols) {
  const Source& source = sources_.at(&plan);
  const auto read = [&](Ref value) -> std::optional<Tensor> {
    if (const auto part = source.parts.find(value.id()); part != source.parts.end())
      return memory.read_part(part->second, Ref(*source.graph, plan.buffers[part->second.buffer].value).type(),
                              value.type());
    const auto found = source.buffers.find(value.id());
    if (found == source.buffers.end()) return std::nullopt;
    // A kernel reads through a view, even one that was stored for an earlier reader.
    if (memory.is_gone(found->second) && value != root && value.node() != nullptr && is_view(value.node()->op))
      return std::nullopt;
    return memory.read(found->second, value.type());
  };

  const Node& node = *root.node();
  const KernelOracle oracle(root, symbols, read);
  const std::optional<Precision> precision = oracle.precision(subject_.precision());
  const Tensors all_wanted = oracle.results();
  for (size_t i = 0; i < all_wanted.size(); ++i) {
    const auto part = [&](const Tensor& x) { return i == 0 ? defined_part(node.op, x, all_wanted, symbols) : x; };
    const Tensor got = part(*read({*source.graph, node.outputs[i]}));
    if (const double lost = got.dtype() == DType::F16 ? greatest_lost(got, all_wanted[i]) : 0;
        lost > kGreatestFloat16) {
      const std::string nodes = nodes_text(step.origins);
      finding_ = {Verdict::Overflows, nodes, launch.name(),
                  formatted("The first overflow is at {}: its result reaches {:.6g}, and float16 ends at {}.", nodes,
                            lost, kGreatestFloat16)};
      return;
    }
    const Tensor wanted = part(all_wanted[i]).cast(got.dtype());
    const double error = error_of(got, wanted, precision.has_value());
    const double limit = precision ? default_tolerance(*precision) / 2 : 0;
    if (error <= limit) continue;
    // Where terms cancel or a threshold is met, rounding the operands moves the reference too.
    constexpr double kMargin = 8;
    if (precision && !std::isinf(error)) {
      const Tensor disturbed = part(oracle.results(rounding_in(*precision))[i]).cast(got.dtype());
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
