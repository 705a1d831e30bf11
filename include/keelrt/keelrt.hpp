// KeelRT's C++20 API: a header-only wrapper of keelrt.h, which documents the behaviour. Failures throw keelrt::Error.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "keelrt/keelrt.h"

namespace keelrt {

class Error : public std::runtime_error {
 public:
  Error(KeelrtStatus status, const std::string& message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] KeelrtStatus status() const { return status_; }

 private:
  KeelrtStatus status_;
};

enum class DType : int32_t {
  Float32 = KEELRT_FLOAT32,
  UInt8 = KEELRT_UINT8,
  Int8 = KEELRT_INT8,
  UInt16 = KEELRT_UINT16,
  Int16 = KEELRT_INT16,
  Int32 = KEELRT_INT32,
  Int64 = KEELRT_INT64,
  Bool = KEELRT_BOOL,
  Float16 = KEELRT_FLOAT16,
  Float64 = KEELRT_FLOAT64,
  UInt32 = KEELRT_UINT32,
  UInt64 = KEELRT_UINT64,
  BFloat16 = KEELRT_BFLOAT16,
  Float8E4M3FN = KEELRT_FLOAT8_E4M3FN,
  Float8E4M3FNUZ = KEELRT_FLOAT8_E4M3FNUZ,
  Float8E5M2 = KEELRT_FLOAT8_E5M2,
  Float8E5M2FNUZ = KEELRT_FLOAT8_E5M2FNUZ,
  UInt4 = KEELRT_UINT4,
  Int4 = KEELRT_INT4,
  Float4E2M1 = KEELRT_FLOAT4_E2M1FN,
  Float8E8M0 = KEELRT_FLOAT8_E8M0FNU,
  UInt2 = KEELRT_UINT2,
  Int2 = KEELRT_INT2,
  Float6E2M3 = KEELRT_FLOAT6_E2M3FN,
  Float6E3M2 = KEELRT_FLOAT6_E3M2FN,
};

enum class Location : int32_t { Host = KEELRT_HOST, Device = KEELRT_DEVICE };

inline std::string to_string(DType dtype) {
  const char* name = keelrt_dtype_name(static_cast<int32_t>(dtype));
  return name != nullptr ? name : "unknown";
}

inline size_t size_of(DType dtype) { return keelrt_dtype_size(static_cast<int32_t>(dtype)); }

// The two 16-bit floating-point types have no C++20 type: pass them as bytes.
template <class T>
  requires std::is_arithmetic_v<T> && (sizeof(T) <= 8)
constexpr DType dtype_of() {
  const auto by_size = [](DType one, DType two, DType four, DType eight) {
    return sizeof(T) == 1 ? one : sizeof(T) == 2 ? two : sizeof(T) == 4 ? four : eight;
  };
  if (std::is_same_v<std::remove_cv_t<T>, bool>) return DType::Bool;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::Float32 : DType::Float64;
  if (std::is_signed_v<T>) return by_size(DType::Int8, DType::Int16, DType::Int32, DType::Int64);
  return by_size(DType::UInt8, DType::UInt16, DType::UInt32, DType::UInt64);
}

// A parameter that takes any contiguous range or a braced list. It does not outlive the call.
template <class T>
class List : public std::span<const T> {
 public:
  using std::span<const T>::span;
  List(std::span<const T> items) : std::span<const T>(items) {}
  List(std::initializer_list<T> items) : std::span<const T>(items.begin(), items.size()) {}
};

// A dense row-major tensor in someone else's memory. The name is borrowed too; a null one matches by position.
class TensorView {
 public:
  TensorView(const char* name, DType dtype, List<int64_t> shape, const void* data, size_t bytes,
             Location location = Location::Host) {
    if (shape.size() > KEELRT_MAX_RANK) {
      throw Error(KEELRT_INVALID_ARGUMENT, "a tensor has " + std::to_string(shape.size()) + " axes; the limit is " +
                                               std::to_string(KEELRT_MAX_RANK));
    }
    if (data == nullptr && bytes != 0) throw Error(KEELRT_INVALID_ARGUMENT, "a tensor's buffer is null");
    // To the C API, an output without an address is a request to allocate.
    static constexpr std::max_align_t kNothing{};
    raw_.name = name;
    raw_.dtype = static_cast<int32_t>(dtype);
    raw_.location = static_cast<int32_t>(location);
    raw_.rank = static_cast<int32_t>(shape.size());
    std::ranges::copy(shape, raw_.shape);
    raw_.data = const_cast<void*>(data != nullptr ? data : &kNothing);
    raw_.bytes = bytes;
  }

  // Host memory, such as a std::vector<float>. An output needs no shape: the run sets it.
  template <std::ranges::contiguous_range Values>
    requires std::ranges::borrowed_range<Values>
  TensorView(const char* name, Values&& values, List<int64_t> shape = {})
      : TensorView(name, dtype_of<std::ranges::range_value_t<Values>>(), shape, std::ranges::data(values),
                   std::span(values).size_bytes()) {}

  [[nodiscard]] std::string_view name() const { return raw_.name != nullptr ? raw_.name : ""; }
  [[nodiscard]] DType dtype() const { return static_cast<DType>(raw_.dtype); }
  [[nodiscard]] Location location() const { return static_cast<Location>(raw_.location); }
  [[nodiscard]] std::span<const int64_t> shape() const { return {raw_.shape, static_cast<size_t>(raw_.rank)}; }
  [[nodiscard]] void* data() const { return raw_.data; }
  [[nodiscard]] const KeelrtTensor& raw() const { return raw_; }

  // The number of elements.
  [[nodiscard]] size_t size() const {
    size_t count = 1;
    for (const int64_t extent : shape()) count *= static_cast<size_t>(extent);
    return count;
  }

  // The elements, which must be on the host and of type T.
  template <class T>
  [[nodiscard]] std::span<T> values() const {
    if (dtype_of<T>() != dtype() || location() != Location::Host || size() > raw_.bytes / sizeof(T)) {
      throw Error(KEELRT_INVALID_ARGUMENT, "the " + to_string(dtype()) + " tensor \"" + std::string(name()) +
                                               "\" cannot be read as " + to_string(dtype_of<T>()) + " on the host");
    }
    return {static_cast<T*>(raw_.data), size()};
  }

  [[nodiscard]] TensorView named(const char* name) const {
    TensorView view = *this;
    view.raw_.name = name;
    return view;
  }

 private:
  KeelrtTensor raw_{};
};

namespace detail {

inline void check(KeelrtStatus status) {
  if (status != KEELRT_OK) throw Error(status, keelrt_last_error());
}

struct Release {
  void operator()(KeelrtOwner* owner) const { keelrt_release(owner); }
  void operator()(KeelrtEngine* engine) const { keelrt_engine_destroy(engine); }
};
using Owner = std::unique_ptr<KeelrtOwner, Release>;

// An array of views is handed to the C API as it is, so that a run allocates nothing.
static_assert(std::is_standard_layout_v<TensorView> && sizeof(TensorView) == sizeof(KeelrtTensor));
inline const KeelrtTensor* raw(const TensorView* views) { return reinterpret_cast<const KeelrtTensor*>(views); }
inline KeelrtTensor* raw(TensorView* views) { return reinterpret_cast<KeelrtTensor*>(views); }

}  // namespace detail

// A tensor that owns its memory and its name. It may outlive its engine, and converts to a view by slicing.
class Tensor : public TensorView {
 public:
  // Takes over `tensor.owner`.
  explicit Tensor(const KeelrtTensor& tensor)
      : TensorView(nullptr, static_cast<DType>(tensor.dtype), {tensor.shape, static_cast<size_t>(tensor.rank)},
                   tensor.data, tensor.bytes, static_cast<Location>(tensor.location)),
        owner_(tensor.owner) {
    if (tensor.name != nullptr) rename(tensor.name);
  }

  // Decodes an ONNX TensorProto.
  static Tensor from_onnx(std::span<const std::byte> proto) {
    KeelrtTensor tensor{};
    detail::check(keelrt_tensor_from_onnx(proto.data(), proto.size(), &tensor));
    return Tensor(tensor);
  }

  void rename(std::string_view name) {
    name_ = std::make_unique<std::string>(name);
    static_cast<TensorView&>(*this) = named(name_->c_str());
  }

 private:
  detail::Owner owner_;
  std::unique_ptr<std::string> name_;  // on the heap, so that views survive a move
};

// An input or output as the model declares it.
struct TensorInfo {
  struct Axis {
    int64_t size = -1;  // -1 if dynamic
    std::string name;
  };
  std::string name;
  DType dtype{};
  std::optional<std::vector<Axis>> shape;  // absent if the model declares no rank
};

// An empty string or a zero selects the default.
struct Options {
  std::string device{};
  std::string precision{};
  int32_t threads = 0;
  std::string cpu_isa{};
  std::string gpu_tier{};
  std::function<void(std::string_view)> on_notice{};   // must not throw; called from any thread that runs the engine
  const KeelrtOverrides* overrides = nullptr;          // see model.h; read only while loading
  size_t gpu_memory_limit = 0;                         // in bytes
  bool no_spinning = false;                            // idle worker threads sleep at once
  std::shared_ptr<const KeelrtOperators> operators{};  // see operators.hpp
};

struct RunOptions {
  std::function<bool()> should_cancel{};  // must be quick, and must not throw
};

struct Origin {
  std::string name;
  std::string op_type;
};

struct Step {
  std::string kernel;
  std::string device;
  std::string nodes;
  double flops = 0;
  double bytes = 0;
  double seconds = 0;
  std::vector<Origin> origins{};  // `nodes` as data
};

struct Ceilings {
  double flops_per_second = 0;
  double bytes_per_second = 0;
};

namespace detail {

// With Microsoft's library, string() would give the legacy code page.
inline std::string utf8(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

// The result points into `options`.
inline KeelrtEngineOptions raw(Options& options) {
  const auto text = [](const std::string& value) { return value.empty() ? nullptr : value.c_str(); };
  KeelrtEngineOptions raw{};
  raw.struct_size = sizeof(raw);
  raw.device = text(options.device);
  raw.precision = text(options.precision);
  raw.threads = options.threads;
  raw.cpu_isa = text(options.cpu_isa);
  raw.gpu_tier = text(options.gpu_tier);
  raw.user_data = &options;
  raw.overrides = options.overrides;
  raw.gpu_memory_limit = options.gpu_memory_limit;
  raw.no_spinning = options.no_spinning ? 1 : 0;
  raw.operators = options.operators.get();
  if (options.on_notice) {
    raw.on_notice = [](void* self, const char* message) { static_cast<Options*>(self)->on_notice(message); };
  }
  return raw;
}

// The result points into `options`.
inline KeelrtRunOptions raw(const RunOptions& options) {
  KeelrtRunOptions raw{};
  raw.struct_size = sizeof(raw);
  raw.user_data = const_cast<RunOptions*>(&options);
  if (options.should_cancel)
    raw.should_cancel = [](void* self) { return static_cast<const RunOptions*>(self)->should_cancel() ? 1 : 0; };
  return raw;
}

inline TensorInfo describe(const KeelrtTensorInfo& raw) {
  TensorInfo info{raw.name, static_cast<DType>(raw.dtype), std::nullopt};
  if (raw.rank >= 0) info.shape.emplace();
  for (int32_t axis = 0; axis < raw.rank; ++axis) info.shape->push_back({raw.shape[axis], raw.dim_names[axis]});
  return info;
}

}  // namespace detail

// A loaded model. Many threads may use it at once.
class Engine {
 public:
  explicit Engine(const std::filesystem::path& model, Options options = {})
      : Engine(std::move(options), [&](const KeelrtEngineOptions* raw, KeelrtEngine** engine) {
          return keelrt_engine_from_file(detail::utf8(model).c_str(), raw, engine);
        }) {}

  static Engine from_memory(std::span<const std::byte> model, Options options = {}) {
    return {std::move(options), [&](const KeelrtEngineOptions* raw, KeelrtEngine** engine) {
              return keelrt_engine_from_memory(model.data(), model.size(), raw, engine);
            }};
  }

  [[nodiscard]] const KeelrtEngineInfo& info() const { return *keelrt_engine_info(raw()); }
  [[nodiscard]] std::span<const TensorInfo> inputs() const { return inputs_; }
  [[nodiscard]] std::span<const TensorInfo> outputs() const { return outputs_; }
  [[nodiscard]] KeelrtEngine* raw() const { return engine_.get(); }

  // The named outputs, or all of them, in new memory.
  [[nodiscard]] std::vector<Tensor> run(List<TensorView> inputs, List<const char*> names = {},
                                        Location location = Location::Host, const RunOptions& options = {}) const {
    std::vector<KeelrtTensor> results(names.empty() ? outputs_.size() : names.size());
    for (size_t i = 0; i < results.size(); ++i) {
      results[i].name = names.empty() ? outputs_[i].name.c_str() : names[i];
      results[i].location = static_cast<int32_t>(location);
    }
    run_raw(inputs, results, options);
    return {results.begin(), results.end()};
  }

  // Writes into the buffers of `outputs` and sets their types and shapes. At a shape already seen it allocates nothing.
  void run_into(List<TensorView> inputs, std::span<TensorView> outputs, const RunOptions& options = {}) const {
    run_raw(inputs, {detail::raw(outputs.data()), outputs.size()}, options);
  }

  [[nodiscard]] std::vector<Step> profile(List<TensorView> inputs) const {
    std::vector<Step> steps;
    const auto keep = [](void* list, const KeelrtStep* step) {
      Step kept{step->kernel, step->device, step->nodes, step->flops, step->bytes, step->seconds};
      for (const KeelrtOrigin& origin : std::span(step->origins.items, step->origins.count))
        kept.origins.push_back({origin.name, origin.op_type});
      static_cast<std::vector<Step>*>(list)->push_back(std::move(kept));
    };
    detail::check(keelrt_profile(raw(), detail::raw(inputs.data()), inputs.size(), keep, &steps));
    return steps;
  }

  [[nodiscard]] Ceilings measure_ceilings() const {
    Ceilings ceilings;
    detail::check(keelrt_measure_ceilings(raw(), &ceilings.flops_per_second, &ceilings.bytes_per_second));
    return ceilings;
  }

  // Gives back the working memory that no run is using.
  void release_memory() const { detail::check(keelrt_engine_release_memory(raw())); }

  // Uninitialised.
  [[nodiscard]] Tensor allocate(const char* name, DType dtype, List<int64_t> shape, Location location) const {
    KeelrtTensor tensor = TensorView(name, dtype, shape, nullptr, 0, location).raw();
    tensor.data = nullptr;
    detail::check(keelrt_tensor_allocate(raw(), &tensor));
    return Tensor(tensor);
  }

  void copy(const TensorView& from, TensorView to) const {
    detail::check(keelrt_tensor_copy(raw(), &from.raw(), detail::raw(&to)));
  }

  [[nodiscard]] Tensor copy(const TensorView& from, Location location) const {
    Tensor to = allocate(from.raw().name, from.dtype(), from.shape(), location);
    copy(from, to);
    return to;
  }

  // For other ways to load: `load(options, &engine)` is a function of the C API.
  template <std::invocable<const KeelrtEngineOptions*, KeelrtEngine**> Load>
  Engine(Options options, const Load& load) : options_(std::make_unique<Options>(std::move(options))) {
    const KeelrtEngineOptions raw_options = detail::raw(*options_);
    KeelrtEngine* engine = nullptr;
    detail::check(load(&raw_options, &engine));
    engine_.reset(engine);
    for (size_t i = 0; i < info().input_count; ++i)
      inputs_.push_back(detail::describe(*keelrt_engine_input(engine, i)));
    for (size_t i = 0; i < info().output_count; ++i) {
      outputs_.push_back(detail::describe(*keelrt_engine_output(engine, i)));
    }
  }

 private:
  void run_raw(List<TensorView> inputs, std::span<KeelrtTensor> outputs, const RunOptions& options) const {
    const KeelrtRunOptions raw_options = detail::raw(options);
    detail::check(keelrt_run_with(raw(), detail::raw(inputs.data()), inputs.size(), outputs.data(), outputs.size(),
                                  &raw_options));
  }

  std::unique_ptr<Options> options_;  // holds the notice callback, so it has a fixed address and outlives the engine
  std::unique_ptr<KeelrtEngine, detail::Release> engine_;
  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;
};

inline std::string_view version() { return keelrt_version(); }
inline std::string_view build_info() { return keelrt_build_info(); }

inline std::vector<std::string> stages() {
  std::vector<std::string> names;
  while (const char* name = keelrt_stage_name(names.size())) names.emplace_back(name);
  return names;
}

// The model as text after one of stages(). Inputs, if given, fix the sizes of dynamic axes.
inline std::string dump(const std::filesystem::path& model, const std::string& stage, Options options = {},
                        std::span<const TensorView> inputs = {}) {
  const KeelrtEngineOptions raw_options = detail::raw(options);
  const char* text = nullptr;
  KeelrtOwner* owner = nullptr;
  detail::check(keelrt_dump(detail::utf8(model).c_str(), &raw_options, stage.c_str(), detail::raw(inputs.data()),
                            inputs.size(), &text, &owner));
  const detail::Owner held(owner);
  return text;
}

}  // namespace keelrt
