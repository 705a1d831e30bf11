#include "runtime/step_record.h"

#include <algorithm>
#include <array>

#include "base/overloaded.h"
#include "plan/composite.h"
#include "runtime/arena.h"

namespace keel::runtime {
namespace {

struct Work {
  const char* kind = "selection";
  const char* operands = "";
  std::array<Dim, 4> sizes{};
};

const char* operands_of(DType dtype) {
  if (dtype == DType::F64) return "f64";
  if (dtype == DType::F32) return "f32";
  if (dtype == DType::F16) return "f16";
  return dtype == DType::BF16 ? "bf16" : "i8";
}

Work work_of(const operation::Conv& conv) {
  const auto& [down, across] = conv.window;
  return {"product",
          operands_of(conv.dtype),
          {conv.groups, conv.batch * down.output * across.output, conv.out_channels,
           down.taps * across.taps * conv.in_channels}};
}

Work work_of(const Operation& operation) {
  using namespace operation;
  return std::visit(
      Overloaded{
          [](const loop::Program& op) {
            return Work{"region", "", {1, product(op.extents) * product(op.reduced_extents), 1, std::ssize(op.code)}};
          },
          [](const MatMul& op) { return Work{"product", operands_of(op.dtype), {op.batch, op.m, op.n, op.k}}; },
          [](const Conv& op) { return work_of(op); },
          [](const IntegerProduct& op) { return op.depthwise ? Work{"depthwise"} : work_of(op.conv); },
          [](const DepthwiseConv&) { return Work{"depthwise"}; },
          [](const Attention& op) {
            return Work{"attention", operands_of(op.dtype), {op.batch * op.heads, op.queries, op.keys, op.depth}};
          },
          [](const Norm&) { return Work{"rows"}; },
          [](const Softmax&) { return Work{"rows"}; },
          [](const Composite& op) {
            const std::optional<Operation> nearest = op.kind->nearest(op);
            return nearest ? work_of(*nearest) : Work{};
          },
          [](const auto&) { return Work{}; },
      },
      operation);
}

bool has_fixed_sizes(const Step& step) {
  return step.flops.is_constant() && step.bytes.is_constant() &&
         std::ranges::all_of(work_of(step.operation).sizes, &Dim::is_constant);
}

// Whether a step belongs to a body that runs only where a build has found it quicker than its composite's kernel.
bool needs_tuning_to_run(const Step& step, const Segment& segment) {
  std::set<SymbolId> others;
  step.results.collect_symbols(others);
  const std::vector<int64_t> untuned(others.empty() ? 0 : *others.rbegin() + 1);
  for (const BodyChoice& choice : segment.body_choices) others.erase(choice.symbol);
  return others.empty() && step.results.evaluate(untuned) == 0;
}

// `calls` is empty if the data decides how often the plan runs.
void add_planned(const Plan& plan, std::optional<int64_t> calls, PlannedSteps& planned) {
  const auto add = [&](StepRecord record) {
    record.calls = *calls;
    record.flops *= static_cast<double>(*calls);
    record.bytes *= static_cast<double>(*calls);
    planned.steps.push_back(std::move(record));
  };
  for (const Segment& segment : plan.segments) {
    for (const Step& step : segment.steps) {
      if (needs_tuning_to_run(step, segment)) continue;
      if (calls && has_fixed_sizes(step)) {
        add(record_of(step, {}));
      } else {
        ++planned.unknown;
      }
    }
    if (const auto* branch = std::get_if<Branch>(&segment.ending)) {
      add_planned(*branch->then_plan, std::nullopt, planned);
      add_planned(*branch->else_plan, std::nullopt, planned);
    } else if (const auto* repeat = std::get_if<Repeat>(&segment.ending)) {
      constexpr int64_t kMostCalls = int64_t{1} << 31;
      const LoopControl& loop = repeat->control;
      const bool is_counted = calls && loop.enters == 1 && loop.continues == 1 && loop.most_trips.is_constant() &&
                              loop.most_trips.value() > 0 && loop.most_trips.value() < kMostCalls / *calls;
      add_planned(*repeat->body, is_counted ? std::optional(*calls * loop.most_trips.value()) : std::nullopt, planned);
    } else if (std::holds_alternative<HostCall>(segment.ending)) {
      ++planned.unknown;
    } else if (calls && std::holds_alternative<ReadSymbols>(segment.ending)) {
      add(record_of_ending(segment));
    }
  }
}

int64_t least_bytes(const Plan& plan) {
  const auto bytes_of = [](const Buffer& buffer) { return buffer.bytes.is_constant() ? buffer.bytes.value() : 0; };
  int64_t scratch = 0;
  for (const Segment& segment : plan.segments) {
    std::vector<ArenaBlock> blocks;
    for (const BufferId id : segment.buffers) {
      const Buffer& buffer = plan.buffers[id];
      if (buffer.kind == Buffer::Kind::Scratch)
        blocks.push_back({bytes_of(buffer), buffer.first_step, buffer.last_step});
    }
    scratch = std::max(scratch, lay_out(blocks));
  }
  int64_t total = scratch;
  for (const Buffer& buffer : plan.buffers) total += buffer.kind != Buffer::Kind::Scratch ? bytes_of(buffer) : 0;
  return total;
}

}  // namespace

StepRecord record_of(const Step& step, SymbolValues symbols) {
  const auto [kind, operands, sizes] = work_of(step.operation);
  return {.kind = kind,
          .origins = step.origins,
          .operands = operands,
          .batches = sizes[0].evaluate(symbols),
          .m = sizes[1].evaluate(symbols),
          .n = sizes[2].evaluate(symbols),
          .k = sizes[3].evaluate(symbols),
          .flops = static_cast<double>(step.flops.evaluate(symbols)),
          .bytes = static_cast<double>(step.bytes.evaluate(symbols))};
}

StepRecord record_of_ending(const Segment& segment) {
  if (const auto* call = std::get_if<HostCall>(&segment.ending))
    return {.kind = "host", .kernel = "host " + call->function->name, .origins = call->origins};
  if (!std::holds_alternative<ReadSymbols>(segment.ending)) return {.kind = "control", .kernel = "control flow"};
  return {.kind = "wait",
          .kernel = "read a size",
          .origins = segment.steps.empty() ? std::vector<Origin>() : segment.steps.back().origins};
}

PlannedSteps planned_steps(const Plan& plan) {
  PlannedSteps planned{.least_bytes = least_bytes(plan)};
  add_planned(plan, 1, planned);
  return planned;
}

}  // namespace keel::runtime
