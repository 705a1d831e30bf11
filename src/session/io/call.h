// The tensors of one call through the C API, as the runtime wants them.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "runtime/engine.h"
#include "session/io/input_specs.h"
#include "session/io/output_memory.h"
#include "session/io/signature.h"
#include "source/pieces.h"

struct KeelrtOwner {
  std::shared_ptr<const void> memory;
  std::string text;
};

namespace keel::session {

// Allocates for the tensor's type, shape and location. Host memory is pinned, if that is asked for and there is any.
void allocate(KeelrtTensor& tensor, Device& device, bool pins = false);
void allocate(KeelrtTensor& tensor, const OutputMemory& memory);

// Who looks into a run.
struct Watchers {
  runtime::SegmentProbe* probe = nullptr;
  runtime::RunTimes* times = nullptr;
  std::optional<InputSpecs>* variant_specs = nullptr;  // set before each plan but the general one starts
  void (*before_pieces)() = nullptr;                   // called if no one plan serves the run
  const PieceInspector* on_piece = nullptr;
};

// Checks the tensors when it is made. Unless commit() is called, it releases the outputs that it allocated.
class Call final : public runtime::Request {
 public:
  Call(const Declarations& declared_inputs, std::span<const KeelrtTensor> inputs, const Declarations& declared_outputs,
       std::span<KeelrtTensor> outputs, const OutputMemory& memory);
  ~Call() override;
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  void watch(const Watchers& watchers) { watchers_ = watchers; }
  [[nodiscard]] const Watchers& watchers() const { return watchers_; }
  void commit() { allocated_.clear(); }

  [[nodiscard]] const KeelrtTensor& tensor(size_t index) const { return inputs_[input_places_[index]]; }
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
  [[nodiscard]] bool wants_output(size_t index) const override { return output_places_[index] != Places::kAbsent; }
  runtime::Memory output(size_t index, DType dtype, std::span<const int64_t> shape) override;
  [[nodiscard]] size_t callers_input_count() const override { return inputs_.size(); }
  [[nodiscard]] std::span<const char> callers_input(size_t index) const override;
  [[nodiscard]] std::string output_name(size_t index) const override { return declared_outputs_.all()[index].name; }
  [[nodiscard]] runtime::SegmentProbe* probe() override { return watchers_.probe; }
  [[nodiscard]] runtime::RunTimes* times() override { return watchers_.times; }
  void refute(const Guard& assumption) override { is_refuted_by_data_ = assumption.condition.depends_on_data(); }
  // Whether a plan has stopped at a wrong guess of a rank, which no plan for these input shapes would get right.
  [[nodiscard]] bool is_refuted_by_data() const { return is_refuted_by_data_; }

 private:
  void check_room(const KeelrtTensor& buffer, size_t output, DType dtype, std::span<const int64_t> shape) const;

  const Declarations& declared_inputs_;
  std::span<const KeelrtTensor> inputs_;
  const Declarations& declared_outputs_;
  std::span<KeelrtTensor> outputs_;
  const OutputMemory& memory_;
  Places input_places_, output_places_;
  bool is_refuted_by_data_ = false;
  std::vector<KeelrtTensor*> allocated_;
  Watchers watchers_;
};

}  // namespace keel::session
