#include "tools/perf/workload.h"

#include "base/named_shapes.h"
#include "tools/common/shape_guess.h"
#include "tools/perf/input_data.h"

namespace keelrt::perf {
namespace {

constexpr keel::ShapeSyntax kPerfAnalyzerSyntax{.separators = ",x", .example = "input:3,224,224"};

void give_shape(std::span<TensorSpec> inputs, std::string_view text, bool batches) {
  const auto [name, shape] =
      tools::concerning("--shape", [&] { return keel::parse_named_shape(text, kPerfAnalyzerSyntax); });
  const auto input = std::ranges::find(inputs, name, &TensorSpec::name);
  if (input == inputs.end()) reject("--shape names \"{}\", but the model has no such input", name);
  const auto fits = [](int64_t declared, int64_t size) { return declared < 0 || declared == size; };
  if (!std::ranges::equal(input->shape, shape, fits)) {
    reject("--shape is \"{}\", but the model takes {}{}", text, server::shape_text(input->shape),
           batches ? " for each item of a batch" : "");
  }
  input->shape = shape;
}

// A server's metadata does not say which sizes a model takes, so the usual ones are only offered.
void require_shapes(std::span<const TensorSpec> inputs, bool batches) {
  const std::ptrdiff_t hidden_axes = batches ? 1 : 0;
  std::vector<TensorInfo> declared;
  std::vector<tools::Shape> known;
  for (const TensorSpec& spec : inputs) {
    tools::Shape& shape = known.emplace_back(spec.shape);
    shape.insert(shape.begin(), hidden_axes, 1);
    declared.push_back({spec.name, spec.type->is_bytes() ? DType::Int8 : static_cast<DType>(spec.type->dtype),
                        std::vector<TensorInfo::Axis>()});
    for (const int64_t size : shape) declared.back().shape->push_back({size, ""});
  }
  const tools::ShapeGuess guess =
      tools::guess_shapes(declared, known, {}, [](auto /*shapes*/) { return KeelrtShapeFit{}; });
  std::string flags;
  const TensorSpec* first = nullptr;
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (inputs[index].is_optional || guess.shapes[index] == known[index]) continue;
    if (first == nullptr) first = &inputs[index];
    flags += formatted(" --shape {}:{}", inputs[index].name,
                       keel::joined(std::span(guess.shapes[index]).subspan(hidden_axes), ","));
  }
  if (first != nullptr)
    reject("the input \"{}\" has the open shape {}, so give one, as in{}", first->name,
           server::shape_text(first->shape), flags);
}

// The items from `first` on, going round if there are too few.
Item batch_of(std::span<const Item> items, size_t first, int64_t size) {
  check_room_for_batch(items[first], size);
  Item batch = items[first];
  const auto is_alike = [](const server::Input& a, const server::Input& b) {
    return a.name == b.name && a.shape == b.shape;
  };
  for (int64_t offset = 1; offset < size; ++offset) {
    const size_t index = (first + offset) % items.size();
    if (!std::ranges::equal(batch, items[index], is_alike))
      reject("steps {} and {} of the input data would share a batch, but differ in shape", first + 1, index + 1);
    for (size_t input = 0; input < batch.size(); ++input) *batch[input].decoded += items[index][input].contents();
  }
  for (server::Input& input : batch) input.shape.insert(input.shape.begin(), size);
  return batch;
}

}  // namespace

Workload workload_for(const ServedModel& model, const RequestArguments& arguments, bool is_http) {
  const bool batches = model.batches;
  if (!batches && arguments.batch > 1) reject("-b is {}, but the model does not batch; use --shape", arguments.batch);
  const auto is_binary = [&](const std::string& format) {
    if (!is_http && format == "json") reject("gRPC has no JSON form of tensors");
    return format.empty() ? !is_http || model.server_has("binary_tensor_data") : format == "binary";
  };
  Workload workload{.binary_inputs = is_binary(arguments.input_format)};
  const bool binary_outputs = is_binary(arguments.output_format);

  std::vector<TensorSpec> inputs = model.inputs;
  for (const std::string& shape : arguments.shapes) give_shape(inputs, shape, batches);
  if (makes_up_data(arguments)) require_shapes(inputs, batches);
  const std::vector<Item> items = items_for(inputs, arguments);
  for (size_t first = 0; first < items.size(); first += arguments.batch) {
    workload.requests.push_back({.model = model.name,
                                 .version = model.version,
                                 .inputs = batches ? batch_of(items, first, arguments.batch) : items[first],
                                 .binary_outputs = binary_outputs});
  }
  return workload;
}

}  // namespace keelrt::perf
