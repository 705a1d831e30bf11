#include "session/variants.h"

#include <algorithm>
#include <array>
#include <utility>

#include "frontend/call_journal.h"
#include "session/session.h"

namespace keel::session {

struct Variants::Variant {
  std::vector<std::pair<size_t, Tensor>> values;  // of the inputs that it was compiled with
  InputSpecs specs;
  std::unique_ptr<runtime::Engine> engine;
};

bool Variants::run(Call& call, std::vector<runtime::StepTiming>* timings) {
  const std::shared_ptr<const List> variants = known();
  for (const auto& variant : *variants) {
    if (serves(*variant, call, timings)) return true;
    if (call.is_refuted_by_data()) return false;
  }
  if (!compiles_more_) return false;
  for (const bool fixes_all : {false, true}) {
    if (run_new(call, fixes_all, timings)) return true;
    if (call.is_refuted_by_data()) return false;
  }
  compiles_more_ = false;
  return false;
}

void Variants::forget_bindings() {
  for (const auto& variant : *newest_first_) variant->engine->forget_bindings();
}

void Variants::release_memory() {
  const std::shared_ptr<const List> variants = known();
  for (const auto& variant : *variants) variant->engine->release_memory();
}

void Variants::forget_plans() {
  const std::scoped_lock lock(mutex_);
  newest_first_ = std::make_shared<const List>();
  compiles_more_ = true;
}

bool Variants::serves(const Variant& variant, Call& call, std::vector<runtime::StepTiming>* timings) {
  if (timings != nullptr) timings->clear();
  for (const auto& [index, value] : variant.values) {
    if (!std::ranges::equal(call.input_shape(index), value.shape())) return false;
    std::array<char, kMostFixedBytes> given{};
    copy_input(call, index, given.data(), std::ssize(value.bytes()));
    if (value.bytes() != std::string_view(given.data(), value.bytes().size())) return false;
  }
  if (call.watchers().variant_specs != nullptr) *call.watchers().variant_specs = variant.specs;
  CallJournal::rewind();
  return variant.engine->run(call, timings);
}

bool Variants::run_new(Call& call, bool fixes_all, std::vector<runtime::StepTiming>* timings) {
  const std::shared_ptr<const Variant> variant = compile(call, fixes_all);
  if (!variant) return false;
  const bool has_served = serves(*variant, call, timings);
  if (has_served || call.is_refuted_by_data()) remember(variant);
  if (has_served) session_.notify_compiled(call);
  return has_served;
}

std::shared_ptr<const Variants::Variant> Variants::compile(const Call& call, bool fixes_all) {
  session_.source().check_unchanged();
  InputSpecs specs = specs_for(session_.signature_, [&](size_t index) { return call.input_shape(index); }, fixes_all);
  Variant variant;
  while (!variant.engine) {
    try {
      variant.engine = session_.compile(specs);
    } catch (const NeedsInputValues& need) {
      const auto is_too_large = [&](int index) { return bytes_needed(call.tensor(index)) > kMostFixedBytes; };
      if (need.inputs.empty() || std::ranges::any_of(need.inputs, is_too_large)) return nullptr;
      for (const int index : need.inputs) {
        const std::span<const int64_t> shape = call.input_shape(index);
        const Tensor value(specs.inputs[index].type.dtype, {shape.begin(), shape.end()});
        copy_input(call, index, value.data(), std::ssize(value.bytes()));
        specs.inputs[index] = {{value.dtype(), Shape(shape.begin(), shape.end())}, value};
        variant.values.emplace_back(index, value);
      }
    }
  }
  variant.specs = std::move(specs);
  return std::make_shared<const Variant>(std::move(variant));
}

void Variants::copy_input(const Call& call, size_t index, void* to, int64_t bytes) {
  session_.copier_.copy(session_.device(), {to, false}, call.input(index), bytes);
}

std::shared_ptr<const Variants::List> Variants::known() {
  const std::scoped_lock lock(mutex_);
  return newest_first_;
}

void Variants::remember(const std::shared_ptr<const Variant>& variant) {
  const std::scoped_lock lock(mutex_);
  List list{variant};
  std::copy_n(newest_first_->begin(), std::min(newest_first_->size(), most_ - 1), std::back_inserter(list));
  if (list.size() == most_) compiles_more_ = false;
  newest_first_ = std::make_shared<const List>(std::move(list));
}

}  // namespace keel::session
