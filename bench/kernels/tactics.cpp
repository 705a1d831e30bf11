// Times every tactic of the GPU's MatMul, packed MatMul, Conv and Attention, also with a cache, on a list of shapes,
// and prints CSV.
//
//   keel_tactics SHAPES [--tier TIER] [--precision fp32|tf32|fp16|bf16|int8] [--best N]
//
// A tactic is timed as it runs in a model: in a CUDA graph, between other launches, with its weights out of the L2
// cache and its input in it. Rank 0 is the cost model's choice. shapes.txt describes the list's form.
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <map>
#include <random>
#include <sstream>

#include "backends/cuda/backend.h"
#include "backends/cuda/ops/cached_attention.h"
#include "backends/cuda/ops/gemv.h"
#include "backends/cuda/patterns/patterns.h"
#include "base/checked.h"
#include "plan/tunable.h"

namespace keel {
namespace {

constexpr int kChain = 10;
constexpr int kRepeats = 3;
constexpr int64_t kMostSamples = 1024;
constexpr double kNever = 1e30;
constexpr int64_t kBufferBytes = int64_t{1} << 30;
constexpr int64_t kEvictionBytes = 48 << 20;

struct Case {
  Operation operation;
  int64_t weights = 0;  // elements
  bool has_bias = false;
  bool has_residual = false;
  int32_t cached = 0;  // the length of a cache once the step is done
};

struct PackedKind final : cuda::GpuKind {
  explicit PackedKind(cuda::Projections form) : op(std::move(form)) {}

  [[nodiscard]] std::string name() const override { return "packed_matmul"; }
  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(cuda::KernelLoader& loader,
                                                    const operation::Composite& /*op*/) const override {
    return cuda::make_packed_product(loader, op);
  }

  cuda::Projections op;
};

struct CachedKind final : cuda::GpuKind {
  [[nodiscard]] std::string name() const override { return "cached_attention"; }
  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(cuda::KernelLoader& loader,
                                                    const operation::Composite& op) const override {
    CachedAttention form;
    form.scale = 0.125F;
    form.window.ahead = 0;
    return cuda::make_kernel(loader, form, op);
  }
};

// A step that fills a cache in place, from one projection and with rotary tables.
Case cached_case(DType dtype, int64_t batch, int64_t heads, int64_t kv_heads, int64_t depth, int64_t length,
                 int64_t tokens) {
  const int64_t row = (heads + (2 * kv_heads)) * depth;
  const auto projected = [&](int64_t count) {
    return operation::Operand{dtype, {batch, tokens, count, depth}, {tokens * row, row, depth, 1}};
  };
  const operation::Operand cache{dtype, {batch, kv_heads, length, depth}};
  const operation::Operand table{dtype, {length, depth / 2}};
  operation::Composite op{.kind = std::make_shared<CachedKind>(),
                          .operands = {projected(heads),
                                       projected(kv_heads),
                                       projected(kv_heads),
                                       cache,
                                       cache,
                                       {DType::I32, {batch}},
                                       table,
                                       table},
                          .results = {projected(heads), cache, cache}};
  op.operands.resize(CachedAttention::kOperands, {.is_present = false});
  return {.operation = op, .weights = 2 * batch * kv_heads * length * depth, .cached = static_cast<int32_t>(length)};
}

operation::Epilogue parse_epilogue(const std::string& letters) {
  const auto has = [&](char letter) { return letters.find(letter) != std::string::npos; };
  operation::Epilogue epilogue{.has_bias = has('b'), .has_residual = has('+')};
  if (has('r')) epilogue.activation = {ActivationKind::Clip, 0, 6};
  if (has('g')) epilogue.activation = {ActivationKind::Gelu};
  return epilogue;
}

// As in a quantised network: bytes in and out, rounded before the residual is added, and clipped by saturation alone.
operation::IntegerProduct as_integers(const operation::Conv& conv) {
  constexpr Grid kGrid{DType::U8, 1.0F / 64};
  return {.conv = conv, .grids = {conv.epilogue.has_residual ? std::optional(kGrid) : std::nullopt, kGrid, kGrid}};
}

Case parse_case(const std::string& line, DType dtype) {
  std::istringstream words(line);
  std::string kind;
  std::string letters;
  words >> kind >> letters;
  std::vector<int64_t> v;
  for (int64_t value = 0; words >> value && value >= 0 && value < (1 << 24);) v.push_back(value);
  const operation::Epilogue epilogue = parse_epilogue(letters);
  const auto has_sizes = [&](size_t count, size_t positive) {
    return words.eof() && v.size() == count && *std::min_element(v.begin(), v.begin() + positive) > 0;
  };
  const auto require_room = [&](std::initializer_list<int64_t> factors) {
    if (checked_product(factors) > kBufferBytes / size_of(dtype))
      fail(ErrorCode::InvalidArgument, "the shape \"{}\" is too large to time", line);
  };
  if (kind == "matmul" && has_sizes(3, 3)) {
    require_room({v[0], std::max(v[1], v[2])});
    require_room({v[1], v[2], 2 * kChain});
    const operation::MatMul matmul{dtype, 1, v[0], v[1], v[2], 0, v[2], 0, v[2], 1, epilogue, true};
    const operation::Conv pointwise{dtype, 1, 1, v[2], v[1], {{{1, 1}, {v[0], v[0]}}}, epilogue, true};
    return {dtype == DType::U8 ? Operation(as_integers(pointwise)) : matmul, v[1] * v[2], epilogue.has_bias,
            epilogue.has_residual};
  }
  if (kind == "packed" && has_sizes(5, 5) && dtype != DType::U8 && v[2] % 8 == 0 && v[2] <= cuda::gemv::kLongestRow &&
      (v[3] == 2 || v[3] == 4 || v[3] == 8) && v[4] % cuda::gemv::kLeastBlock == 0 && v[4] <= v[2]) {
    require_room({v[0], std::max(v[1], v[2])});
    const int64_t elements = ceil_div(v[1] * round_up(v[2], v[4]) * v[3] / 8, size_of(dtype));
    require_room({elements + 256, kChain});
    const bool has_zero_points = letters.find('z') != std::string::npos;
    const cuda::Projections op{
        .dtype = dtype,
        .rows = v[0],
        .k = v[2],
        .format = {v[3], v[4], ceil_div(v[2], v[4]), has_zero_points, has_zero_points ? v[3] : 0},
        .projections = {{v[1], epilogue}},
        .constant_operands = true};
    return {operation::Composite{.kind = std::make_shared<PackedKind>(op)}, elements, epilogue.has_bias,
            epilogue.has_residual};
  }
  if (kind == "conv" && has_sizes(8, 7) && v[1] + (2 * v[7]) >= v[5]) {
    const operation::WindowAxis axis{v[1], ((v[1] + (2 * v[7]) - v[5]) / v[6]) + 1, v[7], v[5], v[6]};
    require_room({v[0], v[1] + (2 * v[7]), v[1] + (2 * v[7]), v[2], std::max(v[3], v[4])});
    require_room({v[2], v[3], v[4], v[5], v[5], 2 * kChain});
    const operation::Conv conv{dtype, v[0], v[2], v[3], v[4], {axis, axis}, epilogue, true};
    Operation chosen = dtype == DType::U8 ? Operation(as_integers(conv)) : conv;
    if (v[3] * v[4] == 1 && dtype != DType::U8)
      chosen = operation::DepthwiseConv{dtype, v[0], v[2], {axis, axis}, epilogue};
    return {chosen, checked_product(std::array{v[2], v[3], v[4], v[5], v[5]}), epilogue.has_bias,
            epilogue.has_residual};
  }
  if (kind == "attention" && (has_sizes(4, 4) || (has_sizes(5, 5) && v[4] <= v[2]))) {
    require_room({v[0], v[1], v[2], v[3], 2 * kChain});
    const operation::HeadStrides merged{v[2] * 3 * v[1] * v[3], 3 * v[1] * v[3], v[3]};
    operation::Attention attention{dtype,  v[0], v[1],  v.size() == 5 ? v[4] : v[2], v[2], v[3], v[3], merged, merged,
                                   merged, {},   0.125F};
    if (epilogue.has_bias) attention.bias = {v[2], 0, 0};
    if (letters.find('c') != std::string::npos) {
      attention.window.ahead = 0;
      attention.zeroed = ZeroedQueries::Masked;
    }
    return {attention, v[1] * v[3], epilogue.has_bias};
  }
  if (kind == "cached" && has_sizes(6, 6) && dtype != DType::U8 && v[0] <= kMostSamples && v[1] % v[2] == 0 &&
      v[3] % 16 == 0 && v[3] <= 256 && v[5] <= v[4]) {
    require_room({v[0], v[1], v[3], v[5], 3});
    require_room({v[0], v[2], v[3], v[4], 2 * kChain});
    return cached_case(dtype, v[0], v[1], v[2], v[3], v[4], v[5]);
  }
  fail(ErrorCode::InvalidArgument, "cannot read the shape \"{}\"", line);
}

class Timer {
 public:
  Timer(const Backend& backend, DType dtype)
      : device_(backend.device()), stream_(device_->make_stream()), scope_(*stream_), dtype_(dtype) {
    for (char** buffer : {&input_, &weights_, &residual_, &outputs_[0], &outputs_[1], &workspace_}) {
      *buffer = random_buffer(dtype);
    }
    bias_ = random_buffer(DType::F32);
  }

  // A launch that is far slower than `record` is timed only once.
  double microseconds(const Case& shape, Launch& launch, double record) {
    const int64_t spacing = round_up(shape.weights * size_of(dtype_), 256);
    const std::vector<int32_t> last(kMostSamples, shape.cached - 1);
    stream_->upload(last_.get(), last.data(), kMostSamples * size_of(DType::I32));

    const auto recording = stream_->record([&] {
      for (int i = 0; i < kChain; ++i) {
        void* bias = shape.has_bias ? bias_ + (i << 16) : nullptr;
        std::vector<void*> operands{input_, weights_ + (i * spacing), bias, shape.has_residual ? residual_ : nullptr,
                                    outputs_[i % 2]};
        if (std::holds_alternative<operation::Attention>(shape.operation)) {
          operands = {input_, input_ + spacing, input_ + (2 * spacing), bias, outputs_[i % 2]};
        }
        if (shape.cached > 0) {
          char* keys = weights_ + (i * spacing);
          char* values = keys + (spacing / 2);
          operands = {input_, input_, input_, keys, values, last_.get(), residual_, residual_};
          operands.resize(CachedAttention::kOperands);
          operands.insert(operands.end(), {outputs_[i % 2], keys, values});
        } else if (std::holds_alternative<operation::Composite>(shape.operation)) {
          // Neither the scales nor the zero points take more room than the fields.
          operands.insert(operands.begin() + 1, {nullptr, nullptr});
          operands.insert(operands.begin() + 4, {residual_ + (i * spacing), input_ + (i * spacing)});
        }
        if (std::holds_alternative<operation::IntegerProduct>(shape.operation)) {
          operands.insert(operands.end() - 1, {bias_ + (1 << 20) + (i << 16), bias_ + (2 << 20) + (i << 16), nullptr});
        }
        launch.run(*stream_, operands, workspace_);
      }
    });
    double least = kNever;
    for (int repeat = 0; repeat < kRepeats; ++repeat) {
      stream_->copy(workspace_, workspace_ + kEvictionBytes, kEvictionBytes);
      least = std::min(least, stream_->time([&] { recording->replay(); }) * 1e6 / kChain);
      if (least > (1.4 * record) + 4) break;
    }
    return least;
  }

 private:
  char* random_buffer(DType dtype) {
    auto* buffer = static_cast<char*>(memory_.emplace_back(device_->allocate(kBufferBytes)).get());
    int64_t bytes = 1 << 20;
    with_storage_type(dtype, [&]<class T>(std::type_identity<T>) {
      std::vector<T> values(bytes / sizeof(T));
      for (T& value : values) {
        const float real = std::normal_distribution<float>(0, 0.3F)(random_);
        value = static_cast<T>(dtype == DType::U8 ? static_cast<float>(random_() % 256) : real);
      }
      stream_->upload(buffer, values.data(), bytes);
    });
    for (; bytes < kBufferBytes; bytes *= 2) stream_->copy(buffer + bytes, buffer, bytes);
    return buffer;
  }

  std::shared_ptr<Device> device_;
  std::unique_ptr<Stream> stream_;
  StreamScope scope_;
  DType dtype_;
  std::shared_ptr<void> last_ = device_->allocate(kMostSamples * size_of(DType::I32));
  std::mt19937 random_;
  std::vector<std::shared_ptr<void>> memory_;
  char *input_ = nullptr, *weights_ = nullptr, *bias_ = nullptr, *residual_ = nullptr, *workspace_ = nullptr;
  std::array<char*, 2> outputs_{};
};

std::pair<Precision, DType> parse_precision(const std::string& name) {
  if (name == "fp32") return {Precision::Fp32, DType::F32};
  if (name == "tf32") return {Precision::Tf32, DType::F32};
  if (name == "fp16") return {Precision::Fp16, DType::F16};
  if (name == "bf16") return {Precision::Bf16, DType::BF16};
  if (name == "int8") return {Precision::Fp32, DType::U8};
  fail(ErrorCode::InvalidArgument, "\"{}\" is not a precision", name);
}

void run(const std::vector<std::string>& arguments) {
  std::map<std::string, std::string> flags{{"--tier", ""}, {"--precision", "fp16"}, {"--best", "1000"}};
  bool understood = arguments.size() % 2 == 1;
  for (size_t i = 1; understood && i < arguments.size(); i += 2) {
    understood = flags.contains(arguments[i]);
    flags[arguments[i]] = arguments[i + 1];
  }
  size_t best = 0;
  if (!understood || !(std::istringstream(flags["--best"]) >> best)) {
    fail(ErrorCode::InvalidArgument, "usage: keel_tactics SHAPES [--tier TIER] [--precision PRECISION] [--best N]");
  }
  std::ifstream file(arguments[0]);
  if (!file) fail(ErrorCode::NoSuchFile, "cannot open {}", arguments[0]);

  const auto [precision, dtype] = parse_precision(flags["--precision"]);
  std::vector<std::pair<std::string, Case>> cases;
  for (std::string line; std::getline(file, line);) {
    line.erase(line.find_last_not_of(" \t\r") + 1);
    if (!line.empty() && line[0] != '#') cases.emplace_back(line, parse_case(line, dtype));
  }
  const auto backend = cuda::open_backend({.precision = precision, .kernels = flags["--tier"]});
  Timer timer(*backend, dtype);
  std::puts("shape,rank,tactic,microseconds");
  for (const auto& [line, shape] : cases) {
    const std::unique_ptr<Target> target = backend->make_target();
    std::unique_ptr<Kernel> kernel;
    try {
      kernel = target->make_kernel(shape.operation, nullptr);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::Unsupported) throw;
      continue;  // a tier need not have attention in every type
    }
    target->finish();
    const auto launches = dynamic_cast<const TunableKernel&>(*kernel).bind_all({}, kAllTactics);
    double record = kNever;
    for (size_t rank = 0; rank < std::min(best, launches.size()); ++rank) {
      Launch& launch = *launches[rank];
      const double time = timer.microseconds(shape, launch, record);
      record = std::min(record, time);
      std::printf("%s,%zu,%s,%.2f\n", line.c_str(), rank, launch.name().c_str(), time);
    }
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace keel

int main(int count, char** arguments) {
  try {
    keel::run({arguments + 1, arguments + count});
    return 0;
  } catch (const keel::Error& error) {
    std::fprintf(stderr, "keel_tactics: %s\n", error.what());
    return 1;
  }
}
