// Custom operators for the C++ API; operators.h documents the behaviour. An exception from a callback ends the load or
// the run with KEELRT_OPERATOR_FAILED and its message.
#pragma once

#include "keelrt/operators.h"
#include "keelrt/values.hpp"

namespace keelrt {
namespace detail {

// Makes an exception of `work` the failure of the call, since none may cross the C API.
template <class Work>
void report_to(KeelrtCall* call, const Work& work) {
  try {
    work();
  } catch (const std::exception& error) {
    keelrt_call_fail(call, error.what());
  } catch (...) {
    keelrt_call_fail(call, "the operator threw an exception that is no std::exception");
  }
}

}  // namespace detail

// One call of a callback.
class Call {
 public:
  Call(KeelrtCall* raw, const KeelrtNode& node, std::span<const TensorView> inputs)
      : raw_(raw), node_(node), inputs_(inputs) {}

  [[nodiscard]] KeelrtCall* raw() const { return raw_; }
  [[nodiscard]] const KeelrtNode& node() const { return node_; }
  // One that is left out has the dtype kNone.
  [[nodiscard]] std::span<const TensorView> inputs() const { return inputs_; }

  // Gives an output of numbers, for the callback to fill.
  [[nodiscard]] TensorView allocate_output(size_t index, List<int64_t> shape) const {
    void* data = nullptr;
    detail::check(keelrt_call_allocate_output(raw_, index, shape.data(), shape.size(), &data));
    const KeelrtNodeOutput& output = node_.outputs[index];
    const auto dtype = static_cast<DType>(output.dtype);
    const size_t count = TensorView(nullptr, dtype, shape, nullptr, 0).size();
    return {output.name, dtype, shape, data, count * size_of(dtype)};
  }

  // Gives a copy of a tensor of numbers or strings.
  void set_output(size_t index, const TensorView& tensor) const {
    detail::check(keelrt_call_set_output(raw_, index, &tensor.raw()));
  }

 private:
  KeelrtCall* raw_;
  const KeelrtNode& node_;
  std::span<const TensorView> inputs_;
};

using Kernel = std::function<void(const Call&)>;
// Makes the kernel of one node, and may fill in what the node's outputs will be.
using KernelFactory = std::function<Kernel(const KeelrtNode&)>;

// Collects operators for Options::operators.
class Operators {
 public:
  // A serialised FunctionProto, or a ModelProto with functions.
  Operators& add_functions(std::span<const std::byte> proto) {
    const auto copy = std::make_shared<const std::vector<std::byte>>(proto.begin(), proto.end());
    functions_.push_back({copy->data(), copy->size()});
    held_.push_back(copy);
    return *this;
  }

  // Every node of the operator calls this one object.
  Operators& add(std::string domain, std::string op_type, Kernel kernel) {
    return add_factory(std::move(domain), std::move(op_type),
                       [kernel = std::move(kernel)](const KeelrtNode& /*node*/) { return Kernel(std::cref(kernel)); });
  }

  Operators& add_factory(std::string domain, std::string op_type, KernelFactory factory) {
    const auto entry = std::make_shared<Entry>(Entry{std::move(domain), std::move(op_type), std::move(factory)});
    return add({entry->domain.c_str(), entry->op_type.c_str(), entry.get(), create, run, destroy}, entry);
  }

  // `owner` keeps what the callback points at.
  Operators& add(const KeelrtCallback& callback, std::shared_ptr<const void> owner) {
    callbacks_.push_back(callback);
    held_.push_back(std::move(owner));
    return *this;
  }

  // The operators so far. Each engine that is given them keeps them alive.
  [[nodiscard]] std::shared_ptr<const KeelrtOperators> share() const {
    const auto copy = std::make_shared<Operators>(*this);
    copy->raw_ = {sizeof(KeelrtOperators), copy->functions_.data(), copy->functions_.size(), copy->callbacks_.data(),
                  copy->callbacks_.size()};
    return {copy, &copy->raw_};
  }

 private:
  struct Entry {
    std::string domain;
    std::string op_type;
    KernelFactory factory;
  };

  struct State {
    const KeelrtNode* node;
    Kernel kernel;
  };

  static void* create(void* entry, KeelrtCall* call, const KeelrtNode* node) {
    State* state = nullptr;
    detail::report_to(call, [&] { state = new State{node, static_cast<const Entry*>(entry)->factory(*node)}; });
    return state;
  }

  static void run(void* state, KeelrtCall* call, const KeelrtTensor* inputs, size_t count) {
    const State& own = *static_cast<const State*>(state);
    detail::report_to(call,
                      [&] { own.kernel(Call(call, *own.node, {reinterpret_cast<const TensorView*>(inputs), count})); });
  }

  static void destroy(void* state) { delete static_cast<State*>(state); }

  std::vector<KeelrtFunctions> functions_;
  std::vector<KeelrtCallback> callbacks_;
  std::vector<std::shared_ptr<const void>> held_;
  KeelrtOperators raw_{};
};

}  // namespace keelrt
