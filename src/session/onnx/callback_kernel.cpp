#include "session/onnx/callback_kernel.h"

#include <algorithm>
#include <deque>

#include "base/overloaded.h"
#include "frontend/strings.h"
#include "session/io/signature.h"
#include "shape/shape.h"

namespace keel::session {
namespace {

// Tensors in the C API's form, with what they point into.
class TensorViews {
 public:
  static KeelrtTensor of_numbers(const char* name, const Tensor& tensor) {
    KeelrtTensor view{.name = name, .data = tensor.data(), .bytes = tensor.bytes().size()};
    describe(view, tensor.dtype(), tensor.shape());
    return view;
  }

  KeelrtTensor of_strings(const char* name, const Tensor& ids, const StringTable& strings) {
    std::vector<KeelrtString>& texts = strings_.emplace_back();
    texts.reserve(ids.size());
    for (const int64_t id : ids.elements<int64_t>()) {
      const std::string_view text = strings.text(id);
      texts.push_back({text.data(), text.size()});
    }
    KeelrtTensor view = of_numbers(name, ids);
    view.dtype = KEELRT_STRING;
    view.data = texts.data();
    view.bytes = std::span(texts).size_bytes();
    return view;
  }

 private:
  std::vector<std::vector<KeelrtString>> strings_;
};

// A node in the C API's form.
class NodeView {
 public:
  NodeView(const onnx::NodeProto& node, int64_t opset, std::span<const int64_t> input_types,
           const std::vector<CallbackOutput>& declared, std::shared_ptr<const StringTable> strings)
      : strings_(std::move(strings)) {
    for (const onnx::Attribute& attribute : node.attributes) attributes_.push_back(view_of(attribute));
    for (size_t i = 0; i < input_types.size(); ++i)
      inputs.push_back(
          {kept(node.inputs[i]), input_types[i] != 0 ? static_cast<int32_t>(input_types[i]) : KEELRT_NONE});
    for (size_t i = 0; i < declared.size(); ++i)
      outputs.push_back({kept(node.outputs[i]), static_cast<int32_t>(declared[i].element_type), -1, -1, {}});
    raw = {kept(node.name), opset,         attributes_.data(), attributes_.size(),
           inputs.data(),   inputs.size(), outputs.data(),     outputs.size()};
  }
  NodeView(const NodeView&) = delete;
  NodeView& operator=(const NodeView&) = delete;

  std::vector<KeelrtNodeInput> inputs;
  std::vector<KeelrtNodeOutput> outputs;
  KeelrtNode raw{};

 private:
  const char* kept(std::string_view name) { return names_.emplace_back(name).c_str(); }

  KeelrtAttribute view_of(const onnx::Attribute& attribute) {
    const char* name = kept(attribute.name);
    const auto numbers = [&](const Tensor& tensor, bool is_tensor = false) {
      return KeelrtAttribute{TensorViews::of_numbers(name, tensors_.emplace_back(tensor.in_memory())),
                             is_tensor ? 1 : 0};
    };
    const auto texts = [&](const std::vector<std::string_view>& all, std::vector<int64_t> shape) {
      std::vector<int64_t> ids;
      for (const std::string_view text : all) ids.push_back(text.empty() ? 0 : strings_->id_of(text));
      return KeelrtAttribute{views_.of_strings(name, Tensor::of(DType::I64, std::move(shape), ids), *strings_), 0};
    };
    const auto refuse = [&]() -> KeelrtAttribute {
      fail(ErrorCode::Unsupported, "a callback takes only numbers, strings and tensors, and not the attribute \"{}\"",
           name);
    };
    return std::visit(
        Overloaded{
            [&](int64_t number) { return numbers(Tensor::of<int64_t>(DType::I64, {}, {number})); },
            [&](float number) { return numbers(Tensor::of<float>(DType::F32, {}, {number})); },
            [&](std::string_view text) { return texts({text}, {}); },
            [&](const std::vector<int64_t>& all) { return numbers(Tensor::of(DType::I64, {std::ssize(all)}, all)); },
            [&](const std::vector<float>& all) { return numbers(Tensor::of(DType::F32, {std::ssize(all)}, all)); },
            [&](const std::vector<std::string_view>& all) { return texts(all, {std::ssize(all)}); },
            [&](const Tensor& tensor) { return numbers(tensor, true); },
            [&](const onnx::TextTensor& text) {
              return KeelrtAttribute{views_.of_strings(name, text.ids, *strings_), 1};
            },
            [&](const std::shared_ptr<const onnx::GraphProto>& /*graph*/) { return refuse(); },
            [&](std::monostate /*other*/) { return refuse(); },
        },
        attribute.value);
  }

  std::shared_ptr<const StringTable> strings_;
  std::deque<std::string> names_;
  std::vector<Tensor> tensors_;
  TensorViews views_;
  std::vector<KeelrtAttribute> attributes_;
};

class CallersKernel final : public CallbackKernel {
 public:
  CallersKernel(const KeelrtCallback& callback, CallThreads threads, std::unique_ptr<NodeView> node,
                std::vector<CallbackOutput> declared)
      : run_(callback.run),
        threads_(threads),
        node_(std::move(node)),
        state_(std::shared_ptr<void>(), callback.user_data) {
    outputs = std::move(declared);
    if (callback.create != nullptr) {
      KeelrtCall call(threads);
      void* const state = callback.create(callback.user_data, &call, &node_->raw);
      call.check();
      state_ = {state, [destroy = callback.destroy](void* own) {
                  if (destroy != nullptr) destroy(own);
                }};
    }
    for (size_t index = 0; index < outputs.size(); ++index) settle(node_->outputs[index], outputs[index]);
  }

  [[nodiscard]] CallbackResults run(std::span<const Tensor> given, const ResultAllocator& allocate) const override {
    TensorViews views;
    std::vector<KeelrtTensor> inputs;
    inputs.reserve(node_->inputs.size());
    auto next = given.begin();
    for (const auto& [name, dtype] : node_->inputs) {
      if (dtype == KEELRT_NONE) {
        inputs.push_back({.name = name, .dtype = KEELRT_NONE});
      } else if (dtype == KEELRT_STRING) {
        inputs.push_back(views.of_strings(name, *next++, RunStrings::current()));
      } else {
        inputs.push_back(TensorViews::of_numbers(name, *next++));
      }
    }
    KeelrtCall call(threads_, node_->outputs, inputs, allocate);
    run_(state_.get(), &call, inputs.data(), inputs.size());
    return call.take_results(outputs);
  }

 private:
  // Checks what the callback has promised, and fills in the defaults.
  void settle(KeelrtNodeOutput& promise, CallbackOutput& output) const {
    const auto refuse = [&](const std::string& why) {
      fail(ErrorCode::OperatorFailed, "its output \"{}\" {}", promise.name, why);
    };
    const std::vector<KeelrtNodeInput>& inputs = node_->inputs;
    const auto is_given = [](const KeelrtNodeInput& input) { return input.dtype != KEELRT_NONE; };
    if (promise.like_input >= 0) {
      if (promise.like_input >= std::ssize(inputs) || !is_given(inputs[promise.like_input]))
        refuse(formatted("is said to be like input {}, which the node does not have", promise.like_input));
      output.like_input = promise.like_input;
    } else if (promise.rank >= 0) {
      if (promise.rank > KEELRT_MAX_RANK) refuse(formatted("is said to have more than {} axes", KEELRT_MAX_RANK));
      output.shape.emplace(promise.shape, promise.shape + promise.rank);
      if (std::ranges::any_of(*output.shape, [](int64_t size) { return size < -1 || size > kDimLimit; }))
        refuse(formatted("is said to have the impossible shape [{}]", joined(*output.shape, ", ")));
    }
    if (promise.dtype == 0) {
      const auto first = std::ranges::find_if(inputs, is_given);
      if (first == inputs.end()) refuse("has no type. Declare it in the model, or where the callback is registered");
      promise.dtype = first->dtype;
    }
    output.element_type = promise.dtype;
    if (promise.dtype != KEELRT_STRING && output.is_used) element_type(promise.dtype);
  }

  decltype(KeelrtCallback::run) run_;
  CallThreads threads_;
  std::unique_ptr<NodeView> node_;
  std::shared_ptr<void> state_;  // after the node, which it may point into
};

}  // namespace

onnx::KernelMaker kernel_maker(const KeelrtCallback& callback, const onnx::Model& model, CallThreads threads) {
  const auto imported = model.newest_opsets.find(domain_of(callback));
  const int64_t opset = imported != model.newest_opsets.end() ? imported->second : 0;
  return [callback, opset, threads, strings = model.strings](
             const onnx::NodeProto& node, std::span<const int64_t> input_types, std::vector<CallbackOutput> outputs) {
    auto view = std::make_unique<NodeView>(node, opset, input_types, outputs, strings);
    return std::make_unique<CallersKernel>(callback, threads, std::move(view), std::move(outputs));
  };
}

std::string_view domain_of(const KeelrtCallback& callback) {
  const std::string_view domain = callback.domain != nullptr ? callback.domain : "";
  return domain == "ai.onnx" ? "" : domain;
}

}  // namespace keel::session
