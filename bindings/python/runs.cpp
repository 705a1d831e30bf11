// Running a model: into new arrays, or into what the caller has bound, at once or on the caller's stream.
#include <array>
#include <bit>
#include <chrono>
#include <memory_resource>

#include "base/memory_options.h"
#include "keelrt/explain.h"
#include "keelrt/queue.hpp"
#include "keelrt/verify.hpp"
#include "ort_profile/events.h"
#include "python/arrays.h"
#include "python/inputs.h"
#include "python/local_memory.h"
#include "python/values.h"

namespace keelrt::python {
namespace {

// The outputs of one run. It releases what the library allocated and nobody took.
class Results {
 public:
  explicit Results(size_t count) : tensors_(count, memory_.resource()) {}
  ~Results() {
    for (const KeelrtTensor& tensor : tensors_) {
      if (tensor.owner != nullptr) keelrt_release(tensor.owner);
    }
  }
  Results(const Results&) = delete;
  Results& operator=(const Results&) = delete;

  KeelrtTensor& operator[](size_t index) { return tensors_[index]; }
  [[nodiscard]] size_t size() const { return tensors_.size(); }

  [[nodiscard]] TensorView view(size_t index) const {
    const KeelrtTensor& tensor = tensors_[index];
    return {tensor.name,
            static_cast<DType>(tensor.dtype),
            {tensor.shape, static_cast<size_t>(tensor.rank)},
            tensor.data,
            tensor.bytes,
            static_cast<Location>(tensor.location & ~KEELRT_EXACT)};
  }

  // Lets the outputs have more axes than a view does. Only take() then knows their shapes.
  void accept_long_shapes() {
    long_shapes_ = std::pmr::polymorphic_allocator<LongShape>(memory_.resource()).allocate(size());
    for (size_t i = 0; i < size(); ++i) {
      tensors_[i].rank = KEELRT_LONG_SHAPE;
      tensors_[i].shape[1] = std::bit_cast<int64_t>(long_shapes_[i].data());
    }
  }

  // As the object that InferenceSession.run gives.
  nb::object take(size_t index) {
    if (tensors_[index].rank == KEELRT_LONG_SHAPE) return take_long(index);
    nb::object owner = take_owner(tensors_[index]);
    return is_plain(tensors_[index].dtype) ? array_over(view(index), std::move(owner))
                                           : to_object(view(index), std::move(owner));
  }

  nb::object take_tensor(size_t index, int ordinal) {
    const KeelrtTensor& tensor = tensors_[index];
    if (!is_plain(tensor.dtype)) return take(index);
    const int place = tensor.location == KEELRT_DEVICE ? ordinal : kCpu;
    const TensorView memory = view_at(place, tensor.dtype, view(index).shape(), tensor.data);
    return nb::cast(DeviceTensor{place, memory, take_owner(tensors_[index])});
  }

 private:
  using LongShape = std::array<int64_t, KEELRT_MAX_LONG_RANK>;

  nb::object take_long(size_t index) {
    KeelrtTensor& tensor = tensors_[index];
    nb::list shape;
    int64_t count = 1;
    for (const int64_t size : std::span(long_shapes_[index]).first(tensor.shape[0])) {
      shape.append(size);
      count *= size;
    }
    tensor.rank = 1;
    tensor.shape[0] = count;
    const TensorView elements = view(index);
    return array_over(elements, take_owner(tensor)).attr("reshape")(shape);
  }

  LocalMemory memory_;
  std::pmr::vector<KeelrtTensor> tensors_;
  LongShape* long_shapes_ = nullptr;  // in `memory_`
};

// Calls `work` without the GIL, once the caller's stream has done its part.
template <class Work>
void in_order(Session& session, const Work& work) {
  KeelrtDevice* device = session.callers_stream != nullptr ? device_at(session.ordinal) : nullptr;
  session.during([&] {
    if (device != nullptr) detail::check(keelrt_device_wait_for_stream(device, session.callers_stream));
    work();
  });
}

void execute(Session& session, const Inputs& inputs, Results& results, nb::handle run_options) {
  if (!run_options.is_none() && (!nb::isinstance<StopFlag>(run_options) || !nb::inst_ready(run_options)))
    throw nb::type_error("run_options must be a RunOptions or None");
  const StopFlag* flag = run_options.is_none() ? nullptr : nb::inst_ptr<StopFlag>(run_options);
  const bool shrinks = flag != nullptr && keel::shrinks_arena(flag->shrunk_arenas, session.ordinal != kCpu);
  Watch watch(flag);
  const KeelrtRunOptions options = watch.run_options();
  try {
    in_order(session, [&] {
      const KeelrtStatus status =
          keelrt_run_with(session.engine->raw(), detail::raw(inputs.views().data()), inputs.views().size(),
                          results.size() == 0 ? nullptr : &results[0], results.size(), &options);
      if (shrinks) session.engine->release_memory();
      detail::check(status);
    });
  } catch (const Error& error) {
    watch.finish();
    if (error.status() != KEELRT_CANCELLED) throw;
    throw Error(KEELRT_CANCELLED, "the run was stopped by the terminate flag of its RunOptions");
  }
}

nb::list run(Session& session, nb::handle names, nb::handle feed, nb::handle run_options) {
  if (nb::isinstance<nb::str>(names)) slow_path("as_names")(names);
  const nb::tuple wanted = names.is_none() ? nb::tuple() : nb::tuple(names);
  const std::span<const TensorInfo> declared = session.engine->outputs();
  const bool wants_all = wanted.empty();
  Results results(wants_all ? declared.size() : wanted.size());
  for (size_t i = 0; i < results.size(); ++i)
    results[i].name = wants_all ? declared[i].name.c_str() : c_string(wanted[i]);
  results.accept_long_shapes();
  execute(session, Inputs(session, feed), results, run_options);
  nb::list values;
  for (size_t i = 0; i < results.size(); ++i) values.append(results.take(i));
  return values;
}

bool overlaps_in_part(const TensorView& a, const TensorView& b) {
  const auto start = [](const TensorView& view) { return reinterpret_cast<uintptr_t>(view.data()); };
  return start(a) != start(b) &&
         std::max(start(a), start(b)) < std::min(start(a) + a.raw().bytes, start(b) + b.raw().bytes);
}

// `place` is where the output is expected among the model's.
TensorView buffer_for(const Session& session, const char* name, size_t place, nb::handle value, Sharers sharers) {
  const auto refuse_buffer = [&](const std::string& need) {
    refuse("the buffer for output " + in_quotes(name) + " must be " + need);
  };
  const std::optional<TensorView> buffer = view_for(session, name, value, true, sharers);
  if (!buffer) refuse_buffer("a writable, C-contiguous array or tensor of numbers");
  const std::span<const TensorInfo> outputs = session.engine->outputs();
  auto declared = outputs.begin() + static_cast<std::ptrdiff_t>(std::min(place, outputs.size()));
  if (declared == outputs.end() || declared->name != buffer->name())
    declared = std::ranges::find(outputs, buffer->name(), &TensorInfo::name);
  if (declared != outputs.end() && declared->dtype != DType{} && declared->dtype != buffer->dtype())
    refuse_buffer(to_string(declared->dtype) + ", not " + to_string(buffer->dtype()));
  return *buffer;
}

// The library then checks the shape before it writes anything, so a run that is refused updates no state.
KeelrtTensor exact(const TensorView& buffer) {
  KeelrtTensor tensor = buffer.raw();
  tensor.location |= KEELRT_EXACT;
  return tensor;
}

void check_fits(const TensorView& buffer, const TensorView& result) {
  if (buffer.dtype() == result.dtype() && std::ranges::equal(buffer.shape(), result.shape())) return;
  refuse("output " + in_quotes(result.name()) + " is " + type_text(result) + ", but its buffer is " +
         type_text(buffer));
}

using Buffers = std::vector<std::optional<TensorView>>;

// Takes from the results the buffers that overlap an input in part, and returns whether there are any.
bool set_overlaps_aside(const Inputs& inputs, const Buffers& buffers, Results& results) {
  bool any = false;
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (!buffers[i] || std::ranges::none_of(inputs.views(), [&](const TensorView& input) {
          return overlaps_in_part(input, *buffers[i]);
        }))
      continue;
    results[i].data = nullptr;
    any = true;
  }
  return any;
}

// Each target is a buffer, or else whether to allocate the output on the device. Gives the buffers and the new tensors.
nb::list run_bound(Session& session, const nb::dict& targets, nb::handle feed, nb::handle run_options) {
  const Inputs inputs(session, feed);
  const nb::list names = targets.keys();
  nb::list values = targets.values();
  Results results(names.size());
  Buffers buffers(names.size());
  for (size_t i = 0; i < results.size(); ++i) {
    results[i].name = c_string(names[i]);
    nb::object target = values[i];
    if (nb::isinstance<nb::bool_>(target)) {
      results[i].location = target.is(nb::bool_(true)) ? KEELRT_DEVICE : KEELRT_HOST;
      continue;
    }
    if (!nb::isinstance<DeviceTensor>(target) && !view_of_array(nullptr, target))
      values[i] = target = slow_path("as_buffer")(names[i], target);
    results[i] = exact(buffers[i].emplace(buffer_for(session, results[i].name, i, target, Sharers::Await)));
  }
  try {
    execute(session, inputs, results, run_options);
  } catch (const Error& error) {
    if (error.status() != KEELRT_INVALID_ARGUMENT) throw;
    for (size_t i = 0; i < results.size(); ++i) {
      if (buffers[i]) check_fits(*buffers[i], results.view(i));
    }
    // The library refuses those before it writes anything, so they can go through memory of their own.
    if (!set_overlaps_aside(inputs, buffers, results)) throw;
    execute(session, inputs, results, run_options);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (!buffers[i]) {
      values[i] = results.take_tensor(i, session.ordinal);
    } else if (results[i].data != buffers[i]->data()) {
      check_fits(*buffers[i], results.view(i));
      copy(session.ordinal, *buffers[i], results.view(i));
    }
  }
  return values;
}

// Nothing else refers to `targets`, so it holds the buffers while the GIL is released.
void enqueue_bound(Session& session, const nb::dict& targets, nb::handle feed, uintptr_t stream) {
  const Inputs inputs(session, feed, Sharers::Ignore);
  std::vector<TensorView> buffers;
  buffers.reserve(targets.size());
  for (const auto [name, target] : targets)
    buffers.push_back(buffer_for(session, c_string(name), buffers.size(), target, Sharers::Ignore));
  std::vector<TensorView> results = buffers;
  for (TensorView& result : results) *detail::raw(&result) = exact(result);
  try {
    session.during([&] { enqueue(*session.engine, inputs.views(), results, std::bit_cast<void*>(stream)); });
  } catch (const Error&) {
    for (size_t i = 0; i < results.size(); ++i) check_fits(buffers[i], results[i]);
    throw;
  }
}

void wait_for_stream(Session& session, uintptr_t stream) {
  session.during([&] { wait(*session.engine, std::bit_cast<void*>(stream)); });
}

nb::list profile(Session& session, nb::handle feed) {
  using Clock = std::chrono::steady_clock;
  const auto since = [](Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
  Clock::time_point start = Clock::now();
  const Inputs inputs(session, feed);
  const double input_seconds = since(start);
  std::vector<Step> timed;
  in_order(session, [&] { timed = session.engine->profile(inputs.views()); });
  // Python's strings, lists and dicts take longer to convert than the library's own.
  if (!timed.empty() && timed.front().kernel == KEELRT_CONVERT_INPUTS) timed.front().seconds += input_seconds;
  if (!timed.empty() && timed.back().kernel == KEELRT_CONVERT_OUTPUTS) {
    Results results(session.engine->outputs().size());
    execute(session, inputs, results, nb::none());
    start = Clock::now();
    for (size_t i = 0; i < results.size(); ++i) results.take(i);
    timed.back().seconds += since(start);
  }
  nb::list steps;
  for (const Step& step : timed) {
    nb::list origins;
    for (const Origin& origin : step.origins) origins.append(nb::make_tuple(text(origin.name), text(origin.op_type)));
    steps.append(nb::make_tuple(text(step.kernel), text(step.device), text(step.nodes), step.flops, step.bytes,
                                step.seconds, origins));
  }
  return steps;
}

void trace(Session& session, nb::handle feed, keel::ort_profile::Events& events, const char* provider,
           const keel::ort_profile::Interval& run) {
  const Inputs inputs(session, feed);
  const std::span tensors(detail::raw(inputs.views().data()), inputs.views().size());
  in_order(session, [&] { detail::check(events.add_run(session.engine->raw(), tensors, provider, run)); });
}

nb::tuple verify_feed(Session& session, nb::handle feed, double tolerance) {
  const Inputs inputs(session, feed);
  Verification result;
  in_order(session, [&] { result = verify(*session.engine, inputs.views(), tolerance); });
  nb::list outputs;
  for (const auto& [name, error, limit] : result.outputs) outputs.append(nb::make_tuple(text(name), error, limit));
  return nb::make_tuple(static_cast<int>(result.verdict), text(result.summary), text(result.nodes), text(result.kernel),
                        result.kernels_checked, outputs);
}

}  // namespace

void define_runs(nb::class_<Session>& engine) {
  const auto any = [] { return nb::arg().none(); };
  engine.def("run", &run, any(), any(), any())
      .def("run_bound", &run_bound, nb::arg(), any(), any())
      .def("enqueue", &enqueue_bound)
      .def("wait", &wait_for_stream)
      .def("release_captures", [](Session& self) { self.during([&] { release_captures(*self.engine); }); })
      .def("verify", &verify_feed, any(), nb::arg())
      .def("profile", &profile, any())
      .def("trace", &trace);
}

}  // namespace keelrt::python
