#include "backends/cuda/patterns/scaled_weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/thread_pool.h"
#include "os/threads.h"
#include "reference/evaluate.h"

namespace keel::cuda {
namespace {

// Weights whose greatest lies between these neither overflow float16 nor lose bits that matter.
constexpr float kLeastGreatest = 0x1p-7F;
constexpr float kMostGreatest = 0x1p15F;

std::vector<float> floats_of(Ref vector, int64_t size, float absent) {
  if (!vector) return std::vector<float>(size, absent);
  const std::vector<double> reals = reference::evaluate_constant(vector).reals();
  return {reals.begin(), reals.end()};
}

// Skips the rounding to 16 bits, so that each weight is rounded only once.
Tensor unrounded(Ref weights) {
  Ref source = weights.unreshaped();
  if (source.as<op::Cast>() != nullptr && source.input(0).dtype() == DType::F32) source = source.input(0);
  return reference::evaluate_constant(source).in_memory().cast(DType::F32);
}

ScaledWeights weights_after_norm(Ref matmul) {
  const Ref norm = matmul.input(0).unreshaped();
  const Ref weights = matmul.input(1);
  const int64_t n = weights.dim(-2).value();
  const int64_t k = weights.dim(-1).value();
  const std::vector<float> scale = floats_of(norm.input(1), k, 1);
  const std::vector<float> shift = floats_of(norm.input(2), k, 0);
  const Tensor source = unrounded(weights);
  const Tensor scaled(DType::F32, {n, k});
  ScaledWeights result{.bias = Tensor(DType::F32, {n})};
  float greatest = 0;
  for (int64_t row = 0; row < n; ++row) {
    const std::span<const float> from = source.elements<float>().subspan(row * k, k);
    const std::span<float> to = scaled.elements<float>().subspan(row * k, k);
    const auto dot = [&](const std::vector<float>& with) {
      return std::transform_reduce(from.begin(), from.end(), with.begin(), 0.0);
    };
    const auto mean = static_cast<float>(norm.as<op::Norm>()->centred ? dot(scale) / static_cast<double>(k) : 0);
    result.bias.elements<float>()[row] = static_cast<float>(dot(shift));
    std::ranges::transform(from, scale, to.begin(), [mean](float w, float factor) { return (w * factor) - mean; });
    greatest = std::transform_reduce(
        to.begin(), to.end(), greatest, [](float a, float b) { return std::max(a, b); },
        [](float w) { return std::isfinite(w) ? std::abs(w) : 0; });
  }
  if (std::isnormal(greatest) && (greatest < kLeastGreatest || greatest > kMostGreatest)) {
    result.factor = std::ldexp(1.0F, std::ilogb(greatest));
    for (float& w : scaled.elements<float>()) w /= result.factor;
  }
  result.weights = scaled.cast(weights.dtype());
  return result;
}

}  // namespace

std::vector<ScaledWeights> weights_after_norms(const std::vector<Ref>& matmuls) {
  // Each thread holds up to three float32 copies of a matrix.
  constexpr int64_t kMostWeightsAtOnce = int64_t{1} << 25;
  int64_t largest = 1;
  for (const Ref& matmul : matmuls) largest = std::max(largest, matmul.input(1).size().value());
  const int64_t useful = std::min(kMostWeightsAtOnce / largest, std::ssize(matmuls));
  const auto threads = static_cast<int>(std::clamp<int64_t>(useful, 1, os::usable_threads()));
  std::vector<ScaledWeights> all(matmuls.size());
  ThreadTeam(threads).run(std::ssize(matmuls), threads,
                          [&](int64_t index, int /*seat*/) { all[index] = weights_after_norm(matmuls[index]); });
  return all;
}

}  // namespace keel::cuda
