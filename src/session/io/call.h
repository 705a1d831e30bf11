// The tensors of one call through the C API, as the runtime wants them.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "piecewise/host.h"
#include "runtime/engine.h"
#include "session/io/input_specs.h"
#include "session/io/output_memory.h"
#include "session/io/signature.h"

struct KeelrtOwner {
  std::shared_ptr<const void> memory;
  std::string text;
};

namespace keel::api {

// Allocates for the tensor's type, shape and location. Host memory is pinned, if that is asked for and there is any.
void allocate(KeelrtTensor& tensor, Device& device, bool pins = false);

// Who looks into a run.
struct Watchers {
  runtime::SegmentProbe* probe = nullptr;
  runtime::RunTimes* times = nullptr;
  std::optional<InputSpecs>* variant_specs = nullptr;  // set before each plan but the general one starts
  void (*before_pieces)() = nullptr;                   // called if no one plan serves the run
  const piecewise::Inspector* on_piece = nullptr;
};

// Checks the tensors when it is made. Unless commit() is called, it releases the outputs that it allocated.
class Call final : public runtime::Request {
 public:
  Call(const Declarations& declared_inputs, std::span<const KeelrtTensor> inputs, const Declarations& declared_outputs,
       std::span<KeelrtTensor> outputs, Device& device, const OutputMemory& host_memory);
  ~Call() override;
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  void watch(const Watchers& watchers) { watchers_ = watchers; }
  [[nodiscard]] const Watchers& watchers() const { return watchers_; }
  void commit() { allocated_.clear(); }

  [[nodiscard]] const KeelrtTensor& tensor(size_t index) const {
    return inputs_in_order_ ? inputs_[index] : *declared_inputs_.find(inputs_, index);
  }
  // For messages.
  [[nodiscard]] std::string input_shapes_text() const;
  // Fails with the inputs' shapes added to the message, if it is a node that objects.
  void blame_inputs(const Error& error) const;

  [[nodiscard]] std::span<const int64_t> input_shape(size_t index) const override {
    return checked_shape_of(tensor(index));
  }
  [[nodiscard]] runtime::Memory input(size_t index) const override {
    const KeelrtTensor& given = tensor(index);
    return {given.data, is_on_device(given)};
  }
  [[nodiscard]] bool wants_output(size_t index) const override {
    return outputs_in_order_ || declared_outputs_.find(outputs_, index) != nullptr;
  }
  runtime::Memory output(size_t index, DType dtype, std::span<const int64_t> shape) override;
  [[nodiscard]] runtime::SegmentProbe* probe() override { return watchers_.probe; }
  [[nodiscard]] runtime::RunTimes* times() override { return watchers_.times; }
  void refute(const Guard& assumption) override { is_refuted_by_data_ = assumption.condition.depends_on_data(); }
  // Whether a plan has stopped at a wrong guess of a rank, which no plan for these input shapes would get right.
  [[nodiscard]] bool is_refuted_by_data() const { return is_refuted_by_data_; }

 private:
  const Declarations& declared_inputs_;
  std::span<const KeelrtTensor> inputs_;
  const Declarations& declared_outputs_;
  std::span<KeelrtTensor> outputs_;
  Device& device_;
  const OutputMemory& host_memory_;
  // Whether each is given, at its place in the model. No name is then looked up.
  bool inputs_in_order_, outputs_in_order_;
  bool is_refuted_by_data_ = false;
  std::vector<KeelrtTensor*> allocated_;
  Watchers watchers_;
};

}  // namespace keel::api
