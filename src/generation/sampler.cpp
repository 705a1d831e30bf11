#include "generation/sampler.h"

#include <bit>
#include <cmath>
#include <deque>
#include <limits>

#include "frontend/strings.h"
#include "generation/tensors.h"
#include "session/onnx/onnx_source.h"

namespace keel::generation {
namespace {

using Name = std::string_view;

// Writes an ONNX graph whose values are numbered.
class GraphWriter {
 public:
  Name input(Name name, DType dtype, int64_t length) {
    graph().inputs.push_back(
        {.name = name, .element_type = static_cast<int64_t>(dtype), .shape = {{{.size = length}}}});
    return name;
  }
  void output(Name name, Name value, DType dtype) {
    graph().nodes.push_back({.op_type = "Identity", .inputs = {value}, .outputs = {name}});
    graph().outputs.push_back({.name = name, .element_type = static_cast<int64_t>(dtype)});
  }

  Name constant(Tensor tensor) { return graph().initializers.emplace_back(fresh(), std::move(tensor)).name; }
  Name real(float value) { return constant(Tensor::of<float>(DType::F32, {}, {value})); }
  Name whole(int64_t value) { return constant(Tensor::of<int64_t>(DType::I64, {}, {value})); }
  Name list(const std::vector<int64_t>& values) {
    return constant(Tensor::of(DType::I64, {std::ssize(values)}, values));
  }

  Name add(Name type, std::vector<Name> inputs, std::vector<onnx::Attribute> attributes = {}) {
    const Name name = fresh();
    graph().nodes.push_back(
        {.op_type = type, .inputs = std::move(inputs), .outputs = {name}, .attributes = std::move(attributes)});
    return name;
  }
  Name cast(Name x, DType dtype) { return add("Cast", {x}, {{"to", static_cast<int64_t>(dtype)}}); }
  Name flat(Name x) { return add("Reshape", {x, list({-1})}); }

  struct Ranked {
    Name values, places;  // descending
  };
  Ranked top(Name x, int64_t count) {
    const Name values = add("TopK", {x, list({count})});
    return {values, graph().nodes.back().outputs.emplace_back(fresh())};
  }

  onnx::Model finish() {
    model_.opset = model_.newest_opsets[""] = 18;
    model_.strings = std::make_shared<StringTable>();
    model_.source.owner = names_;
    return std::move(model_);
  }

 private:
  onnx::GraphProto& graph() { return model_.graph; }
  Name fresh() { return names_->emplace_back(formatted("sampling.{}", names_->size())); }

  onnx::Model model_;
  std::shared_ptr<std::deque<std::string>> names_ = std::make_shared<std::deque<std::string>>();
};

// The greatest of many logits lie in the blocks with the greatest maxima, so two short searches take the place of a
// long one, which a GPU would leave to few threads.
GraphWriter::Ranked likeliest(GraphWriter& g, Name logits, int64_t vocabulary, int64_t count) {
  const auto block = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::sqrt(vocabulary / count))));
  const int64_t blocks = ceil_div(vocabulary, block);
  if (count >= blocks) return g.top(logits, count);
  const auto greatest = [&](Name x) {
    if (count > 1) return g.top(x, count);
    return GraphWriter::Ranked{g.add("ReduceMax", {x}), g.add("ArgMax", {x})};
  };
  const Name padded = g.add(
      "Pad", {logits, g.list({0, (blocks * block) - vocabulary}), g.real(-std::numeric_limits<float>::infinity())});
  const Name table = g.add("Reshape", {padded, g.list({blocks, block})});
  const Name rows = greatest(g.flat(g.add("ReduceMax", {table, g.list({1})}))).places;
  const auto [values, places] = greatest(g.flat(g.add("Gather", {table, rows})));
  const Name width = g.whole(block);
  const Name firsts = g.add("Mul", {g.add("Gather", {rows, g.add("Div", {places, width})}), width});
  return {values, g.add("Add", {firsts, g.add("Mod", {places, width})})};
}

// The place of the logit on which the draw falls. With a top_p they descend.
Name drawn(GraphWriter& g, Name logits, const KeelrtSampling& sampling) {
  const Name gaps = g.add("Sub", {logits, g.add("ReduceMax", {logits})});
  const Name weights = g.add("Exp", {g.add("Div", {gaps, g.real(sampling.temperature)})});
  const Name sums = g.add("CumSum", {weights, g.whole(0)});
  Name kept = g.add("ReduceMax", {sums});
  if (sampling.top_p < 1) {
    const Name is_enough = g.add("GreaterOrEqual", {sums, g.add("Mul", {kept, g.real(sampling.top_p)})});
    kept = g.add("ReduceMin", {g.add("Where", {is_enough, sums, kept})});
  }
  // The second test matters only where the product rounds up to all that is kept.
  const Name target = g.add("Mul", {kept, g.input("draw", DType::F32, 1)});
  const Name is_passed = g.add("And", {g.add("LessOrEqual", {sums, target}), g.add("Less", {sums, kept})});
  return g.add("ReduceSum", {g.cast(is_passed, DType::I64)});
}

onnx::Model sampling_model(DType dtype, int64_t vocabulary, const KeelrtSampling& sampling) {
  GraphWriter g;
  Name logits = g.cast(g.input("logits", dtype, vocabulary), DType::F32);
  const Name seen = sampling.repetition_penalty != 1 ? g.input("seen", DType::Bool, vocabulary) : Name();
  if (!seen.empty()) {
    const Name penalty = g.real(sampling.repetition_penalty);
    const Name lowered = g.add("Where", {g.add("Less", {logits, g.real(0)}), g.add("Mul", {logits, penalty}),
                                         g.add("Div", {logits, penalty})});
    logits = g.add("Where", {seen, lowered, logits});
  }
  Name token;
  if (sampling.top_k == vocabulary && sampling.top_p == 1 && sampling.temperature > 0) {
    token = drawn(g, logits, sampling);
  } else {
    const auto [values, tokens] = likeliest(g, logits, vocabulary, sampling.top_k);
    token = sampling.temperature > 0 ? g.add("Gather", {tokens, drawn(g, values, sampling)}) : tokens;
  }
  g.output("token", token, DType::I64);
  if (!seen.empty()) {
    const Name all = g.add("Range", {g.whole(0), g.whole(vocabulary), g.whole(1)});
    g.output("seen_after", g.add("Or", {seen, g.add("Equal", {all, token})}), DType::Bool);
  }
  return g.finish();
}

}  // namespace

KeelrtSampling normalised(KeelrtSampling sampling, int64_t vocabulary) {
  const auto check = [](const char* name, double value, double greatest) {
    if (!(value >= 0 && value <= greatest)) {
      fail(ErrorCode::InvalidArgument, "{} is {:.6g}, but must be {}", name, value,
           greatest == 1 ? "from 0 to 1" : "finite and not negative");
    }
  };
  constexpr double kFinite = std::numeric_limits<float>::max();
  check("repetition_penalty", sampling.repetition_penalty, kFinite);
  check("temperature", sampling.temperature, kFinite);
  check("top_k", sampling.top_k, kFinite);
  check("top_p", sampling.top_p, 1);
  if (sampling.repetition_penalty == 0) sampling.repetition_penalty = 1;
  if (sampling.top_p == 0) sampling.top_p = 1;
  if (sampling.top_k == 0 || sampling.top_k > vocabulary) sampling.top_k = static_cast<int32_t>(vocabulary);
  // The reciprocal of a smaller temperature may overflow.
  if (sampling.temperature < std::numeric_limits<float>::min() || sampling.top_k == 1) {
    sampling.temperature = 0;
    sampling.top_k = 1;
    sampling.top_p = 1;
  }
  return sampling;
}

Sampler::Sampler(const session::Session& model, DType dtype, int64_t vocabulary, const KeelrtSampling& sampling)
    : dtype_(dtype), vocabulary_(vocabulary), sampling_(sampling) {
  const bool on_host = model.device().info().is_host;
  const KeelrtEngineOptions given{.struct_size = sizeof(given),
                                  .device = model.info().device,
                                  .threads = 1,
                                  .cpu_isa = on_host ? model.info().kernels : nullptr};
  session::Options options(&given);
  options.gpu_budget = model.options().gpu_budget;
  session_ = std::make_unique<session::Session>(
      std::make_unique<session::OnnxSource>(sampling_model(dtype, vocabulary, sampling)), std::move(options));
}

bool Sampler::is_for(const KeelrtSampling& sampling) const {
  const auto fields = [](const KeelrtSampling& s) {
    return std::tuple(s.repetition_penalty, s.temperature, s.top_k, s.top_p);
  };
  return fields(sampling) == fields(sampling_);
}

void Sampler::enqueue(const Operands& operands) {
  std::vector inputs{tensor_at("logits", dtype_, {vocabulary_}, operands.logits)};
  std::vector outputs{tensor_at("token", DType::I64, {1}, operands.token)};
  if (penalises()) {
    inputs.push_back(tensor_at("seen", DType::Bool, {vocabulary_}, operands.seen));
    outputs.push_back(tensor_at("seen_after", DType::Bool, {vocabulary_}, operands.seen));
  }
  if (sampling_.temperature > 0) inputs.push_back(tensor_at("draw", DType::F32, {1}, operands.draw));
  session_->enqueue(inputs, outputs, thread_stream());
}

void Sampler::wait() { session_->wait(thread_stream()); }

}  // namespace keel::generation
