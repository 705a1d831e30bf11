#include "piecewise/nested_nodes.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <limits>

#include "base/checked.h"
#include "frontend/call_journal.h"
#include "onnx/import/callbacks.h"
#include "onnx/import/registry.h"
#include "onnx/operators/control/item_loop.h"
#include "piecewise/interpreter.h"
#include "piecewise/sequences.h"
#include "reference/evaluate.h"

namespace keel::piecewise {
namespace {

// One node while the host runs it.
struct Driven {
  [[nodiscard]] const onnx::NodeProto& node() const { return names.body.nodes()[index]; }
  [[nodiscard]] Workspace& workspace() const { return interpreter.workspace(); }
  [[nodiscard]] Datum input(size_t number) const { return number < inputs.size() ? inputs[number] : Datum(); }
  [[nodiscard]] bool has_input(size_t number) const { return input(number).form.container != Container::Nothing; }

  template <class T>
  [[nodiscard]] T attribute(std::string_view name, std::optional<T> otherwise = std::nullopt) const {
    const auto found = std::ranges::find(node().attributes, name, &onnx::Attribute::name);
    if (found == node().attributes.end() && otherwise) return *otherwise;
    if (found == node().attributes.end() || !std::holds_alternative<T>(found->value))
      fail(ErrorCode::InvalidModel, "the attribute \"{}\" is missing or has the wrong type", name);
    return std::get<T>(found->value);
  }

  [[nodiscard]] Body& body(std::string_view name) const {
    return names.body.nested(index, *attribute<onnx::GraphAttribute>(name));
  }

  [[nodiscard]] int64_t number_in(const Datum& datum, DType dtype) const {
    const Array& array = datum.tensor();
    if (checked_product(array.shape) != 1)
      fail(ErrorCode::InvalidArgument, "a value that must hold one element has shape {}", shape_text(array.shape));
    return workspace().read(array).cast(dtype).integers()[0];
  }
  [[nodiscard]] bool is_true(const Datum& condition) const { return number_in(condition, DType::Bool) != 0; }

  // A value that is constant only before the first iteration would cost a piece of its own.
  [[nodiscard]] Datum in_memory(Datum datum) const {
    for (Array& part : datum.parts) part = workspace().in_memory(part);
    return datum;
  }

  Interpreter& interpreter;
  const Names& names;
  size_t index = 0;
  Data inputs;
};

// The values that iterations give for one scan output, along a new first axis.
class ScanOutput {
 public:
  void append(Workspace& workspace, const Datum& value) {
    const Array& array = value.tensor();
    if (count_ > 0 && array.shape != shape_) {
      fail(ErrorCode::InvalidArgument, "the shape of a scan output changed from {} to {} in iteration {}",
           shape_text(shape_), shape_text(array.shape), count_);
    }
    shape_ = array.shape;
    is_text_ = value.form.is_text;
    rows_.append(workspace, array);
    ++count_;
  }

  // After at least one iteration.
  [[nodiscard]] Datum finish() const {
    Sizes shape{count_};
    shape.insert(shape.end(), shape_.begin(), shape_.end());
    Array all = rows_.all(std::move(shape));
    all.varying[0] = true;
    return tensor_datum(std::move(all), is_text_);
  }

 private:
  ArrayAppender rows_;
  Sizes shape_;
  bool is_text_ = false;
  int64_t count_ = 0;
};

// For the outputs of a body from `first` on.
std::vector<ScanOutput> scan_outputs(const Body& body, size_t first) {
  const std::vector<Declaration>& outputs = body.graph().outputs;
  if (outputs.size() < first) fail(ErrorCode::InvalidModel, "its body has too few outputs");
  return std::vector<ScanOutput>(outputs.size() - first);
}

// One scan output of a loop that had no iteration. `inferred` completes its declaration, and may be null.
Datum empty_scan_output(Workspace& workspace, const Declaration& declared, const InferredOutput* inferred) {
  Sizes shape{0};
  if (declared.shape) {
    for (const DeclaredDim& axis : *declared.shape) shape.push_back(std::max<int64_t>(axis.size, 0));
  } else if (inferred != nullptr) {
    for (const Dim& size : inferred->type.shape) shape.push_back(size.is_constant() ? size.value() : 0);
  }
  if (inferred != nullptr) return tensor_datum(workspace.allocate(inferred->type.dtype, shape), inferred->is_text);
  const int64_t type = declared.element_type;
  const bool is_text = type == kStringType;
  DType dtype = is_text ? DType::I64 : DType::F32;
  if (!is_text && type != 0) dtype = element_type(type);
  return tensor_datum(workspace.allocate(dtype, std::move(shape)), is_text);
}

// The body's last `count` outputs. `inputs` are such as its first iteration would have had.
Data empty_scan_outputs(const Driven& node, Body& body, size_t count, Data inputs) {
  const auto declared = std::span(body.graph().outputs).last(count);
  const auto is_whole = [](const Declaration& each) { return each.shape && each.element_type != 0; };
  InferredOutputs inferred;
  if (!std::ranges::all_of(declared, is_whole))
    inferred = node.interpreter.infer_nested(body, std::move(inputs), node.names);
  Data outputs;
  for (const Declaration& each : declared) {
    const auto found = inferred.find(each.name);
    outputs.push_back(empty_scan_output(node.workspace(), each, found != inferred.end() ? &found->second : nullptr));
  }
  return outputs;
}

Data finished(const std::vector<ScanOutput>& stacks) {
  Data outputs;
  for (const ScanOutput& stack : stacks) outputs.push_back(stack.finish());
  return outputs;
}

Data drive_if(const Driven& node) {
  return node.interpreter.run_nested(node.body(node.is_true(node.input(0)) ? "then_branch" : "else_branch"), {},
                                     node.names);
}

Data drive_loop(const Driven& node) {
  Workspace& workspace = node.workspace();
  Body& body = node.body("body");
  Data carried;
  for (size_t i = 2; i < node.inputs.size(); ++i) carried.push_back(node.in_memory(node.inputs[i]));
  std::vector<ScanOutput> scanned = scan_outputs(body, 1 + carried.size());
  // A sequence that only grows starts each iteration empty, which spares a copy of all that came before.
  const std::vector<onnx::Growth> growth = onnx::growth_in(body.graph(), carried.size());
  std::map<size_t, SequenceWriter> grown;
  const auto set_aside = [&](size_t i) {
    if (growth[i].inserts && carried[i].is_sequence())
      grown[i].append(workspace, std::exchange(carried[i], {{Container::Tuple}, {}}));
  };
  for (size_t i = 0; i < carried.size(); ++i) set_aside(i);

  const int64_t most_trips =
      node.has_input(0) ? node.number_in(node.inputs[0], DType::I64) : std::numeric_limits<int64_t>::max();
  const bool is_for_loop = node.has_input(0) && !node.has_input(1);
  const int given_rank = node.has_input(1) ? static_cast<int>(node.inputs[1].tensor().shape.size()) : 0;
  const auto [counter_rank, condition_rank] = onnx::control_ranks(body.graph(), given_rank);
  const Datum going = tensor_datum(constant_array(Tensor::of<uint8_t>(DType::Bool, Sizes(condition_rank, 1), {1})));
  bool continues = !node.has_input(1) || node.is_true(node.inputs[1]);
  const Sizes counter_shape(counter_rank, 1);
  const auto counter = [&](int64_t trip) { return Tensor::of<int64_t>(DType::I64, counter_shape, {trip}); };
  int64_t trip = 0;
  for (; continues && trip < most_trips; ++trip) {
    Data inputs{tensor_datum(workspace.write(counter(trip))), going};
    std::ranges::move(carried, std::back_inserter(inputs));
    Data outputs = node.interpreter.run_nested(body, std::move(inputs), node.names);
    continues = is_for_loop || node.is_true(outputs[0]);
    for (size_t i = 0; i < carried.size(); ++i) {
      carried[i] = std::move(outputs[1 + i]);
      set_aside(i);
    }
    for (size_t i = 0; i < scanned.size(); ++i) scanned[i].append(workspace, outputs[1 + carried.size() + i]);
  }
  for (const auto& [i, sequence] : grown) carried[i] = sequence.finish(workspace);
  Data first_inputs{tensor_datum(constant_array(counter(0))), going};
  first_inputs.insert(first_inputs.end(), carried.begin(), carried.end());
  std::ranges::move(
      trip > 0 ? finished(scanned) : empty_scan_outputs(node, body, scanned.size(), std::move(first_inputs)),
      std::back_inserter(carried));
  return carried;
}

// Moves the axis along which one of Scan's inputs runs to the front, or the first axis of an output to its place.
Datum in_scan_order(const Driven& node, std::string_view role, size_t number, Datum datum) {
  const auto listed = [&](std::string_view what) {
    const auto all = node.attribute<onnx::Integers>(formatted("scan_{}_{}", role, what), onnx::Integers());
    return number < all.size() ? all[number] : 0;
  };
  const Sizes shape = datum.tensor().shape;
  const int rank = static_cast<int>(shape.size());
  const int axis = onnx::to_axis(listed("axes"), rank);
  const bool is_reversed = listed("directions") != 0;
  if (axis == 0 && !is_reversed) return node.in_memory(std::move(datum));
  const int from = role == "input" ? axis : 0;
  Sizes strides = evaluate(dense_strides(Shape(shape.begin(), shape.end())), {});
  const int64_t offset = is_reversed ? std::max<int64_t>(shape[from] - 1, 0) * strides[from] : 0;
  if (is_reversed) strides[from] = -strides[from];
  const std::vector<int> order = moving_axis(rank, from, axis - from);
  datum.parts[0] = node.workspace().write(reference::strided_copy(
      node.workspace().read(datum.parts[0]), permuted(shape, order), permuted(strides, order), offset));
  return datum;
}

Data drive_scan(const Driven& node) {
  Body& body = node.body("body");
  const auto count = node.attribute<int64_t>("num_scan_inputs");
  if (count < 1 || count > std::ssize(node.inputs)) fail(ErrorCode::InvalidModel, "num_scan_inputs is {}", count);
  Data states;
  Data scanned;
  for (const Datum& input : node.inputs) {
    if (std::ssize(states) + count < std::ssize(node.inputs)) {
      states.push_back(node.in_memory(input));
      continue;
    }
    scanned.push_back(in_scan_order(node, "input", scanned.size(), input));
    const int64_t first = scanned.front().tensor().shape[0];
    if (const int64_t last = scanned.back().tensor().shape[0]; last != first)
      fail(ErrorCode::InvalidArgument, "its scanned inputs have the lengths {} and {}", first, last);
  }
  std::vector<ScanOutput> stacks = scan_outputs(body, states.size());
  const size_t state_count = states.size();
  const int64_t trips = scanned[0].tensor().shape[0];
  const auto with_rows = [&](Data inputs, int64_t trip) {
    for (const Datum& input : scanned) {
      const Array& all = input.tensor();
      const Sizes shape(all.shape.begin() + 1, all.shape.end());
      // Without rows, only their type is needed.
      inputs.push_back(tensor_datum(
          trips > 0 ? all.view(trip * checked_product(shape), shape) : Array{all.dtype, shape}, input.form.is_text));
    }
    return inputs;
  };
  for (int64_t trip = 0; trip < trips; ++trip) {
    states = node.interpreter.run_nested(body, with_rows(std::move(states), trip), node.names);
    for (size_t i = 0; i < stacks.size(); ++i) stacks[i].append(node.workspace(), states[state_count + i]);
    states.resize(state_count);
  }
  const Data outputs =
      trips > 0 ? finished(stacks) : empty_scan_outputs(node, body, stacks.size(), with_rows(states, 0));
  for (size_t i = 0; i < outputs.size(); ++i) states.push_back(in_scan_order(node, "output", i, outputs[i]));
  return states;
}

Data drive_sequence_map(const Driven& node) {
  Workspace& workspace = node.workspace();
  Body& body = node.body("body");
  const int64_t length = SequenceReader(workspace, node.input(0)).length();
  std::map<size_t, SequenceReader> readers;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!node.inputs[i].is_sequence()) continue;
    const int64_t its_length = readers.try_emplace(i, workspace, node.inputs[i]).first->second.length();
    if (its_length != length)
      fail(ErrorCode::InvalidArgument, "its sequences have the lengths {} and {}", length, its_length);
  }
  std::vector<SequenceWriter> writers(body.graph().outputs.size());
  for (int64_t position = 0; position < length; ++position) {
    Data inputs = node.inputs;
    for (const auto& [i, reader] : readers) inputs[i] = reader.at(position);
    const Data outputs = node.interpreter.run_nested(body, std::move(inputs), node.names);
    for (size_t i = 0; i < writers.size(); ++i)
      writers[i].append(workspace, tensor_datum(outputs[i].tensor(), outputs[i].form.is_text));
  }
  Data results;
  for (const SequenceWriter& writer : writers) results.push_back(writer.finish(workspace));
  return results;
}

Data drive_sequence_at(const Driven& node) {
  return {SequenceReader(node.workspace(), node.input(0)).at(node.number_in(node.input(1), DType::I64))};
}

Data drive_call(Driven node, const onnx::FunctionProto& function) {
  node.inputs.resize(std::max(node.inputs.size(), function.body.inputs.size()));
  return node.interpreter.run_nested(node.names.body.called(node.index, function), std::move(node.inputs), node.names);
}

Data drive_callback(const Driven& node) {
  const auto start = std::chrono::steady_clock::now();
  runtime::StepTiming step{.kernel = "host " + onnx::callback_step_name(node.node()),
                           .origins = {onnx::origin_of(node.node())},
                           .on_host = true};
  std::vector<Tensor> inputs;
  std::vector<int64_t> types;
  for (const Datum& input : node.inputs) {
    types.push_back(0);
    if (input.form.container == Container::Nothing) continue;
    const Tensor& tensor = inputs.emplace_back(node.workspace().read(input.tensor()).in_memory());
    types.back() = input.form.is_text ? kStringType : static_cast<int64_t>(tensor.dtype());
    step.bytes += static_cast<double>(tensor.bytes().size());
  }
  const auto kernel = node.interpreter.model().callbacks->kernel_for(node.node(), types);
  const CallbackResults results = CallJournal::call(*kernel, inputs, false);
  Data outputs(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const CallbackOutput& output = kernel->outputs[i];
    if (!output.is_used) continue;
    Array array = node.workspace().write(results[i]);
    for (size_t axis = 0; axis < array.shape.size(); ++axis)
      array.varying[axis] = !output.shape || output.shape->at(axis) < 0;
    step.bytes += static_cast<double>(array.bytes());
    outputs[i] = tensor_datum(std::move(array), output.element_type == kStringType);
  }
  step.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  node.interpreter.note_host_step(kernel.get(), std::move(step));
  return outputs;
}

struct Driver {
  std::string_view op_type;
  Data (*run)(const Driven& node);
  bool repeats = false;
};

// Null if the node has none.
const Driver* driver_of(const onnx::NodeProto& node) {
  static constexpr auto kDrivers = std::to_array<Driver>({
      {"If", drive_if},
      {"Loop", drive_loop, true},
      {"Scan", drive_scan, true},
      {"SequenceAt", drive_sequence_at},
      {"SequenceMap", drive_sequence_map, true},
  });
  const auto* found = std::ranges::find(kDrivers, node.op_type, &Driver::op_type);
  return node.domain.empty() && found != kDrivers.end() ? found : nullptr;
}

}  // namespace

bool can_be_driven(const onnx::Model& model, const Body& body, size_t index) {
  if (index == body.nodes().size()) return false;
  const onnx::NodeProto& node = body.nodes()[index];
  if (onnx::find_function(model.functions, node) != nullptr || calls_back(model.callbacks.get(), node)) return true;
  // The Scan of opset 8 has a batch axis and lengths, and is another operator in all but its name.
  return driver_of(node) != nullptr && (node.op_type != "Scan" || body.opset() >= 9);
}

bool is_loop(const onnx::NodeProto& node) {
  const Driver* driver = driver_of(node);
  return driver != nullptr && driver->repeats;
}

Data drive(Interpreter& interpreter, const Names& names, size_t index) {
  Driven driven{interpreter, names, index};
  const onnx::NodeProto& node = driven.node();
  try {
    for (const std::string_view name : node.inputs) driven.inputs.push_back(names.at(name));
    if (calls_back(interpreter.model().callbacks.get(), node)) return drive_callback(driven);
    const onnx::FunctionProto* function = onnx::find_function(interpreter.model().functions, node);
    return function != nullptr ? drive_call(std::move(driven), *function) : driver_of(node)->run(driven);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::Cancelled) throw;
    throw error.at_node(to_string(onnx::origin_of(node)));
  }
}

}  // namespace keel::piecewise
