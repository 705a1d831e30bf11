#include "ir/text.h"

#include <algorithm>

#include "base/composite_kind.h"
#include "base/host_function.h"
#include "base/scalar_names.h"

namespace keel {
namespace {

struct OpText {
  using Text = std::string;

  Text operator()(const op::Constant& constant) const {
    constexpr int64_t kShown = 8;
    return constant.tensor.size() > kShown ? "constant"
                                           : formatted("constant {}", joined(constant.tensor.reals(), ", "));
  }
  Text operator()(const op::Sizes& sizes) const { return formatted("sizes {}", joined(sizes.elements, ", ")); }
  Text operator()(const op::Iota& /*iota*/) const { return "iota"; }
  Text operator()(const op::Map& map) const { return Text(to_string(map.op)); }
  Text operator()(const op::Cast& /*cast*/) const { return "cast"; }
  Text operator()(const op::CheckIndex& check) const { return formatted("check_index size={}", check.size); }
  Text operator()(const op::Reshape& /*reshape*/) const { return "reshape"; }
  Text operator()(const op::Transpose& op) const { return formatted("transpose order={}", joined(op.order, ",")); }
  Text operator()(const op::Broadcast& /*broadcast*/) const { return "broadcast"; }
  Text operator()(const op::Slice& op) const {
    return formatted("slice axis={} start={} step={}", op.axis, op.start, op.step);
  }
  Text operator()(const op::Pad& pad) const { return formatted("pad axis={} before={}", pad.axis, pad.before); }
  Text operator()(const op::Window& op) const {
    return formatted("window axis={} stride={} dilation={}", op.axis, op.stride, op.dilation);
  }
  Text operator()(const op::Concat& concat) const { return formatted("concat axis={}", concat.axis); }
  Text operator()(const op::Gather& gather) const { return formatted("gather axis={}", gather.axis); }
  Text operator()(const op::Reduce& op) const { return formatted("reduce_{} axes={}", op.op, joined(op.axes, ",")); }
  Text operator()(const op::MatMul& matmul) const { return "matmul" + to_string(matmul.epilogue); }
  Text operator()(const op::Conv& conv) const {
    Text text = conv.depthwise ? "depthwise_conv" : formatted("conv groups={}", conv.groups);
    for (const op::ConvAxis& axis : conv.axes) {
      text += formatted(" (pad={} stride={} dilation={})", axis.pad, axis.stride, axis.dilation);
    }
    return text + to_string(conv.epilogue);
  }
  Text operator()(const op::IntegerProduct& op) const {
    return formatted("integer_{}{}", op.conv.axes.empty() ? "matmul" + to_string(op.conv.epilogue) : (*this)(op.conv),
                     op.padding != 0 ? formatted(" padding={}", op.padding) : "");
  }
  Text operator()(const op::Composite& op) const {
    return op.kind->name() + (op.applies != 1 ? formatted(" if {}", op.applies) : "");
  }
  Text operator()(const op::Sort& sort) const { return sort.descending ? "sort descending" : "sort"; }
  Text operator()(const op::CumSum& /*sum*/) const { return "cumsum"; }
  Text operator()(const op::NonZero& /*op*/) const { return "nonzero"; }
  Text operator()(const op::Scatter& op) const { return op.combine ? formatted("scatter_{}", *op.combine) : "scatter"; }
  Text operator()(const op::NonMaxSuppression& op) const { return formatted("nms limit={}", op.limit); }
  Text operator()(const op::Softmax& /*softmax*/) const { return "softmax"; }
  Text operator()(const op::Norm& op) const {
    return formatted("{}norm epsilon={}{}", op.centred ? "" : "rms_", op.epsilon,
                     op.groups > 0 ? formatted(" groups={} {}", op.groups, op.activation.kind) : "");
  }
  Text operator()(const op::Attention& attention) const {
    return formatted("attention scale={}{}{}", attention.scale, attention_text(attention.window, attention.softcap),
                     attention.first_position != 0 ? formatted(" from={}", attention.first_position) : "");
  }
  Text operator()(const op::Read& read) const { return formatted("read s{}", joined(read.symbols, ", s")); }
  Text operator()(const op::Require& op) const {
    return formatted("{} {}", op.guard.is_assumption() ? "assume" : "require", op.guard.condition);
  }
  Text operator()(const op::Bitcast& /*bitcast*/) const { return "bitcast"; }
  Text operator()(const op::Host& host) const { return "host " + host.function->name; }
  Text operator()(const op::If& branch) const { return formatted("if {}", branch.condition); }
  Text operator()(const op::Loop& loop) const {
    return formatted("loop most_trips={} enters={} continues={}", loop.control.most_trips, loop.control.enters,
                     loop.control.continues);
  }
};

std::string names(const std::vector<ValueId>& values, const Graph* types = nullptr) {
  std::vector<std::string> parts;
  for (const ValueId id : values) {
    parts.push_back(id == kAbsent ? "_" : formatted("%{}", id));
    if (types != nullptr) parts.back() += formatted(": {}", types->values[id].type);
  }
  return joined(parts, ", ");
}

void write(const Graph& graph, const std::vector<Origin>& origins, const std::string& indent, std::string& text) {
  text += formatted("{}graph({})\n", indent, names(graph.inputs, &graph));
  for (const Node& node : graph.nodes) {
    text += formatted("{}  {}{}{}", indent, names(node.outputs, &graph), node.outputs.empty() ? "" : " = ",
                      std::visit(OpText{}, node.op));
    if (!node.inputs.empty()) text += formatted(" ({})", names(node.inputs));
    text += node.origins.empty() ? "\n" : formatted("  # {}\n", origin_text(node.origins, origins));
    if (const auto* composite = std::get_if<op::Composite>(&node.op)) {
      write(*composite->body, origins, indent + "    ", text);
    } else {
      for (const auto* nested : nested_graphs(node.op)) write(**nested, origins, indent + "    ", text);
    }
  }
  text += formatted("{}  return {}\n", indent, names(graph.outputs));
}

}  // namespace

std::string origin_text(const Origins& which, const std::vector<Origin>& origins) {
  return nodes_text(origins_at(which, origins));
}

std::string to_string(const Graph& graph, const std::vector<Origin>& origins) {
  std::string text;
  write(graph, origins, "", text);
  return text;
}

}  // namespace keel
