// A library of custom operators, written against ONNX Runtime's own header. Like onnxruntime-extensions, it keeps the
// first API that it is given.
#include <onnxruntime_c_api.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

// GCC gives this a unique symbol, which the loader shares even between two copies of the library.
inline const OrtApi* api = nullptr;

namespace {

constexpr auto kAny = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
constexpr auto kFloat = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
constexpr auto kInt64 = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64;
constexpr auto kString = ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING;

std::atomic<int64_t> live_kernels = 0;

void check(OrtStatus* status) {
  if (status == nullptr) return;
  const std::string message = api->GetErrorMessage(status);
  api->ReleaseStatus(status);
  throw std::runtime_error(message);
}

struct Tensor {
  OrtValue* value = nullptr;
  std::vector<int64_t> shape;
  size_t size = 1;

  template <class T>
  [[nodiscard]] T* data() const {
    void* elements = nullptr;
    check(api->GetTensorMutableData(value, &elements));
    return static_cast<T*>(elements);
  }
};

Tensor input(OrtKernelContext* context, size_t index) {
  const OrtValue* value = nullptr;
  check(api->KernelContext_GetInput(context, index, &value));
  Tensor tensor{const_cast<OrtValue*>(value)};
  if (value == nullptr) return tensor;
  OrtTensorTypeAndShapeInfo* info = nullptr;
  size_t rank = 0;
  check(api->GetTensorTypeAndShape(value, &info));
  check(api->GetDimensionsCount(info, &rank));
  tensor.shape.resize(rank);
  check(api->GetDimensions(info, tensor.shape.data(), rank));
  check(api->GetTensorShapeElementCount(info, &tensor.size));
  api->ReleaseTensorTypeAndShapeInfo(info);
  return tensor;
}

Tensor output(OrtKernelContext* context, size_t index, const std::vector<int64_t>& shape) {
  Tensor tensor;
  check(api->KernelContext_GetOutput(context, index, shape.data(), shape.size(), &tensor.value));
  return tensor;
}

struct Kernel {
  explicit Kernel(void (*its_compute)(Kernel&, OrtKernelContext*)) : compute(its_compute) { ++live_kernels; }
  ~Kernel() { --live_kernels; }

  void (*compute)(Kernel&, OrtKernelContext*);
  std::string separator = " ";
  std::vector<float> weights;
  std::atomic<int64_t> calls = 0;
};

// The words of the strings, and for each the number of its string.
void split(Kernel& kernel, OrtKernelContext* context) {
  const Tensor texts = input(context, 0);
  std::vector<std::string> words;
  std::vector<int64_t> rows;
  for (size_t row = 0; row < texts.size; ++row) {
    size_t length = 0;
    check(api->GetStringTensorElementLength(texts.value, row, &length));
    std::string text(length, ' ');
    check(api->GetStringTensorElement(texts.value, length, row, text.data()));
    if (text == "throw") throw std::runtime_error("that word is forbidden");
    for (size_t start = 0, end = 0; start < length; start = end + kernel.separator.size()) {
      end = std::min(text.find(kernel.separator, start), length);
      words.push_back(text.substr(start, end - start));
      rows.push_back(static_cast<int64_t>(row));
    }
  }
  const Tensor all = output(context, 0, {std::ssize(words)});
  for (size_t i = 0; i < words.size(); ++i) check(api->FillStringTensorElement(all.value, words[i].c_str(), i));
  size_t wanted = 0;
  check(api->KernelContext_GetOutputCount(context, &wanted));
  if (wanted > 1) std::ranges::copy(rows, output(context, 1, {std::ssize(rows)}).data<int64_t>());
}

// Any number of inputs, each times its weight, on the runtime's threads.
void weighted_sum(Kernel& kernel, OrtKernelContext* context) {
  struct Job {
    const std::vector<float>& weights;
    std::vector<const float*> terms;
    float* sums = nullptr;
  } job{kernel.weights};
  size_t count = 0;
  check(api->KernelContext_GetInputCount(context, &count));
  if (count != kernel.weights.size()) throw std::runtime_error("there must be a weight for each input");
  for (size_t i = 0; i < count; ++i) job.terms.push_back(input(context, i).data<float>());
  const Tensor first = input(context, 0);
  job.sums = output(context, 0, first.shape).data<float>();
  const auto add = [](void* data, size_t place) {
    const Job& own = *static_cast<Job*>(data);
    own.sums[place] = 0;
    for (size_t i = 0; i < own.terms.size(); ++i) own.sums[place] += own.weights[i] * own.terms[i][place];
  };
  check(api->KernelContext_ParallelFor(context, add, first.size, 0, &job));
}

// The input, plus the second or else the third if either is given, plus the number of earlier calls.
template <class T>
void shift(Kernel& kernel, OrtKernelContext* context) {
  const Tensor x = input(context, 0);
  const Tensor by = input(context, 1).value != nullptr ? input(context, 1) : input(context, 2);
  const T offset = static_cast<T>(kernel.calls++) + (by.value != nullptr ? *by.data<T>() : 0);
  std::transform(x.data<T>(), x.data<T>() + x.size, output(context, 0, x.shape).data<T>(),
                 [&](T element) { return element + offset; });
}

void copy_four_bytes(Kernel& /*kernel*/, OrtKernelContext* context) {
  const Tensor x = input(context, 0);
  std::copy_n(x.data<int32_t>(), x.size, output(context, 0, x.shape).data<int32_t>());
}

void count_kernels(Kernel& /*kernel*/, OrtKernelContext* context) {
  *output(context, 0, {}).data<int64_t>() = live_kernels;
}

void read_attributes(Kernel& kernel, const OrtKernelInfo* info) {
  size_t size = 0;
  if (OrtStatus* absent = api->KernelInfoGetAttribute_string(info, "separator", nullptr, &size)) {
    api->ReleaseStatus(absent);
  } else {
    kernel.separator.resize(size);
    check(api->KernelInfoGetAttribute_string(info, "separator", kernel.separator.data(), &size));
    kernel.separator.pop_back();
    if (kernel.separator.empty()) throw std::runtime_error("the separator is empty");
  }
  if (kernel.compute != weighted_sum) return;
  check(api->KernelInfoGetAttributeArray_float(info, "weights", nullptr, &size));
  kernel.weights.resize(size);
  check(api->KernelInfoGetAttributeArray_float(info, "weights", kernel.weights.data(), &size));
}

template <class Work>
OrtStatus* as_status(const Work& work) {
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    return api->CreateStatus(ORT_FAIL, error.what());
  }
}

struct Operand {
  ONNXTensorElementDataType type;
  OrtCustomOpInputOutputCharacteristic kind = INPUT_OUTPUT_REQUIRED;
};

struct Op : OrtCustomOp {
  // Before version 16, an operator fails by throwing.
  Op(uint32_t its_version, const char* its_name, std::vector<Operand> its_inputs, std::vector<Operand> its_outputs,
     void (*its_compute)(Kernel&, OrtKernelContext*), const char* its_provider = nullptr)
      : OrtCustomOp{its_version},
        name(its_name),
        provider(its_provider),
        inputs(std::move(its_inputs)),
        outputs(std::move(its_outputs)),
        compute(its_compute) {
    GetName = [](const OrtCustomOp* op) { return of(op).name; };
    GetExecutionProviderType = [](const OrtCustomOp* op) { return of(op).provider; };
    GetInputTypeCount = [](const OrtCustomOp* op) { return of(op).inputs.size(); };
    GetOutputTypeCount = [](const OrtCustomOp* op) { return of(op).outputs.size(); };
    GetInputType = [](const OrtCustomOp* op, size_t i) { return of(op).inputs[i].type; };
    GetOutputType = [](const OrtCustomOp* op, size_t i) { return of(op).outputs[i].type; };
    GetInputCharacteristic = [](const OrtCustomOp* op, size_t i) { return of(op).inputs[i].kind; };
    GetOutputCharacteristic = [](const OrtCustomOp* op, size_t i) { return of(op).outputs[i].kind; };
    GetInputMemoryType = [](const OrtCustomOp*, size_t) { return OrtMemTypeDefault; };
    GetVariadicInputMinArity = [](const OrtCustomOp*) { return 2; };
    GetVariadicInputHomogeneity = [](const OrtCustomOp*) { return 1; };
    KernelDestroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
    if (version < 16) {
      CreateKernel = [](const OrtCustomOp* op, const OrtApi*, const OrtKernelInfo* info) { return create(op, info); };
      KernelCompute = run;
      return;
    }
    CreateKernelV2 = [](const OrtCustomOp* op, const OrtApi*, const OrtKernelInfo* info, void** kernel) {
      return as_status([&] { *kernel = create(op, info); });
    };
    KernelComputeV2 = [](void* kernel, OrtKernelContext* context) { return as_status([&] { run(kernel, context); }); };
  }

  static const Op& of(const OrtCustomOp* op) { return *static_cast<const Op*>(op); }

  static void* create(const OrtCustomOp* op, const OrtKernelInfo* info) {
    auto kernel = std::make_unique<Kernel>(of(op).compute);
    read_attributes(*kernel, info);
    return kernel.release();
  }

  static void run(void* kernel, OrtKernelContext* context) {
    static_cast<Kernel*>(kernel)->compute(*static_cast<Kernel*>(kernel), context);
  }

  const char* name;
  const char* provider;
  std::vector<Operand> inputs, outputs;
  void (*compute)(Kernel&, OrtKernelContext*);
};

}  // namespace

extern "C" OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  constexpr auto kOptional = INPUT_OUTPUT_OPTIONAL;
  static const std::array ops{
      Op(14, "Split", {{kString}}, {{kString}, {kInt64, kOptional}}, split),
      Op(17, "WeightedSum", {{kFloat, INPUT_OUTPUT_VARIADIC}}, {{kFloat}}, weighted_sum),
      Op(16, "Shift", {{kFloat}, {kFloat, kOptional}, {kFloat, kOptional}}, {{kFloat}}, shift<float>),
      Op(16, "Shift", {{kInt64}, {kInt64, kOptional}, {kInt64, kOptional}}, {{kInt64}}, shift<int64_t>),
      Op(16, "Copy", {{kAny}}, {{kAny}}, copy_four_bytes),
      Op(16, "Kernels", {}, {{kInt64}}, count_kernels),
      Op(16, "OnGpu", {{kFloat}}, {{kFloat}}, copy_four_bytes, "CUDAExecutionProvider"),
  };
  if (api == nullptr) api = base->GetApi(17);
  return as_status([&] {
    OrtCustomOpDomain* domain = nullptr;
    check(api->CreateCustomOpDomain("test", &domain));
    for (const Op& op : ops) check(api->CustomOpDomain_Add(domain, &op));
    check(api->AddCustomOpDomain(options, domain));
  });
}
