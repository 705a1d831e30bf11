#include "tools/diagnose/explain/runner.h"

#include <utility>

#include "base/percentile.h"
#include "keelrt/values.hpp"

namespace keelrt::diagnose {
namespace {

Tensor pinned_copy(const Engine& engine, const TensorView& from) {
  KeelrtTensor raw = TensorView(from.raw().name, from.dtype(), from.shape(), nullptr, 0).raw();
  raw.data = nullptr;
  detail::check(keelrt_tensor_allocate_pinned(engine.raw(), &raw));
  Tensor to(raw);
  engine.copy(from, to);
  return to;
}

}  // namespace

Runner::Runner(const Engine& engine, std::span<const TensorView> inputs, Placement placement)
    : engine_(engine),
      location_(placement == Placement::Device ? Location::Device : Location::Host),
      reuses_outputs_(std::ranges::all_of(engine.outputs(), holds_numbers, &TensorInfo::dtype)),
      inputs_(inputs.begin(), inputs.end()) {
  const bool pins = placement == Placement::Pinned;
  for (TensorView& input : inputs_) {
    if (holds_numbers(input.dtype()))
      input = held_.emplace_back(pins ? pinned_copy(engine, input) : engine.copy(input, location_));
  }
  const Timer timer;
  std::vector<Tensor> results = engine.run(inputs_, {}, location_);
  first_seconds_ = timer.seconds();
  for (Tensor& result : results) {
    if (holds_numbers(result.dtype()))
      outputs_.push_back(held_.emplace_back(pins ? pinned_copy(engine, result) : std::move(result)));
  }
}

double Runner::bytes() const {
  size_t total = 0;
  for (const Tensor& tensor : held_) total += tensor.size() * size_of(tensor.dtype());
  return static_cast<double>(total);
}

double Runner::run() {
  const Timer timer;
  try {
    reuses_outputs_ ? engine_.run_into(inputs_, outputs_) : static_cast<void>(engine_.run(inputs_, {}, location_));
  } catch (const Error& error) {
    // Random operators can make an output larger than it was the first time.
    if (!std::exchange(reuses_outputs_, false) || error.status() != KEELRT_INVALID_ARGUMENT) throw;
    return run();
  }
  return timer.seconds();
}

void Runner::run_for(double seconds, std::vector<double>& times) {
  constexpr int kMostRuns = 10'000;
  const Timer timer;
  for (int runs = 0; runs == 0 || (runs < kMostRuns && timer.seconds() < seconds); ++runs) times.push_back(run());
}

double Runner::steady_seconds(double seconds) {
  std::vector<double> times;
  for (int turn = 0; turn < 5; ++turn) {
    if (turn == 2) times.clear();
    run_for(turn < 2 ? 0 : seconds / 3, times);
  }
  return keel::median(times);
}

}  // namespace keelrt::diagnose
