#include "piecewise/interpreter.h"

#include <algorithm>

#include "base/cancel.h"
#include "frontend/declared_parts.h"
#include "onnx/import/declared_items.h"
#include "onnx/import/scope.h"
#include "piecewise/nested_nodes.h"
#include "piecewise/sequences.h"

namespace keel::piecewise {
namespace {

class PieceRequest final : public runtime::Request {
 public:
  // The outputs go to `caller`, or without one into the workspace.
  PieceRequest(const std::vector<Array>& inputs, size_t output_count, Workspace& workspace, runtime::Request* caller)
      : outputs(output_count), inputs_(inputs), workspace_(workspace), caller_(caller) {}

  [[nodiscard]] std::span<const int64_t> input_shape(size_t index) const override { return inputs_[index].shape; }
  [[nodiscard]] runtime::Memory input(size_t index) const override { return {inputs_[index].memory.get(), true}; }
  [[nodiscard]] bool wants_output(size_t index) const override {
    return caller_ == nullptr || caller_->wants_output(index);
  }
  runtime::Memory output(size_t index, DType dtype, std::span<const int64_t> shape) override {
    if (caller_ != nullptr) return caller_->output(index, dtype, shape);
    outputs[index] = workspace_.allocate(dtype, {shape.begin(), shape.end()});
    return {outputs[index].memory.get(), true};
  }
  [[nodiscard]] size_t callers_input_count() const override {
    return caller_ != nullptr ? caller_->callers_input_count() : 0;
  }
  [[nodiscard]] std::span<const char> callers_input(size_t index) const override {
    return caller_->callers_input(index);
  }
  [[nodiscard]] bool has_callers_inputs() const override { return false; }
  [[nodiscard]] std::string output_name(size_t index) const override {
    return caller_ != nullptr ? caller_->output_name(index) : Request::output_name(index);
  }
  void refute(const Guard& assumption) override { refuted = assumption; }
  [[nodiscard]] runtime::SegmentProbe* probe() override { return its_probe; }
  [[nodiscard]] runtime::RunTimes* times() override { return its_times ? &*its_times : nullptr; }

  std::vector<Array> outputs;
  Guard refuted;  // its condition stays 0 if the inputs' shapes alone do not fit
  runtime::SegmentProbe* its_probe = nullptr;
  std::optional<runtime::RunTimes> its_times;

 private:
  const std::vector<Array>& inputs_;
  Workspace& workspace_;
  runtime::Request* caller_;
};

// An optional has one more tensor, its last, which is empty if it has no value.
Datum datum_from(Workspace& workspace, const onnx::Form& form, bool is_optional, std::vector<Array> parts) {
  if (is_optional && parts.back().shape[0] == 0) return {};
  if (is_optional) parts.pop_back();
  // An input sequence may have a third part, which only tells what its table does.
  if (form.container == Container::Sequence) parts.resize(2);
  return normalised(workspace, {form, std::move(parts)});
}

Names names_at_start(Body& body, Data inputs, const Names& outer) {
  const onnx::GraphProto& graph = body.graph();
  onnx::check_input_count(graph.inputs.size(), inputs.size());
  Names names{body, &outer};
  for (size_t i = 0; i < inputs.size(); ++i) names.values[graph.inputs[i].name] = std::move(inputs[i]);
  return names;
}

}  // namespace

void Interpreter::run_model(Body& body) {
  const runtime::Request& request = setting_.request;
  Names names{body};
  for (const auto& [whole, first_part, part_count] : wholes_of(body.graph().inputs)) {
    std::vector<Array> parts;
    for (size_t index = first_part; index < first_part + part_count; ++index) {
      const Declaration& declared = body.graph().inputs[index];
      const std::span<const int64_t> shape = request.input_shape(index);
      Array& part = parts.emplace_back(
          workspace_.borrow(element_type(declared.element_type), {shape.begin(), shape.end()}, request.input(index)));
      for (size_t axis = 0; axis < shape.size(); ++axis)
        part.varying[axis] = !declared.shape || (axis < declared.shape->size() && (*declared.shape)[axis].size < 0);
    }
    names.values[whole->name] =
        datum_from(workspace_, onnx::declared_form(*whole), whole->is_optional, std::move(parts));
  }
  if (runtime::RunTimes* times = setting_.request.times()) *times = {};
  run_steps(names);
}

Data Interpreter::run_nested(Body& body, Data inputs, const Names& outer) {
  check_cancelled();
  Names names = names_at_start(body, std::move(inputs), outer);
  run_steps(names);
  Data outputs;
  for (const Declaration& output : body.graph().outputs) outputs.push_back(names.at(output.name));
  return outputs;
}

InferredOutputs Interpreter::infer_nested(Body& body, Data inputs, const Names& outer) {
  return infer_outputs(setting_.host, setting_.model_nodes, workspace_, names_at_start(body, std::move(inputs), outer));
}

void Interpreter::note_host_step(const void* subject, runtime::StepTiming step) const {
  if (runtime::SegmentProbe* probe = setting_.request.probe()) probe->note_host_step(subject, step);
  if (runtime::RunTimes* times = setting_.request.times()) {
    times->submit_seconds += step.seconds;
    times->device_seconds += step.seconds;
  }
  if (setting_.timings != nullptr) setting_.timings->push_back(std::move(step));
}

void Interpreter::run_steps(Names& names) {
  for (size_t step = 0; step < names.body.steps();) step = run_from(names, step);
}

Interpreter::Outcome Interpreter::run_at(Site& site, Names& names, size_t start, const onnx::RankGuesses* guesses) {
  // A loop that has been compiled whole this often costs less when the host drives it.
  constexpr size_t kMostLoopPieces = 8;
  const auto is_final = [&](const Outcome& outcome) {
    return !outcome.refuted || (guesses != nullptr && outcome.refuted->condition.depends_on_data());
  };
  Fixing fixing = Fixing::Nothing;
  const std::shared_ptr<const Site::Pieces> known = site.pieces();
  std::map<const Array*, Tensor> values_read;
  for (const auto& piece : *known) {
    if (!fits(*piece, names, values_read)) continue;
    if (Outcome outcome = run_piece(piece, names); is_final(outcome)) return outcome;
    fixing = Fixing::ZerosAndOnes;
  }
  if (guesses != nullptr && known->size() >= kMostLoopPieces) return {};
  while (!site.is_driven) {
    const auto piece = compile_piece(setting_.host, setting_.model_nodes, workspace_, names, start, fixing, guesses);
    if (!piece) break;
    has_compiled_ = true;
    site.remember(piece);
    if (Outcome outcome = run_piece(piece, names); is_final(outcome)) return outcome;
    if (guesses != nullptr && fixing == Fixing::AllSizes) break;
    ensure(fixing < Fixing::AllSizes, "a piece does not serve the sizes that it was compiled for");
    fixing = fixing == Fixing::Nothing ? Fixing::ZerosAndOnes : Fixing::AllSizes;
  }
  site.is_driven = true;
  return {};
}

bool Interpreter::run_loop_as_piece(Names& names, size_t start) {
  onnx::RankGuesses guesses;
  while (Site* site = names.body.guessing_site(start, guesses)) {
    const Outcome outcome = run_at(*site, names, start, &guesses);
    if (!outcome.refuted) return outcome.end.has_value();
    // A guess that was right or was changed before, and is wrong now, differs between iterations.
    const std::optional<size_t> wrong = onnx::guess_behind(*outcome.refuted);
    if (!wrong || *wrong < guesses.size()) break;
    guesses.resize(*wrong);
    guesses.push_back(true);
  }
  return false;
}

size_t Interpreter::run_from(Names& names, size_t start) {
  Body& body = names.body;
  if (const std::optional<size_t> end = run_at(body.site(start), names, start, nullptr).end) return *end;
  const onnx::NodeProto& node = body.nodes()[start];
  if (is_loop(node) && run_loop_as_piece(names, start)) return start + 1;
  Data outputs = drive(*this, names, start);
  body.for_each_name_used(start, [&](std::string_view name) {
    if (!body.is_used_from(start + 1, name)) names.values.erase(name);
  });
  for (size_t i = 0; i < std::min(outputs.size(), node.outputs.size()); ++i) {
    if (body.is_used_from(start + 1, node.outputs[i])) names.values[node.outputs[i]] = std::move(outputs[i]);
  }
  return start + 1;
}

bool Interpreter::fits(const Piece& piece, const Names& names, std::map<const Array*, Tensor>& values_read) const {
  const auto fits_part = [&](const PartPattern& pattern, const Array& array) {
    if (!pattern.fits(array)) return false;
    if (!pattern.value) return true;
    if (!values_read.contains(&array)) values_read[&array] = workspace_.read(array);
    return values_read[&array].bytes() == pattern.value->bytes();
  };
  return std::ranges::all_of(piece.inputs, [&](const PieceInput& input) {
    const Datum* datum = names.find(input.name);
    return datum != nullptr && datum->form == input.form && std::ranges::equal(input.parts, datum->parts, fits_part);
  });
}

Interpreter::Outcome Interpreter::run_piece(const std::shared_ptr<const Piece>& shared, Names& names) {
  const Piece& piece = *shared;
  std::vector<Array> inputs;
  for (const PieceInput& input : piece.inputs) {
    const Datum& datum = *names.find(input.name);
    for (size_t part = 0; part < input.parts.size(); ++part) {
      if (!input.parts[part].constant && !input.parts[part].value)
        inputs.push_back(workspace_.in_memory(datum.parts[part]));
    }
  }
  if (piece.run_number) {
    inputs.insert(inputs.begin() + static_cast<int64_t>(*piece.run_number),
                  workspace_.write(Tensor::of<int64_t>(DType::I64, {}, {setting_.run_numbers++})));
  }
  runtime::Request& caller = setting_.request;
  const bool ends_model = piece.end > names.body.nodes().size();
  PieceRequest request(inputs, piece.output_names.size(), workspace_, ends_model ? &caller : nullptr);
  request.its_probe = caller.probe();
  if (caller.times() != nullptr) request.its_times.emplace();
  const size_t steps_timed = setting_.timings != nullptr ? setting_.timings->size() : 0;
  const bool has_run = piece.engine->run(request, setting_.timings);
  setting_.kept_memory.count(shared);
  if (!has_run) {
    if (setting_.timings != nullptr) setting_.timings->resize(steps_timed);
    return {.refuted = std::move(request.refuted)};
  }
  if (request.its_times) {
    caller.times()->submit_seconds += request.its_times->submit_seconds;
    caller.times()->device_seconds += request.its_times->device_seconds;
  }
  if (setting_.inspector != nullptr) inspect(piece, inputs);
  keep_outputs(piece, std::move(request.outputs), names);
  return {.end = piece.end};
}

void Interpreter::inspect(const Piece& piece, const std::vector<Array>& inputs) const {
  const auto run_again = [&](runtime::SegmentProbe& probe) {
    PieceRequest request(inputs, piece.output_names.size(), workspace_, nullptr);
    request.its_probe = &probe;
    ensure(piece.engine->run(request), "a piece does not serve the same inputs twice");
    std::vector<Tensor> outputs;
    for (const Array& output : request.outputs) outputs.push_back(workspace_.read(output));
    return outputs;
  };
  (*setting_.inspector)({piece.module, piece.output_names, run_again});
}

void Interpreter::keep_outputs(const Piece& piece, std::vector<Array> results, Names& names) const {
  for (const PieceInput& input : piece.inputs) {
    if (!names.body.is_used_from(piece.end, input.name)) names.values.erase(input.name);
  }
  size_t next = 0;
  for (const PieceOutput& output : piece.outputs) {
    std::vector<Array> parts;
    for (const std::optional<Array>& constant : output.parts) {
      if (constant) {
        parts.push_back(*constant);
        continue;
      }
      Array& part = parts.emplace_back(std::move(results[next]));
      const Shape& planned = piece.engine->plan().outputs[next++].type.shape;
      for (size_t axis = 0; axis < planned.size(); ++axis) part.varying[axis] = !planned[axis].is_constant();
    }
    names.values[output.name] = datum_from(workspace_, output.form, output.is_optional, std::move(parts));
  }
}

}  // namespace keel::piecewise
