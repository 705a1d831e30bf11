#include "tools/kserve/infer_proto.h"

#include <algorithm>

#include "tools/kserve/elements.h"

namespace keelrt::server {
namespace {

using inference::InferParameter;

Parameter parameter_of(const InferParameter& given) {
  switch (given.parameter_choice_case()) {
    case InferParameter::kBoolParam: return given.bool_param();
    case InferParameter::kStringParam: return std::string_view(given.string_param());
    case InferParameter::kUint64Param: return uint64_t{given.uint64_param()};
    case InferParameter::kInt64Param:
      if (given.int64_param() >= 0) return static_cast<uint64_t>(given.int64_param());
      return static_cast<double>(given.int64_param());
    default: return given.double_param();
  }
}

template <class Owner, class Message>
void set_parameters(Owner& owner, const Message& message) {
  for (const auto& [key, value] : message.parameters()) set_parameter(owner, key, parameter_of(value));
}

template <class Number, class Values>
void append_numbers(Input& input, const Values& values) {
  for (const Number value : values) append_number(input, value);
}

void decode(Input& input, const inference::InferTensorContents& contents) {
  input.decoded.emplace();
  append_numbers<uint64_t>(input, contents.bool_contents());
  append_numbers<int64_t>(input, contents.int_contents());
  append_numbers<int64_t>(input, contents.int64_contents());
  append_numbers<uint64_t>(input, contents.uint_contents());
  append_numbers<uint64_t>(input, contents.uint64_contents());
  append_numbers<double>(input, contents.fp32_contents());
  append_numbers<double>(input, contents.fp64_contents());
  if (contents.bytes_contents_size() > 0 && !input.type->is_bytes())
    reject("the input \"{}\" is {}, but has bytes_contents", input.name, input.type->name);
  for (const std::string& element : contents.bytes_contents()) append_element(*input.decoded, element);
}

}  // namespace

InferRequest read_proto_request(const inference::ModelInferRequest& message) {
  if (static_cast<size_t>(std::max(message.inputs_size(), message.outputs_size())) > kMostTensors)
    reject("the request has more than {} tensors", kMostTensors);
  InferRequest request{.model = message.model_name(), .version = message.model_version(), .id = message.id()};
  set_parameters(request, message);
  int raw = 0;
  for (const auto& given : message.inputs()) {
    Input& input = request.inputs.emplace_back(
        Input{given.name(), &datatype_named(given.datatype()), {given.shape().begin(), given.shape().end()}});
    element_count(input.shape);
    set_parameters(input, given);
    if (given.contents().ByteSizeLong() > 0) {
      decode(input, given.contents());
    } else if (!input.shared) {
      // Without any contents, only an empty tensor is whole.
      input.borrowed = raw < message.raw_input_contents_size() ? message.raw_input_contents(raw++) : std::string_view();
    }
  }
  if (raw != message.raw_input_contents_size())
    reject("the request has {} raw_input_contents, but {} inputs need them", message.raw_input_contents_size(), raw);
  for (const auto& given : message.outputs())
    set_parameters(request.outputs.emplace_back(WantedOutput{given.name()}), given);
  return request;
}

void write_proto_response(const InferRequest& request, std::span<Output> outputs,
                          inference::ModelInferResponse& message) {
  message.set_model_name(request.model);
  message.set_model_version(request.version);
  message.set_id(request.id);
  for (size_t index = 0; index < outputs.size(); ++index) {
    Output& output = outputs[index];
    auto& tensor = *message.add_outputs();
    tensor.set_name(request.outputs[index].name);
    tensor.set_datatype(output.type->name);
    for (const int64_t size : output.shape) tensor.add_shape(size);
    // An output in shared memory gets an entry too, since Triton's C++ client reads one for each output without
    // checking.
    message.add_raw_output_contents(std::move(output.contents));
    if (const std::optional<SharedPart>& shared = request.outputs[index].shared) {
      auto& parameters = *tensor.mutable_parameters();
      parameters["shared_memory_region"].set_string_param(shared->region);
      parameters["shared_memory_offset"].set_int64_param(static_cast<int64_t>(shared->offset));
      parameters["shared_memory_byte_size"].set_int64_param(static_cast<int64_t>(output.bytes));
    }
  }
}

}  // namespace keelrt::server
