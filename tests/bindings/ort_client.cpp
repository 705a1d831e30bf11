// An ordinary user of ONNX Runtime's C++ API, which knows nothing of KeelRT. It prints all that it is told, so that
// test_ort_programs.py can compare the two libraries. Its argument is the folder of client_models.py's models.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <future>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

namespace {

std::filesystem::path folder;

template <class Range>
void print(const std::string& label, const Range& items) {
  std::cout << label << ":";
  for (const auto& item : items) std::cout << " '" << item << "'";
  std::cout << "\n";
}

template <class Action>
void print_outcome(const char* label, const Action& action) {
  try {
    action();
    std::cout << label << ": fine\n";
  } catch (const Ort::Exception& error) {
    std::cout << label << ": error " << error.GetOrtErrorCode() << "\n";
  }
}

void print_type(const std::string& label, const Ort::TypeInfo& type) {
  std::cout << label << ": kind " << type.GetONNXType() << "\n";
  if (type.GetONNXType() == ONNX_TYPE_SEQUENCE) {
    print_type(label + " element", type.GetSequenceTypeInfo().GetSequenceElementType());
  } else if (type.GetONNXType() == ONNX_TYPE_OPTIONAL) {
    print_type(label + " content", type.GetOptionalTypeInfo().GetOptionalElementType());
  } else if (type.GetONNXType() == ONNX_TYPE_MAP) {
    std::cout << label << ": keys " << type.GetMapTypeInfo().GetMapKeyType() << "\n";
    print_type(label + " values", type.GetMapTypeInfo().GetMapValueType());
  } else {
    const auto tensor = type.GetTensorTypeAndShapeInfo();
    print(label + " of type " + std::to_string(tensor.GetElementType()), tensor.GetShape());
    print(label + " axes", tensor.GetSymbolicDimensions());
  }
}

template <class T>
std::vector<T> elements(const Ort::Value& value) {
  const T* first = value.GetTensorData<T>();
  return {first, first + value.GetTensorTypeAndShapeInfo().GetElementCount()};
}

void print_value(const std::string& label, const Ort::Value& value) {
  if (!value.IsTensor()) {
    std::cout << label << ": kind " << value.GetTypeInfo().GetONNXType() << " of " << value.GetCount() << "\n";
    for (size_t i = 0; i < value.GetCount(); ++i) {
      print_value(label + "." + std::to_string(i), value.GetValue(i, Ort::AllocatorWithDefaultOptions()));
    }
    return;
  }
  const auto info = value.GetTensorTypeAndShapeInfo();
  print(label + " in " + value.GetTensorMemoryInfo().GetAllocatorName(), info.GetShape());
  switch (info.GetElementType()) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: return print(label, elements<float>(value));
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64: return print(label, elements<int64_t>(value));
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL: return print(label, elements<bool>(value));
    default: break;
  }
  std::string all(value.GetStringTensorDataLength(), '?');
  std::vector<size_t> offsets(info.GetElementCount());
  value.GetStringTensorContent(all.data(), all.size(), offsets.data(), offsets.size());
  print(label + " " + all + " ends with " + value.GetStringTensorElement(offsets.size() - 1), offsets);
}

Ort::Value floats(const std::vector<float>& values, const std::vector<int64_t>& shape) {
  Ort::Value value = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size());
  std::copy(values.begin(), values.end(), value.GetTensorMutableData<float>());
  return value;
}

Ort::Session open(const Ort::Env& env, const std::string& name, const Ort::SessionOptions& options = {}) {
  return {env, (folder / (name + ".onnx")).c_str(), options};
}

std::vector<Ort::Value> run(Ort::Session& session, const std::vector<const char*>& names, const Ort::Value* inputs,
                            const std::vector<const char*>& outputs, const Ort::RunOptions& options = {}) {
  return session.Run(options, names.data(), inputs, names.size(), outputs.data(), outputs.size());
}

void describe(const Ort::Session& session) {
  print("inputs", session.GetInputNames());
  print("outputs", session.GetOutputNames());
  print("defaults", session.GetOverridableInitializerNames());
  for (size_t i = 0; i < session.GetInputCount(); ++i) print_type("input", session.GetInputTypeInfo(i));
  for (size_t i = 0; i < session.GetOutputCount(); ++i) print_type("output", session.GetOutputTypeInfo(i));
  for (size_t i = 0; i < session.GetOverridableInitializerCount(); ++i) {
    print_type("default", session.GetOverridableInitializerTypeInfo(i));
  }
}

void read_metadata(const Ort::Env& env) {
  const Ort::ModelMetadata metadata = open(env, "affine").GetModelMetadata();
  Ort::AllocatorWithDefaultOptions heap;
  print("metadata", std::array<std::string, 6>{
                        metadata.GetProducerNameAllocated(heap).get(), metadata.GetGraphNameAllocated(heap).get(),
                        metadata.GetDomainAllocated(heap).get(), metadata.GetDescriptionAllocated(heap).get(),
                        metadata.GetGraphDescriptionAllocated(heap).get(), std::to_string(metadata.GetVersion())});
  std::vector<std::string> pairs;
  for (const auto& key : metadata.GetCustomMetadataMapKeysAllocated(heap)) {
    pairs.push_back(key.get() + std::string("=") + metadata.LookupCustomMetadataMapAllocated(key.get(), heap).get());
  }
  std::sort(pairs.begin(), pairs.end());
  print("properties", pairs);
  std::cout << "absent: " << (metadata.LookupCustomMetadataMapAllocated("absent", heap) == nullptr) << "\n";
}

void run_affine(Ort::Session& session) {
  const auto host = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  std::array<float, 6> x{1, -2, 3, 4, 0, 6};
  const std::array<int64_t, 2> shape{3, 2};
  const std::array inputs{Ort::Value::CreateTensor(host, x.data(), x.size(), shape.data(), 2), floats({10, 20}, {2})};
  const std::vector names{"x", "shift"};
  for (const Ort::Value& output : run(session, names, inputs.data(), {"positive", "y"})) print_value("run", output);

  const char* y = "y";
  Ort::Value given = floats({}, {3, 2});
  const float* address = given.GetTensorData<float>();
  x[0] = 5;
  session.Run({}, names.data(), inputs.data(), 2, &y, &given, 1);
  std::cout << "in place: " << (address == given.GetTensorData<float>()) << " " << given.At<float>({0, 1}) << " "
            << given.GetTensorSizeInBytes() << "\n";

  Ort::IoBinding binding(session);
  binding.BindInput("x", inputs[0]);
  binding.BindInput("shift", floats({1, 2}, {2}));
  binding.BindOutput("positive", host);
  binding.BindOutput("y", given);
  session.Run({}, binding);
  binding.SynchronizeOutputs();
  print("bound", binding.GetOutputNames());
  for (const Ort::Value& output : binding.GetOutputValues()) print_value("bound", output);
  binding.ClearBoundOutputs();
  print("cleared", binding.GetOutputNames());
  print_outcome("binding an unknown input", [&] { binding.BindInput("z", inputs[0]); });

  std::promise<size_t> done;
  Ort::Value later{nullptr};
  const Ort::RunOptions options;
  const auto on_done = [](void* promise, OrtValue** /*outputs*/, size_t count, OrtStatusPtr status) {
    static_cast<std::promise<size_t>*>(promise)->set_value(Ort::Status(status).IsOK() ? count : 0);
  };
  session.RunAsync(options, names.data(), inputs.data(), 2, &y, &later, 1, on_done, &done);
  print_value("async " + std::to_string(done.get_future().get()), later);

  const std::array empty{Ort::Value::CreateTensor<float>(host, nullptr, 0, std::array<int64_t, 2>{0, 2}.data(), 2),
                         floats({1, 2}, {2})};
  print_value("empty", run(session, names, empty.data(), {"y"})[0]);

  Ort::RunOptions stopped;
  stopped.SetTerminate();
  print_outcome("terminated", [&] { run(session, names, inputs.data(), {"y"}, stopped); });
  stopped.UnsetTerminate();
  print_outcome("resumed", [&] { run(session, names, inputs.data(), {"y"}, stopped); });
  print_outcome("unknown input", [&] { run(session, {"x", "z"}, inputs.data(), {"y"}); });
  print_outcome("unknown output", [&] { run(session, names, inputs.data(), {"z"}); });
  print_outcome("wrong rank", [&] { run(session, {"shift", "x"}, inputs.data(), {"y"}); });
  print_outcome("no output", [&] { run(session, names, inputs.data(), {}); });
  print_outcome("small buffer", [&] { Ort::Value::CreateTensor(host, x.data(), 5, shape.data(), 2); });
  print_outcome("negative size",
                [&] { Ort::Value::CreateTensor(host, x.data(), 6, std::array<int64_t, 1>{-1}.data(), 1); });
  print_outcome("place outside", [&] { given.At<float>({3, 0}); });
  print_outcome("index outside", [&] { session.GetInputTypeInfo(2); });
}

void use_options(const Ort::Env& env) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(2).SetInterOpNumThreads(1).SetGraphOptimizationLevel(ORT_ENABLE_ALL);
  options.SetExecutionMode(ORT_SEQUENTIAL).DisableCpuMemArena().DisableMemPattern().SetLogId("client");
  options.AddConfigEntry("session.intra_op.allow_spinning", "0");
  std::cout << "config: " << options.Clone().GetConfigEntry("session.intra_op.allow_spinning") << " "
            << options.HasConfigEntry("absent") << "\n";
  std::ifstream file(folder / "affine.onnx", std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  Ort::Session session(env, bytes.data(), bytes.size(), options);
  describe(session);
  run_affine(session);

  Ort::Allocator allocator(session, Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault));
  std::cout << "allocator: " << allocator.GetInfo().GetAllocatorName() << " " << allocator.GetInfo().GetDeviceType()
            << " " << (allocator.GetAllocation(100).get() != nullptr) << "\n";

  Ort::ThrowOnError(Ort::GetApi().AddFreeDimensionOverrideByName(options, "n", 5));
  print_type("fixed", open(env, "affine", options).GetInputTypeInfo(0));
  print_outcome("missing file", [&] { open(env, "absent"); });
  print_outcome("garbage", [&] { open(env, "garbage"); });
}

void override_a_default(const Ort::Env& env) {
  Ort::Session session = open(env, "scale");
  describe(session);
  const std::array inputs{floats({1, 2}, {2}), floats({10}, {1})};
  print_value("default", run(session, {"x"}, inputs.data(), {"y"})[0]);
  print_value("overridden", run(session, {"x", "gain"}, inputs.data(), {"y"})[0]);
}

void use_containers(const Ort::Env& env) {
  Ort::Session session = open(env, "containers");
  describe(session);
  const std::array words{"größe", "", "a b"};
  const int64_t count = words.size();
  std::vector<Ort::Value> rows;
  rows.push_back(floats({1, 2}, {1, 2}));
  rows.push_back(floats({3, 4, 5, 6}, {2, 2}));
  std::array inputs{
      Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), &count, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING),
      Ort::Value::CreateSequence(rows), floats({0, 0}, {2})};
  inputs[0].FillStringTensor(words.data(), words.size());
  inputs[0].FillStringTensorElement("c", 2);
  for (const Ort::Value& output :
       run(session, {"words", "rows", "extra"}, inputs.data(), {"doubled", "stacked", "longer", "scores", "given"})) {
    print_value("containers", output);
  }
  print_value("left out", run(session, {"words", "rows"}, inputs.data(), {"given"})[0]);
}

}  // namespace

#ifdef _WIN32
#define main wmain
#endif

int main(int count, ORTCHAR_T** arguments) {
  if (count != 2) return 2;
  folder = arguments[1];
  std::cerr << Ort::GetBuildInfoString() << "\n";
  const Ort::Env env(ORT_LOGGING_LEVEL_FATAL, "client");
  std::cout << "last provider: " << Ort::GetAvailableProviders().back() << "\n";
  std::cout << "first device: " << env.GetEpDevices().front().EpName() << "\n";
  read_metadata(env);
  use_options(env);
  override_a_default(env);
  use_containers(env);
  return 0;
}
