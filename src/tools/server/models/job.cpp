#include "tools/server/models/job.h"

#include <algorithm>
#include <ranges>

namespace keelrt::server {
namespace {

size_t index_of(const std::vector<TensorSpec>& tensors, const std::string& name, const char* role) {
  const auto found = std::ranges::find(tensors, name, &TensorSpec::name);
  if (found == tensors.end()) {
    reject("the model has no {} \"{}\"; its {}s are {}", role, name, role,
           joined(tensors | std::views::transform(&TensorSpec::name), ", "));
  }
  return found - tensors.begin();
}

// The length of the bytes gives the one size that the model leaves open.
void describe_raw(Input& input, const ModelSpec& model) {
  if (model.inputs.size() != 1) reject("a raw request needs a model with one input, not {}", model.inputs.size());
  const TensorSpec& declared = model.inputs.front();
  const std::string_view bytes = input.contents();
  input = {declared.name, declared.type, declared.shape, bytes};
  if (model.batching.most_rows > 0) input.shape.front() = 1;
  if (std::ranges::count(input.shape, -1) > 1)
    reject("a raw request needs an input with at most one variable size, not {}", shape_text(input.shape));
  const auto open = std::ranges::find(input.shape, -1);
  if (open != input.shape.end()) *open = 1;
  if (input.type->is_bytes()) {
    input.borrowed.reset();
    append_element(input.decoded.emplace(), bytes);
  } else if (open != input.shape.end()) {
    *open = static_cast<int64_t>(bytes.size() / std::max<size_t>(element_count(input.shape) * input.type->size(), 1));
  }
}

Place place_of(Input& input, const Regions& regions) {
  const int forms = int{input.borrowed.has_value()} + int{input.decoded.has_value()} + int{input.shared.has_value()};
  if (forms != 1) {
    reject("the input \"{}\" has {} of: data, binary data, and a region of shared memory", input.name,
           forms == 0 ? "none" : "more than one");
  }
  const size_t count = element_count(input.shape);
  Place place = input.shared ? regions.find(*input.shared) : Place::of(input.contents());
  if (input.type->is_bytes()) {
    if (place.gpu() != nullptr) reject("the input \"{}\" is BYTES, which cannot be in CUDA shared memory", input.name);
    if (input.shared) {
      // The lengths must not change after they have been checked.
      place.check_whole();
      place = Place::of(input.decoded.emplace(place.data, place.bytes));
      input.shared.reset();
    }
    split_elements({place.data, place.bytes}, count);
    return place;
  }
  const size_t needed = count * input.type->size();
  if (input.shared ? place.bytes < needed : place.bytes != needed) {
    reject("the input \"{}\" has {} bytes, but {} of shape {} needs {}", input.name, place.bytes, input.type->name,
           shape_text(input.shape), needed);
  }
  place.bytes = needed;
  return place;
}

void admit_inputs(Job& job, const ModelSpec& model, const Regions& regions) {
  job.sources.assign(model.inputs.size(), {});
  for (Input& input : job.request.inputs) {
    const size_t index = index_of(model.inputs, input.name, "input");
    const TensorSpec& declared = model.inputs[index];
    if (job.sources[index].input != nullptr) reject("the input \"{}\" is given twice", input.name);
    if (input.type != declared.type)
      reject("the input \"{}\" is {}, but the model takes {}", input.name, input.type->name, declared.type->name);
    if (!fits(input.shape, declared.shape)) {
      reject("the input \"{}\" has the shape {}, but the model takes {}", input.name, shape_text(input.shape),
             shape_text(declared.shape));
    }
    job.sources[index] = {&input, place_of(input, regions)};
  }
  for (size_t index = 0; index < job.sources.size(); ++index) {
    if (job.sources[index].input == nullptr) reject("the input \"{}\" is missing", model.inputs[index].name);
  }
}

void admit_rows(Job& job, const Batching& batching) {
  if (batching.most_rows == 0) return;
  const std::vector<Input>& inputs = job.request.inputs;
  job.rows = inputs.front().shape.front();
  const auto odd = std::ranges::find_if(inputs, [&](const Input& input) { return input.shape.front() != job.rows; });
  job.fits_batch = odd == inputs.end() && job.rows >= 1 && job.rows <= batching.most_rows;
  if (job.fits_batch || batching.takes_any_rows) return;
  if (odd != inputs.end()) {
    reject("the input \"{}\" has a batch of {}, but \"{}\" has one of {}", odd->name, odd->shape.front(),
           inputs.front().name, job.rows);
  }
  reject("the batch size is {}, but must be from 1 to {}, the max_batch_size of the model's config", job.rows,
         batching.most_rows);
}

void admit_outputs(Job& job, const ModelSpec& model, const Regions& regions) {
  std::vector<WantedOutput>& wanted = job.request.outputs;
  if (wanted.empty()) {
    for (const TensorSpec& output : model.outputs) wanted.push_back({output.name});
  }
  job.destinations.clear();
  for (const WantedOutput& output : wanted) {
    const size_t index = index_of(model.outputs, output.name, "output");
    if (std::ranges::count(job.destinations, index, &Job::Destination::output) > 0)
      reject("the output \"{}\" is asked for twice", output.name);
    if (output.classes > 0 && model.outputs[index].type->is_bytes())
      reject("the output \"{}\" is BYTES, which has no classes", output.name);
    job.destinations.push_back({index, output.shared ? std::optional(regions.find(*output.shared)) : std::nullopt});
  }
}

}  // namespace

bool fits(std::span<const int64_t> shape, std::span<const int64_t> pattern) {
  return std::ranges::equal(shape, pattern, [](int64_t size, int64_t wanted) { return wanted < 0 || size == wanted; });
}

Shape reshaped(std::span<const int64_t> shape, std::span<const int64_t> from, Shape to) {
  auto open = to.begin();
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] < 0) *(open = std::find(open, to.end(), -1)) = shape[axis];
  }
  return to;
}

void admit(Job& job, const ModelSpec& model, const Regions& regions) {
  if (std::exchange(job.request.is_raw, false)) describe_raw(job.request.inputs.front(), model);
  admit_inputs(job, model, regions);
  job.rows = 1;
  admit_rows(job, model.batching);
  admit_outputs(job, model, regions);
}

}  // namespace keelrt::server
