#include "onnxruntime_c/op_schema.h"

#include "base/format.h"

namespace keel::compat {
namespace {

constexpr std::string_view kCpuProvider = "CPUExecutionProvider";

std::string element_text(int32_t dtype) {
  const char* name = dtype == KEELRT_STRING ? "string" : keelrt_dtype_name(dtype);
  return name != nullptr ? name : formatted("type {}", dtype);
}

}  // namespace

void OpSchema::Operands::add(int32_t dtype, OrtCustomOpInputOutputCharacteristic kind) {
  dtypes.push_back(dtype);
  are_required.push_back(kind == INPUT_OUTPUT_REQUIRED);
  if (kind == INPUT_OUTPUT_REQUIRED) least = dtypes.size();
  is_variadic = kind == INPUT_OUTPUT_VARIADIC;
}

std::string OpSchema::Operands::misfit(size_t count, const char* role) const {
  if (count < least) return formatted("needs at least {} {}, and the node has {}", least, role, count);
  if (count > dtypes.size() && !is_variadic)
    return formatted("has at most {} {}, and the node has {}", dtypes.size(), role, count);
  return {};
}

OpSchema::OpSchema(const OrtCustomOp& op) {
  const char* provider = op.GetExecutionProviderType != nullptr ? op.GetExecutionProviderType(&op) : nullptr;
  provider_ = provider != nullptr ? provider : kCpuProvider;
  const auto kind_at = [&](auto OrtCustomOp::* ask, size_t index) {
    return op.version >= 8 && op.*ask != nullptr ? (op.*ask)(&op, index) : INPUT_OUTPUT_REQUIRED;
  };
  const auto number = [&](uint32_t since, auto OrtCustomOp::* ask, int otherwise) {
    return op.version >= since && op.*ask != nullptr ? (op.*ask)(&op) : otherwise;
  };
  for (size_t i = 0; i < op.GetInputTypeCount(&op); ++i)
    inputs_.add(op.GetInputType(&op, i), kind_at(&OrtCustomOp::GetInputCharacteristic, i));
  for (size_t i = 0; i < op.GetOutputTypeCount(&op); ++i)
    outputs_.add(op.GetOutputType(&op, i), kind_at(&OrtCustomOp::GetOutputCharacteristic, i));
  const auto set_arity = [](Operands& operands, int arity) {
    if (arity > 0) operands.least = operands.dtypes.size() - 1 + arity;
  };
  if (inputs_.is_variadic) {
    set_arity(inputs_, number(14, &OrtCustomOp::GetVariadicInputMinArity, 1));
    inputs_.is_homogeneous = number(14, &OrtCustomOp::GetVariadicInputHomogeneity, 1) != 0;
  }
  if (outputs_.is_variadic) set_arity(outputs_, number(14, &OrtCustomOp::GetVariadicOutputMinArity, 1));
  first_version_ = number(17, &OrtCustomOp::GetStartVersion, first_version_);
  last_version_ = number(17, &OrtCustomOp::GetEndVersion, last_version_);
}

std::string OpSchema::input_misfit(const KeelrtNode& node) const {
  for (size_t i = 0; i < node.input_count; ++i) {
    const int32_t given = node.inputs[i].dtype;
    if (given == KEELRT_NONE) {
      if (i < inputs_.dtypes.size() && inputs_.are_required[i])
        return formatted("needs input {}, which is left out", i);
      continue;
    }
    int32_t wanted = inputs_.dtype_at(i);
    if (wanted == 0 && inputs_.is_homogeneous && i >= inputs_.dtypes.size()) wanted = node.inputs[i - 1].dtype;
    if (wanted != 0 && wanted != KEELRT_NONE && wanted != given)
      return formatted("takes {} as input {}, and is given {}", element_text(wanted), i, element_text(given));
  }
  return {};
}

std::string OpSchema::misfit(const KeelrtNode& node) const {
  if (provider_ != kCpuProvider) return formatted("is for {}, and only operators for the CPU can run", provider_);
  if (node.opset != 0 && (node.opset < first_version_ || node.opset > last_version_))
    return formatted("is not for version {} of its domain", node.opset);
  std::string why = inputs_.misfit(node.input_count, "inputs");
  if (why.empty()) why = outputs_.misfit(node.output_count, "outputs");
  if (why.empty()) why = input_misfit(node);
  for (size_t i = 0; why.empty() && i < node.output_count; ++i) {
    const int32_t declared = node.outputs[i].dtype;
    const int32_t own = outputs_.dtype_at(i);
    if (own != 0 && declared != 0 && own != declared)
      why = formatted("gives {} as output {}, and the model declares {}", element_text(own), i, element_text(declared));
  }
  return why;
}

void OpSchema::set_output_types(const KeelrtNode& node) const {
  int32_t followed = 0;
  for (size_t i = 0; followed == 0 && i < node.input_count; ++i) {
    if (inputs_.dtype_at(i) == 0 && node.inputs[i].dtype != KEELRT_NONE) followed = node.inputs[i].dtype;
  }
  for (size_t i = 0; i < node.output_count; ++i) {
    int32_t& dtype = node.outputs[i].dtype;
    if (dtype == 0) dtype = outputs_.dtype_at(i) != 0 ? outputs_.dtype_at(i) : followed;
  }
}

}  // namespace keel::compat
