// Completes a model's config from its engine by Triton's rules, and checks what the config does say against the engine.
#include <algorithm>
#include <ranges>

#include "keelrt/build.hpp"
#include "keelrt/model.h"
#include "tools/server/log.h"
#include "tools/server/models/config.h"
#include "tools/server/models/map_rows.h"
#include "tools/server/models/merging.h"

namespace keelrt::server {
namespace {

using inference::ModelConfig;

// A tensor of the engine.
struct Declared {
  std::string name;
  const Datatype* type = nullptr;  // null for a type that the protocol has no form for
  std::optional<Shape> shape;
  bool is_maps = false;

  [[nodiscard]] bool can_batch() const { return shape && !shape->empty() && shape->front() < 0; }
};

const Datatype* datatype_of(int32_t dtype) {
  const auto type = std::ranges::find(datatypes(), dtype, &Datatype::dtype);
  return type != datatypes().end() ? &*type : nullptr;
}

std::vector<Declared> declared_by(const Engine& engine,
                                  const KeelrtTensorInfo* (*info_at)(const KeelrtEngine*, size_t)) {
  std::vector<Declared> all;
  while (const KeelrtTensorInfo* info = info_at(engine.raw(), all.size())) {
    Declared& tensor = all.emplace_back(Declared{info->name, datatype_of(info->dtype)});
    if (info->rank >= 0) tensor.shape.emplace(info->shape, info->shape + info->rank);
  }
  return all;
}

std::vector<Declared> declared_outputs(const Engine& engine) {
  std::vector<Declared> all = declared_by(engine, keelrt_engine_inferred_output);
  for (size_t index = 0; index < all.size(); ++index) {
    if (const int32_t dtype = map_rows_dtype(*keelrt_engine_output_type(engine.raw(), index)); dtype != 0)
      all[index] = {all[index].name, datatype_of(dtype), Shape{-1, -1}, true};
  }
  return all;
}

void log_unmerged(const std::string& model, const KeelrtBatching& facts) {
  advise(formatted("{}: requests are not merged, since {}", model, facts.why_not_independent),
         "change that in the model, or add instances for more throughput");
}

// Whether the outputs' variable first axes are the batch, and not, say, the number of objects that a detector found.
bool outputs_follow_batch(const std::string& name, const Engine& engine, const std::vector<Declared>& inputs,
                          const std::vector<Declared>& outputs) {
  const auto as_declared = [](const std::vector<Declared>& all) {
    std::vector<TensorSpec> tensors;
    tensors.reserve(all.size());
    for (const Declared& each : all) tensors.push_back({each.name, each.type, each.shape.value_or(Shape())});
    return tensors;
  };
  const KeelrtBatching facts = usual_batching(engine, as_declared(inputs), as_declared(outputs));
  if (facts.outputs_have_batch_axis == 0) log_unmerged(name, facts);
  return facts.outputs_have_batch_axis != 0;
}

// The default is the largest batch of an engine file's profiles, if it has any.
int64_t default_max_batch(const Engine& engine, const Settings& settings) {
  int64_t most = 0;
  for (const KeelrtShapeRange& range : std::span(build_info(engine).shapes, build_info(engine).shape_count)) {
    if (range.rank > 0) most = std::max(most, range.max[0]);
  }
  return most > 0 && settings.default_max_batch > 0 ? most : settings.default_max_batch;
}

template <class Listed>
void list_tensor(Listed& listed, const Declared& tensor, bool batches) {
  if (!tensor.shape) reject("the model gives no rank for \"{}\", so list its dims in config.pbtxt", tensor.name);
  listed.set_name(tensor.name);
  for (const int64_t size : *tensor.shape | std::views::drop(batches ? 1 : 0)) listed.add_dims(size);
  if (listed.dims().empty()) {
    listed.add_dims(1);
    listed.mutable_reshape();
  }
}

void auto_complete(ModelConfig& config, const Engine& engine, const std::vector<Declared>& inputs,
                   std::vector<Declared> outputs, int64_t default_batch) {
  std::erase_if(outputs, [&](const Declared& output) {
    if (output.type == nullptr && config.output().empty())
      advise(formatted("{}: the output \"{}\" is left out, since the protocol has no form for its type", config.name(),
                       output.name),
             "export it as a tensor");
    return output.type == nullptr;
  });
  const bool takes_batches = !inputs.empty() && std::ranges::all_of(inputs, &Declared::can_batch);
  // Tensors that are listed with their first axis show that the config's author wants no batching.
  const auto has_whole_shape = [](const auto& listed, const std::vector<Declared>& all) {
    return std::ranges::any_of(listed, [&](const auto& each) {
      const auto found = std::ranges::find(all, each.name(), &Declared::name);
      return found != all.end() && found->shape && !each.has_reshape() && std::ssize(*found->shape) == each.dims_size();
    });
  };
  if (takes_batches && default_batch > 0 && !config.has_max_batch_size() && !has_whole_shape(config.input(), inputs) &&
      !has_whole_shape(config.output(), outputs)) {
    // These parts of a config are written without the batch axis, or for it.
    const bool expects_batches = !config.input().empty() || !config.output().empty() || config.has_dynamic_batching() ||
                                 !config.model_warmup().empty();
    if ((expects_batches || outputs_follow_batch(config.name(), engine, inputs, outputs)) &&
        std::ranges::all_of(outputs, &Declared::can_batch))
      config.set_max_batch_size(static_cast<int32_t>(default_batch));
  }
  const bool batches = config.max_batch_size() > 0;
  if (config.input().empty()) {
    for (const Declared& input : inputs) {
      if (input.type == nullptr)
        refuse(Fault::Unsupported, "the protocol has no form for the input \"{}\"", input.name);
      list_tensor(*config.add_input(), input, batches);
    }
  }
  if (config.output().empty()) {
    for (const Declared& output : outputs) list_tensor(*config.add_output(), output, batches);
  }
}

void check_reshape(const TensorSpec& tensor) {
  const auto open_and_fixed = [](Shape shape) {
    const size_t open = std::erase(shape, -1);
    return std::pair(open, element_count(shape));
  };
  if (open_and_fixed(tensor.shape) != open_and_fixed(tensor.model_shape.value_or(tensor.shape))) {
    reject("config.pbtxt reshapes \"{}\" from {} to {}, which is another number of elements", tensor.name,
           shape_text(tensor.shape), shape_text(*tensor.model_shape));
  }
}

template <class Listed>
TensorSpec spec_of(Listed& listed, const std::vector<Declared>& all, const char* role, int32_t max_batch) {
  const auto declared = std::ranges::find(all, listed.name(), &Declared::name);
  if (declared == all.end()) {
    reject("config.pbtxt lists the {} \"{}\", but the model's are {}", role, listed.name(),
           joined(all | std::views::transform(&Declared::name), ", "));
  }
  if (declared->type == nullptr) refuse(Fault::Unsupported, "the protocol has no form for \"{}\"", declared->name);
  const auto type = static_cast<inference::DataType>(declared->type->config_number);
  if (listed.data_type() != inference::TYPE_INVALID && listed.data_type() != type) {
    reject("config.pbtxt gives the {} \"{}\" as {}, but the model has {}", role, listed.name(),
           inference::DataType_Name(listed.data_type()), inference::DataType_Name(type));
  }
  listed.set_data_type(type);
  if (listed.dims().empty()) list_tensor(listed, *declared, max_batch > 0);
  if (max_batch > 0 && declared->shape && !declared->can_batch()) {
    reject("max_batch_size is {}, but the {} \"{}\" has the shape {}, with no variable first axis; set it to 0",
           max_batch, role, listed.name(), shape_text(*declared->shape));
  }
  const auto with_batch = [&](const auto& sizes) {
    Shape shape(max_batch > 0 ? 1 : 0, -1);
    shape.insert(shape.end(), sizes.begin(), sizes.end());
    return shape;
  };
  TensorSpec tensor{declared->name, declared->type, with_batch(listed.dims())};
  tensor.is_maps = declared->is_maps;
  if (listed.has_reshape()) tensor.model_shape = with_batch(listed.reshape().shape());
  check_reshape(tensor);
  const Shape& given = tensor.model_shape ? *tensor.model_shape : tensor.shape;
  const auto agree = [](int64_t a, int64_t b) { return a < 0 || b < 0 || a == b; };
  if (declared->shape && !std::ranges::equal(given, *declared->shape, agree)) {
    reject("config.pbtxt makes the {} \"{}\" {}{}, but the model has {}", role, listed.name(), shape_text(given),
           max_batch > 0 ? " with its batch axis" : "", shape_text(*declared->shape));
  }
  return tensor;
}

QueueRules rules_of(const inference::ModelQueuePolicy& policy, const Settings& settings) {
  const uint64_t timeout = policy.default_timeout_microseconds();
  return {policy.max_queue_size() > 0 ? policy.max_queue_size() : settings.most_queued,
          bounded(timeout > 0 ? timeout : static_cast<uint64_t>(settings.queue_seconds * 1e6)),
          policy.timeout_action() == inference::ModelQueuePolicy::DELAY};
}

Batching batching_of(ModelConfig& config, const Settings& settings) {
  const int32_t most = config.max_batch_size();
  if (config.has_dynamic_batching() && most > 0 && config.dynamic_batching().preferred_batch_size().empty())
    config.mutable_dynamic_batching()->add_preferred_batch_size(most);
  const inference::ModelDynamicBatching& given = config.dynamic_batching();
  for (const int32_t size : given.preferred_batch_size()) {
    if (size < 1 || size > most) reject("the preferred_batch_size {} is not from 1 to max_batch_size, {}", size, most);
  }
  Batching batching{.most_rows = most,
                    .preferred = {given.preferred_batch_size().begin(), given.preferred_batch_size().end()},
                    .delay = bounded(given.max_queue_delay_microseconds()),
                    .levels = given.priority_levels(),
                    .default_level = given.default_priority_level(),
                    .rules = rules_of(given.default_queue_policy(), settings)};
  if (batching.default_level > batching.levels || (batching.levels > 0 && batching.default_level == 0))
    reject("the default_priority_level must be from 1 to priority_levels, {}", batching.levels);
  for (const auto& [level, policy] : given.priority_queue_policy())
    batching.rules_of_level[level] = rules_of(policy, settings);
  return batching;
}

// Merging needs the proof even where a config asks for it, since no config makes it right to mix the rows of clients.
bool is_proved_to_merge(const ModelSpec& model, const Engine& engine) {
  const KeelrtBatching facts = usual_batching(engine, model.inputs, model.outputs);
  if (facts.rows_are_independent == 0) log_unmerged(model.name, facts);
  return facts.rows_are_independent != 0;
}

void check_once_each(const std::vector<TensorSpec>& tensors) {
  for (const TensorSpec& tensor : tensors) {
    if (std::ranges::count(tensors, tensor.name, &TensorSpec::name) > 1)
      reject("config.pbtxt lists \"{}\" twice", tensor.name);
  }
}

}  // namespace

ModelSpec complete(ModelConfig config, const Engine& engine, const Folder& folder, const Settings& settings) {
  const std::vector<Declared> inputs = declared_by(engine, keelrt_engine_input);
  const std::vector<Declared> outputs = declared_outputs(engine);
  if (config.max_batch_size() < 0) reject("max_batch_size is {}, but must be 0 or more", config.max_batch_size());
  const bool has_own_limit = config.has_max_batch_size();
  const bool is_incomplete = config.input().empty() || config.output().empty();
  if (is_incomplete) auto_complete(config, engine, inputs, outputs, default_max_batch(engine, settings));
  if (!config.has_max_batch_size()) config.set_max_batch_size(0);
  if (config.max_batch_size() > 0 && inputs.empty()) reject("a model without inputs needs a max_batch_size of 0");
  if (config.output().empty()) refuse(Fault::Unsupported, "the protocol has no form for any of the model's outputs");

  ModelSpec model{.name = config.name()};
  for (auto& input : *config.mutable_input())
    model.inputs.push_back(spec_of(input, inputs, "input", config.max_batch_size()));
  for (const Declared& input : inputs) {
    if (std::ranges::count(model.inputs, input.name, &TensorSpec::name) == 0)
      reject("config.pbtxt does not list the model's input \"{}\"", input.name);
  }
  for (auto& output : *config.mutable_output()) {
    TensorSpec& tensor = model.outputs.emplace_back(spec_of(output, outputs, "output", config.max_batch_size()));
    if (!output.label_filename().empty()) tensor.labels = lines_of(folder.read(output.label_filename()));
  }
  check_once_each(model.inputs);
  check_once_each(model.outputs);
  const bool wants_merging =
      config.has_dynamic_batching() ? config.max_batch_size() > 0 : is_incomplete && config.max_batch_size() > 1;
  const bool merges = wants_merging && is_proved_to_merge(model, engine);
  if (merges) config.mutable_dynamic_batching();
  model.batching = batching_of(config, settings);
  model.batching.merges = merges;
  model.batching.takes_any_rows = !has_own_limit;
  model.run_seconds = settings.run_seconds;
  model.config = std::make_shared<const ModelConfig>(std::move(config));
  return model;
}

}  // namespace keelrt::server
