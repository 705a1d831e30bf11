#include "tools/server/models/lane.h"

#include <algorithm>

#include "base/memory_options.h"
#include "tools/server/models/classes.h"
#include "tools/server/models/merging.h"
#include "tools/server/spare_buffers.h"

namespace keelrt::server {
namespace {

// Each copy from a GPU to the host waits for its end, so an output up to this size comes over whole and is split there.
constexpr size_t kSmallOutput = size_t{1} << 20;
// Buffers are freed only if they are larger than this, and exceed the usual need by the factor below. Growing again is
// slow.
constexpr size_t kLeastSurplus = size_t{8} << 20;
constexpr size_t kSurplusFactor = 4;

std::span<const int64_t> shape_of(const KeelrtTensor& tensor) {
  return {tensor.shape, static_cast<size_t>(tensor.rank)};
}

size_t bytes_of(const KeelrtTensor& tensor) {
  return element_count(shape_of(tensor)) * keelrt_dtype_size(tensor.dtype);
}

int64_t rows_in(std::span<const std::shared_ptr<Job>> jobs) {
  int64_t rows = 0;
  for (const auto& job : jobs) rows += job->rows;
  return rows;
}

bool are_numbers(std::span<const TensorInfo> tensors) {
  return std::ranges::all_of(tensors, [](const TensorInfo& tensor) { return size_of(tensor.dtype) > 0; });
}

void check_room(const Place& place, const std::string& name, size_t bytes) {
  if (bytes > place.bytes)
    reject("the output \"{}\" has {} bytes, but its shared_memory_byte_size is {}", name, bytes, place.bytes);
  place.check_whole();
}

}  // namespace

bool is_on_gpu(const Engine& engine) { return std::string_view(engine.info().device) != "cpu"; }

Lane::Lane(const ModelSpec& model, const Engine& engine, std::mutex& turn)
    : model_(model),
      engine_(engine),
      turn_(turn),
      is_on_gpu_(is_on_gpu(engine)),
      has_only_numbers_(are_numbers(engine.inputs()) && are_numbers(engine.outputs())),
      inputs_(model.inputs.size()),
      input_buffers_(model.inputs.size()),
      input_strings_(model.inputs.size()),
      outputs_(model.outputs.size()),
      output_buffers_(model.outputs.size()),
      host_outputs_(model.outputs.size()),
      map_rows_(model.outputs.size()) {
  KeelrtCopier* copier = nullptr;
  detail::check(keelrt_copier_create(engine.raw(), &copier));
  copier_.reset(copier);
}

size_t Lane::held_bytes() const {
  size_t bytes = 0;
  for (const auto* buffers : {&input_buffers_, &output_buffers_}) {
    for (const std::optional<Tensor>& buffer : *buffers) bytes += buffer ? buffer->raw().bytes : 0;
  }
  for (const std::vector<KeelrtString>& strings : input_strings_) bytes += strings.capacity() * sizeof(KeelrtString);
  return bytes;
}

void Lane::release_surplus() {
  const std::scoped_lock in_use(buffers_mutex_);
  const size_t held = held_bytes();
  if (held <= kept_bytes_ + kLeastSurplus) return;
  const auto needs_much = [&](size_t need) { return need >= held / kSurplusFactor; };
  if (std::ranges::count_if(recent_needs_, needs_much) <= 1) release_buffers();
}

void Lane::release_if_idle() {
  if (const std::unique_lock in_use(buffers_mutex_, std::try_to_lock); in_use) release_buffers();
}

void Lane::release_buffers() {
  for (auto* buffers : {&input_buffers_, &output_buffers_}) {
    for (std::optional<Tensor>& buffer : *buffers) buffer.reset();
  }
  for (std::vector<KeelrtString>& strings : input_strings_) std::exchange(strings, {});
}

void Lane::reserve(std::optional<Tensor>& buffer, size_t bytes) {
  const size_t held = buffer ? buffer->raw().bytes : 0;
  if (buffer && bytes <= held) return;
  buffer.reset();
  const size_t size = std::max({bytes, held + (held / 2), size_t{4096}});
  buffer = engine_.allocate(nullptr, DType::UInt8, {static_cast<int64_t>(size)}, Location::Device);
}

void Lane::add_copy(const Side& to, const Side& from, size_t bytes) {
  const auto location = [&](const Side& side) {
    return side.gpu != nullptr || (side.is_own && is_on_gpu_) ? Location::Device : Location::Host;
  };
  KeelrtDevice* gpu = to.gpu != nullptr ? to.gpu : from.gpu;
  if (is_on_gpu_ || gpu == nullptr) {
    copies_.push_back(
        {to.data, from.data, bytes, static_cast<int32_t>(location(to)), static_cast<int32_t>(location(from))});
    return;
  }
  // A model on the CPU, whose client's memory is on a GPU.
  const auto view = [&](const Side& side) {
    return TensorView(nullptr, DType::UInt8, {static_cast<int64_t>(bytes)}, side.data, bytes, location(side)).raw();
  };
  const KeelrtTensor source = view(from);
  KeelrtTensor target = view(to);
  detail::check(keelrt_device_copy(gpu, &source, &target));
}

void Lane::finish_copies() {
  if (!copies_.empty()) detail::check(keelrt_copier_copy(copier_.get(), copies_.data(), copies_.size()));
  copies_.clear();
}

void Lane::gather(Jobs jobs, int64_t rows) {
  copies_.clear();
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const TensorSpec& declared = model_.inputs[index];
    Shape shape = jobs.front()->sources[index].input->shape;
    if (jobs.size() > 1) shape.front() = rows;
    shape = shape_for_model(declared, std::move(shape));
    const auto describe = [&](const void* data, size_t bytes, Location location) {
      inputs_[index] =
          TensorView(declared.name.c_str(), static_cast<DType>(declared.type->dtype), shape, data, bytes, location)
              .raw();
    };
    if (declared.type->is_bytes()) {
      std::vector<KeelrtString>& strings = input_strings_[index];
      strings.clear();
      for (const auto& job : jobs) {
        const Input& input = *job->sources[index].input;
        for (const std::string_view text : split_elements(input.contents(), element_count(input.shape)))
          strings.push_back({text.data(), text.size()});
      }
      describe(strings.data(), std::span(strings).size_bytes(), Location::Host);
      continue;
    }
    const size_t bytes = element_count(shape) * declared.type->size();
    reserve(input_buffers_[index], bytes);
    auto* next = static_cast<char*>(input_buffers_[index]->data());
    describe(next, bytes, Location::Device);
    for (const auto& job : jobs) {
      const Place& place = job->sources[index].place;
      place.check_whole();
      add_copy({.data = next, .is_own = true}, {place.data, place.gpu()}, place.bytes);
      next += place.bytes;
    }
  }
  finish_copies();
}

// A run that finds a buffer too small has set that output's shape.
bool Lane::grow_outputs() {
  bool grew = false;
  for (size_t index = 0; index < outputs_.size() && has_only_numbers_; ++index) {
    const KeelrtTensor& output = outputs_[index];
    if (output.name == nullptr || bytes_of(output) <= output.bytes) continue;
    reserve(output_buffers_[index], bytes_of(output));
    grew = true;
  }
  return grew;
}

void Lane::compute(Jobs jobs, double most_seconds) {
  const Clock::time_point limit = Clock::now() + duration_of(most_seconds);
  const RunOptions cancellable{
      [&] { return std::ranges::none_of(jobs, &Job::is_awaited) || (most_seconds > 0 && Clock::now() >= limit); }};
  const KeelrtRunOptions options = detail::raw(cancellable);
  std::ranges::fill(outputs_, KeelrtTensor{});
  for (const auto& job : jobs) {
    for (const Job::Destination& each : job->destinations)
      outputs_[each.output].name = model_.outputs[each.output].name.c_str();
  }
  while (true) {
    std::vector<KeelrtTensor> wanted;
    for (size_t index = 0; index < outputs_.size(); ++index) {
      if (outputs_[index].name == nullptr) continue;
      KeelrtTensor& output = wanted.emplace_back(KeelrtTensor{.name = outputs_[index].name});
      if (!has_only_numbers_) continue;
      reserve(output_buffers_[index], 0);
      output.location = KEELRT_DEVICE;
      output.data = output_buffers_[index]->data();
      output.bytes = output_buffers_[index]->raw().bytes;
    }
    const KeelrtStatus status =
        keelrt_run_with(engine_.raw(), inputs_.data(), inputs_.size(), wanted.data(), wanted.size(), &options);
    auto result = wanted.begin();
    for (KeelrtTensor& output : outputs_) {
      if (output.name != nullptr) output = *result++;
      if (status == KEELRT_OK && output.owner != nullptr) allocated_outputs_.emplace_back(output.owner);
    }
    if (status == KEELRT_INVALID_ARGUMENT && grow_outputs()) continue;
    detail::check(status);
    if (keel::shrinks_arena(model_.shrunk_arenas, is_on_gpu_)) engine_.release_memory();
    return;
  }
}

void Lane::hand_out(Job& job, size_t index, int64_t first_row, int64_t rows) {
  const Job::Destination& destination = job.destinations[index];
  const TensorSpec& declared = model_.outputs[destination.output];
  const KeelrtTensor& whole = outputs_[destination.output];
  Output& output = job.outputs[index] = {declared.type, {whole.shape, whole.shape + whole.rank}};
  const size_t first = first_row > 0 ? element_count(output.shape) / rows * first_row : 0;
  if (job.rows != rows) output.shape.front() = job.rows;
  if (declared.model_shape) {
    if (!fits(output.shape, *declared.model_shape)) {
      reject("the output \"{}\" has the shape {}, which its reshape {} does not fit", declared.name,
             shape_text(output.shape), shape_text(*declared.model_shape));
    }
    output.shape = reshaped(output.shape, *declared.model_shape, declared.shape);
  }
  const size_t count = element_count(output.shape);
  if (declared.type->is_bytes()) {
    for (const KeelrtString& text : std::span(static_cast<const KeelrtString*>(whole.data) + first, count))
      append_element(output.contents, {text.data, text.size});
    output.bytes = output.contents.size();
    return;
  }
  output.bytes = count * declared.type->size();
  Side from{static_cast<char*>(whole.data) + (first * declared.type->size()), nullptr, whole.location == KEELRT_DEVICE};
  const bool goes_to_region = destination.place && job.request.outputs[index].classes == 0;
  if (goes_to_region) check_room(*destination.place, declared.name, output.bytes);
  if (!goes_to_region) output.contents = SpareBuffers::of_process().take(output.bytes);
  const Side to =
      goes_to_region ? Side{destination.place->data, destination.place->gpu()} : Side{output.contents.data()};
  if (is_on_gpu_ && from.is_own && to.gpu == nullptr && job.rows != rows && bytes_of(whole) <= kSmallOutput) {
    std::string& on_host = host_outputs_[destination.output];
    if (on_host.empty()) {
      on_host.resize(bytes_of(whole));
      add_copy({on_host.data()}, {.data = whole.data, .is_own = true}, on_host.size());
      finish_copies();
    }
    from = {on_host.data() + (first * declared.type->size())};
  }
  add_copy(to, from, output.bytes);
}

// Strings, and the classes that are made of an output once it is on the host.
void Lane::deliver_text(Job& job, size_t index) {
  const Job::Destination& destination = job.destinations[index];
  const TensorSpec& declared = model_.outputs[destination.output];
  Output& output = job.outputs[index];
  if (const size_t classes = job.request.outputs[index].classes; classes > 0) {
    const std::optional<MapRows>& maps = map_rows_[destination.output];
    output = best_classes(output, model_.batching.most_rows > 0 || maps, classes,
                          maps && declared.labels.empty() ? maps->keys() : declared.labels);
  }
  if (!output.type->is_bytes() || !destination.place) return;
  check_room(*destination.place, declared.name, output.bytes);
  add_copy({destination.place->data, destination.place->gpu()}, {output.contents.data()}, output.bytes);
  finish_copies();
  output.contents.clear();
}

void Lane::scatter(Jobs jobs, int64_t rows) {
  for (size_t index = 0; index < outputs_.size(); ++index) {
    KeelrtTensor& output = outputs_[index];
    const TensorSpec& declared = model_.outputs[index];
    if (output.name != nullptr && declared.is_maps)
      output = map_rows_[index].emplace(output, declared.type->dtype).matrix();
    if (output.name != nullptr && jobs.size() > 1 && (output.rank == 0 || output.shape[0] != rows))
      reject("the output \"{}\" has no row for each row of the batch", output.name);
  }
  const auto for_each_output = [&](Job& job, const auto& work) {
    try {
      for (size_t index = 0; index < job.destinations.size() && !job.failure; ++index) work(index);
    } catch (const Refusal& refusal) {
      job.failure = refusal;
    }
  };
  for (std::string& on_host : host_outputs_) on_host.clear();
  int64_t first_row = 0;
  for (const auto& job : jobs) {
    job->outputs.resize(job->destinations.size());
    for_each_output(*job, [&](size_t index) { hand_out(*job, index, first_row, rows); });
    first_row += job->rows;
  }
  finish_copies();
  for (const auto& job : jobs) for_each_output(*job, [&](size_t index) { deliver_text(*job, index); });
  allocated_outputs_.clear();
  for (std::optional<MapRows>& maps : map_rows_) maps.reset();
}

bool Lane::device_answers() const {
  KeelrtDevice* device = nullptr;
  return keelrt_device_open(engine_.info().device, &device) == KEELRT_OK && keelrt_device_wait(device) == KEELRT_OK;
}

bool Lane::may_merge(Jobs jobs) const {
  std::vector<Shape> shapes;
  shapes.reserve(inputs_.size());
  for (const Job::Source& source : jobs.front()->sources)
    shapes.emplace_back(source.input->shape).front() = rows_in(jobs);
  try {
    return are_rows_independent(engine_, model_, shapes);
  } catch (const std::exception&) {
    return false;  // each job then meets the cause in its own run
  }
}

RunTimes Lane::run(Jobs jobs, double most_seconds) {
  const std::scoped_lock in_use(buffers_mutex_);
  const int64_t rows = rows_in(jobs);
  size_t& need = recent_needs_[runs_++ % recent_needs_.size()] = 0;
  const auto time = [](const auto& step) {
    const Clock::time_point start = Clock::now();
    step();
    return Clock::now() - start;
  };
  RunTimes times{.input = time([&] { gather(jobs, rows); })};
  for (const KeelrtTensor& input : inputs_) need += input.bytes;
  {
    const std::scoped_lock lock(turn_);
    times.infer = time([&] { compute(jobs, most_seconds); });
  }
  for (const KeelrtTensor& output : outputs_) need += bytes_of(output);
  times.output = time([&] { scatter(jobs, rows); });
  return times;
}

}  // namespace keelrt::server
