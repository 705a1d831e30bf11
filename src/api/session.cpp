#include "api/session.h"

#include <algorithm>
#include <array>
#include <utility>

#include "api/inferred_outputs.h"
#include "api/input_parts.h"
#include "api/output_parts.h"
#include "compiler/compile.h"
#include "onnx/strings.h"
#include "tuning/recorded_kernel.h"

namespace keel::api {
namespace {

// Each holds its own copy of the weights.
constexpr size_t kMostVariants = 8;
// Each costs a compilation.
constexpr int kMostWrongGuesses = 16;
// Inputs that decide axes or scales are tiny.
constexpr int64_t kMostValueBytes = 4096;

std::string shapes_of(const Call& call, const Declarations& inputs) {
  std::vector<std::string> parts;
  for (size_t index = 0; index < inputs.size(); ++index) {
    parts.push_back(formatted("\"{}\" {}", inputs.all()[index].name, shape_text(call.input_shape(index))));
  }
  return joined(parts, ", ");
}

}  // namespace

Session::Session(onnx::Model model, Options options)
    : model_(overridden(std::move(model), std::exchange(options.overrides, nullptr))),
      options_(std::move(options)),
      inputs_(model_.graph.inputs, "input"),
      outputs_(model_.graph.outputs, "output") {
  onnx::check_operators(model_);
  const std::optional<InputSpecs> specs = declared_specs(model_.graph);
  chosen_ = choose_backend(options_);
  device_ = chosen_.backend->device();
  const DeviceInfo& device = device_->info();
  info_ = {device.id.c_str(),
           device.name.c_str(),
           chosen_.reason.c_str(),
           device.kernels.c_str(),
           to_string(chosen_.precision).data(),
           inputs().size(),
           outputs().size()};
  why_not_general_ = specs ? "their sizes broadcast, are empty, or differ where the model names them alike"
                           : "the model does not declare their ranks";
  try {
    if (specs) general_ = compile(*specs);
  } catch (const onnx::NeedsInputValues& need) {
    why_not_general_ = need.what();
  }
  if (general_ && output_values_.is_plain())
    inferred_.emplace(api::inferred_outputs(model_.graph, general_->plan()), "output");
}

ModelPlan Session::compile(Module module) const {
  const passes::Precisions precisions(chosen_.precision, options_.node_precisions, module.origins);
  if (!precisions.unmatched().empty()) {
    fail(ErrorCode::InvalidArgument, "a precision is given for \"{}\", but no node has such a name",
         joined(precisions.unmatched(), "\", \""));
  }
  ModelPlan model = compiler::compile(std::move(module), precisions, *chosen_.backend);
  if (tuning::follow(model.plan, options_.choices)) has_tactics_ = true;
  return model;
}

std::unique_ptr<runtime::Engine> Session::compile(const InputSpecs& specs) const {
  return std::make_unique<runtime::Engine>(compile(imported(specs)), device_);
}

Module Session::imported(const InputSpecs& specs) const {
  return onnx::import_model(model_, specs.inputs, specs.symbol_count, specs.rank_guesses);
}

void Session::forget_bindings() {
  if (general_) general_->forget_bindings();
  for (const auto& variant : *variants_) variant->engine->forget_bindings();
}

void Session::run(std::span<const KeelrtTensor> inputs, std::span<KeelrtTensor> outputs,
                  std::vector<runtime::StepTiming>* timings, const Watchers& watchers) {
  if (const std::shared_ptr<Session> other = defaults_.session_for(inputs))
    return other->run(inputs, outputs, timings, watchers);
  const onnx::RunStrings strings(*model_.strings);
  if (input_values_.is_plain() && output_values_.is_plain()) return run_parts(inputs, outputs, timings, watchers);
  OutputParts results(output_values_, outputs_, outputs);
  run_parts(InputParts(input_values_, inputs).all(), results.all(), timings, watchers);
  results.deliver();
}

void Session::run_parts(std::span<const KeelrtTensor> inputs, std::span<KeelrtTensor> outputs,
                        std::vector<runtime::StepTiming>* timings, const Watchers& watchers) {
  Call call(inputs_, inputs, outputs_, outputs, *device_);
  call.watch(watchers);
  try {
    if (!general_ || !general_->run(call, timings)) run_variant(call, timings);
  } catch (const Error& error) {
    // The model loaded, so a node that objects now objects to these inputs.
    if (!error.names_node() || (error.code() != ErrorCode::InvalidModel && error.code() != ErrorCode::InvalidArgument))
      throw;
    fail(ErrorCode::InvalidArgument, "{}. The inputs' shapes are: {}", error.what(), shapes_of(call, inputs_));
  }
  call.commit();
}

void Session::run_variant(Call& call, std::vector<runtime::StepTiming>* timings) {
  const auto serves = [&](const Variant& variant) {
    if (timings != nullptr) timings->clear();
    if (!has_values_of(variant, call)) return false;
    if (call.watchers().variant_specs != nullptr) *call.watchers().variant_specs = variant.specs;
    return variant.engine->run(call, timings);
  };
  const std::shared_ptr<const Variants> known = [&] {
    const std::scoped_lock lock(variants_mutex_);
    return variants_;
  }();
  if (std::ranges::any_of(*known, [&](const auto& variant) { return serves(*variant); })) return;
  for (const bool fixes_all : {false, true}) {
    std::optional<onnx::RankGuesses> guesses = onnx::RankGuesses();
    for (int wrong = 0; guesses && wrong <= kMostWrongGuesses; ++wrong) {
      const std::shared_ptr<const Variant> variant = compile_variant(call, fixes_all, *guesses);
      if (!variant) break;
      call.take_rank_guesses();
      if (!serves(*variant)) {
        guesses = call.take_rank_guesses();
        continue;
      }
      remember(variant);
      options_.notify(formatted("this run compiled a plan for its inputs ({}), because {}", shapes_of(call, inputs_),
                                wrong > 0 ? "their values give a tensor another rank" : why_not_general_));
      return;
    }
    if (guesses && !guesses->empty())
      fail(ErrorCode::Unsupported, "the data decides more than {} ranks, or changes one within a loop",
           kMostWrongGuesses);
  }
  fail(ErrorCode::Unsupported, "no plan serves these inputs: {}", why_not_general_);
}

std::shared_ptr<const Session::Variant> Session::compile_variant(const Call& call, bool fixes_all,
                                                                 const onnx::RankGuesses& guesses) {
  onnx::check_files_unchanged(model_);
  InputSpecs specs = specs_for(model_.graph, [&](size_t index) { return call.input_shape(index); }, fixes_all);
  specs.rank_guesses = guesses;
  Variant variant;
  while (!variant.engine) {
    try {
      variant.engine = compile(specs);
    } catch (const onnx::NeedsInputValues& need) {
      if (need.inputs.empty() && !fixes_all) return nullptr;
      const auto is_too_large = [&](int index) { return bytes_needed(call.tensor(index)) > kMostValueBytes; };
      if (need.inputs.empty() || std::ranges::any_of(need.inputs, is_too_large)) throw;
      for (const int index : need.inputs) {
        const std::span<const int64_t> shape = call.input_shape(index);
        const Tensor value(specs.inputs[index].type.dtype, {shape.begin(), shape.end()});
        copier_.copy(*device_, {value.data(), false}, call.input(index), std::ssize(value.bytes()));
        specs.inputs[index] = {{value.dtype(), Shape(shape.begin(), shape.end())}, value};
        variant.values.emplace_back(index, value);
      }
    }
  }
  variant.specs = std::move(specs);
  return std::make_shared<const Variant>(std::move(variant));
}

bool Session::has_values_of(const Variant& variant, const Call& call) {
  return std::ranges::all_of(variant.values, [&](const auto& entry) {
    const auto& [index, value] = entry;
    if (!std::ranges::equal(call.input_shape(index), value.shape())) return false;
    std::array<char, kMostValueBytes> given{};
    copier_.copy(*device_, {given.data(), false}, call.input(index), std::ssize(value.bytes()));
    return value.bytes() == std::string_view(given.data(), value.bytes().size());
  });
}

void Session::remember(const std::shared_ptr<const Variant>& variant) {
  const std::scoped_lock lock(variants_mutex_);
  Variants newest_first{variant};
  std::copy_n(variants_->begin(), std::min(variants_->size(), kMostVariants - 1), std::back_inserter(newest_first));
  variants_ = std::make_shared<const Variants>(std::move(newest_first));
}

}  // namespace keel::api
