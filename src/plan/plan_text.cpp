// The plan as text, for people.
#include "base/overloaded.h"
#include "base/scalar_names.h"
#include "plan/composite.h"
#include "plan/plan.h"

namespace keel {
namespace {

using Text = std::string;

Text text_of(const operation::Epilogue& epilogue) {
  Text text = epilogue.scale != 1 ? " +scale" : "";
  if (epilogue.has_bias) text += " +bias";
  if (epilogue.has_residual && !epilogue.is_late()) text += " +residual";
  if (epilogue.activation.kind != ActivationKind::None) text += formatted(" +{}", epilogue.activation.kind);
  if (epilogue.is_late()) text += epilogue.role == ResidualRole::LateFactor ? " +gate" : " +late_residual";
  return text;
}

Text concat_text(int64_t width) { return width > 0 ? formatted(" +concat={}", width) : ""; }

Text text_of(const std::array<operation::WindowAxis, 2>& window) {
  return formatted("{}x{} -> {}x{} taps={}x{}", window[0].input, window[1].input, window[0].output, window[1].output,
                   window[0].taps, window[1].taps);
}

Text text_of(const operation::Conv& op) {
  return formatted("conv {} batch={} groups={} in={} out={} {}{}", op.dtype, op.batch, op.groups, op.in_channels,
                   op.out_channels, text_of(op.window), text_of(op.epilogue));
}

Text text_of(const operation::DepthwiseConv& op) {
  return formatted("depthwise_conv {} batch={} channels={} {}{}", op.dtype, op.batch, op.channels, text_of(op.window),
                   text_of(op.epilogue));
}

Text text_of(const Operation& operation) {
  using namespace operation;
  return std::visit(
      Overloaded{
          [](const loop::Program& program) { return "region " + loop::to_string(program); },
          [](const MatMul& op) {
            return formatted("matmul {} batch={} m={} n={} k={}{}{}", op.dtype, op.batch, op.m, op.n, op.k,
                             text_of(op.epilogue), concat_text(op.joined_columns));
          },
          [](const Conv& op) {
            const auto [down, across] = op.residual_repeats;
            return text_of(op) + (down * across > 1 ? formatted(" +resize={}x{}", down, across) : "") +
                   concat_text(op.joined_channels);
          },
          [](const DepthwiseConv& op) { return text_of(op); },
          [](const IntegerProduct& op) {
            return formatted("integer_{}{}{} -> {}", op.depthwise ? "depthwise_" : "", text_of(op.conv),
                             op.grids.rounding ? " +rounding" : "", op.grids.output.dtype);
          },
          [](const Composite& op) { return op.kind->text(op); },
          [](const Attention& op) {
            return formatted("attention {} batch={} heads={} queries={} keys={} depth={}{}{}{}{}{}", op.dtype, op.batch,
                             op.heads, op.queries, op.keys, op.depth, op.bias ? " +bias" : "",
                             op.group != 1 ? formatted(" +group={}", op.group) : "",
                             attention_text(op.window, op.softcap), op.has_sinks ? " +sinks" : "",
                             op.has_lengths ? " +lengths" : "");
          },
          [](const Norm& op) {
            return formatted("norm {} {}x{}{}{}", op.output, op.rows, op.columns, op.adds ? " +residual" : "",
                             op.grouping ? formatted(" groups={}{}", op.grouping->groups,
                                                     text_of(Epilogue{.activation = op.grouping->activation}))
                                         : "");
          },
          [](const Softmax& op) { return formatted("softmax {} {}x{}", op.dtype, op.rows, op.columns); },
          [](const Sort& op) { return formatted("sort {} {}x{}", op.dtype, op.rows, op.columns); },
          [](const CumSum& op) { return formatted("cumsum {} {}x{}x{}", op.dtype, op.outer, op.length, op.inner); },
          [](const NonZero& op) { return formatted("nonzero {}", op.size); },
          [](const Scatter& op) {
            return formatted("scatter {} {} rows into {}x{}", op.dtype, op.updates, op.rows, op.columns);
          },
          [](const NonMaxSuppression& op) { return formatted("nms {}x{}", op.rows, op.boxes); },
      },
      operation);
}

Text text_of(const std::vector<Port>& ports) {
  std::vector<Text> parts;
  parts.reserve(ports.size());
  for (const Port& port : ports) parts.push_back(formatted("b{}: {}", port.buffer, port.type));
  return joined(parts, ", ");
}

Text text_of(const Step& step) {
  std::vector<Text> operands;
  for (const auto& [buffer, offset, is_whole] : step.operands) {
    operands.push_back(buffer == kNoBuffer ? "_"
                                           : formatted("b{}{}", buffer, offset == 0 ? "" : formatted("+{}", offset)));
  }
  return formatted("  # {}\n  ({}) {}\n", nodes_text(step.origins), joined(operands, ", "), text_of(step.operation));
}

Text nested(const Plan& plan) {
  Text text = "    ";
  for (const char c : to_string(plan)) text += c == '\n' ? "\n    " : Text(1, c);
  return text.substr(0, text.size() - 4);
}

}  // namespace

std::string to_string(const Operation& operation) { return text_of(operation); }
std::string to_string(const operation::Epilogue& epilogue) { return text_of(epilogue); }

std::string KernelKind::text(const operation::Composite& op) const {
  const auto types_of = [](const std::vector<operation::Operand>& operands) {
    std::vector<Text> types;
    types.reserve(operands.size());
    for (const operation::Operand& each : operands)
      types.push_back(each ? formatted("{}", Type{each.dtype, each.shape}) : "_");
    return joined(types, ", ");
  };
  return formatted("{} {} -> {}", name(), types_of(op.operands), types_of(op.results));
}

std::string to_string(const Plan& plan) {
  Text text = formatted("plan({})\n", text_of(plan.inputs));
  for (const Segment& segment : plan.segments) {
    for (const Step& step : segment.steps) text += text_of(step);
    text += std::visit(Overloaded{
                           [&](std::monostate) { return formatted("  return {}\n", text_of(plan.outputs)); },
                           [](const ReadSymbols& read) {
                             return formatted("  read s{} from b{}\n", joined(read.symbols, ", s"), read.buffer);
                           },
                           [](const HostCall& call) {
                             return formatted("  # {}\n  on the host: {}({})\n", nodes_text(call.origins),
                                              call.function->name, text_of(call.inputs));
                           },
                           [](const Branch& op) {
                             return formatted("  if {}\n{}  else\n{}", op.condition, nested(*op.then_plan),
                                              nested(*op.else_plan));
                           },
                           [](const Repeat& op) {
                             return formatted("  loop at most {} times while {}\n{}", op.control.most_trips,
                                              op.control.continues, nested(*op.body));
                           },
                       },
                       segment.ending);
  }
  return text;
}

}  // namespace keel
