// Every tactic of the GPU's attention, at odd sizes.

#include <limits>

#include "backend/oracles.h"
#include "backend/tactics.h"
#include "base/checked.h"

namespace keel::test {
namespace {

struct CachedStep {
  CachedAttention form;
  operation::Composite op;
};

int64_t elements_of(const operation::Operand& operand) { return checked_product(evaluate(operand.shape, {})); }

// The results lie one after another in the last operand.
std::unique_ptr<Kernel> kernel_of(cuda::KernelLoader& loader, const CachedStep& step) {
  return cuda::tunable_kernel(
      [&step, kernel = std::shared_ptr(cuda::make_kernel(loader, step.form, step.op))](SymbolValues symbols) {
        std::vector<cuda::BoundWork> tactics;
        for (auto& each : dynamic_cast<const TunableKernel&>(*kernel).bind_all(symbols, kAllTactics)) {
          const std::shared_ptr<Launch> launch = std::move(each);
          const auto run = [&step, launch](cuda::CudaStream& stream, cuda::Addresses operands, void* workspace) {
            std::vector<void*> all(operands.begin(), operands.end());
            for (const operation::Operand& result : std::span(step.op.results).first(2))
              all.push_back(static_cast<char*>(all.back()) + (elements_of(result) * size_of(result.dtype)));
            launch->run(stream, all, workspace);
          };
          tactics.push_back({launch->name(), launch->workspace_bytes(), run});
        }
        return tactics;
      });
}

using AttentionTactics = TacticsTest;
INSTANTIATE_TEST_SUITE_P(, AttentionTactics, testing::ValuesIn(configurations()), testing::PrintToStringParamName());

// One row is masked altogether, and in one an early key has a bias.
void mask_causally(Array& bias, int64_t keys) {
  for (int64_t i = 0; i < bias.size(); ++i) {
    const bool is_masked = i % keys > i / keys || i / keys == 70;
    bias.set(i, is_masked ? std::numeric_limits<float>::lowest() : 0);
  }
  bias.set((250 * keys) + 9, 2);
}

// Each row sees 41 keys, which start past the first block for most rows. One row is masked altogether.
void mask_outside_window(Array& bias, int64_t keys) {
  for (int64_t i = 0; i < bias.size(); ++i) {
    const bool is_masked = std::abs((i % keys) - (i / keys) - 60) > 20 || i / keys == 270;
    bias.set(i, is_masked ? std::numeric_limits<float>::lowest() : 0);
  }
}

// The bias has one row for all queries (0), random rows (1), a causal mask (2) or a sliding window (3).
TEST_P(AttentionTactics, Attention) {
  for_each_mode([&](const Mode& mode) {
    for (const auto& [depth, keys, bias_rows] : {std::array<int64_t, 3>{24, 77, 0},
                                                 {64, 197, 1},
                                                 {64, 297, 2},
                                                 {32, 130, 2},
                                                 {64, 361, 3},
                                                 {128, 327, 3},
                                                 {64, 128, 0},
                                                 {80, 50, 0},
                                                 {128, 90, 1}}) {
      if (!cuda::has_attention(machine(mode), mode.dtype, depth, depth)) continue;
      constexpr int64_t kBatch = 2;
      constexpr int64_t kHeads = 3;
      constexpr int64_t kQueries = 139;
      const int64_t width = kHeads * depth;
      const operation::HeadStrides key_strides{keys * width, width, depth};
      const operation::Attention op{mode.dtype,
                                    kBatch,
                                    kHeads,
                                    kQueries,
                                    keys,
                                    depth,
                                    depth,
                                    {kQueries * width, width, depth},
                                    key_strides,
                                    key_strides,
                                    {{kQueries * keys, bias_rows > 0 ? keys : 0, 0}},
                                    0.3F};
      Random random;
      Inputs inputs{random.array(mode.dtype, kBatch * kQueries * width),
                    random.array(mode.dtype, kBatch * keys * width), random.array(mode.dtype, kBatch * keys * width),
                    random.array(DType::F32, kBatch * kQueries * keys)};
      if (bias_rows == 2) mask_causally(*inputs[3], keys);
      if (bias_rows == 3) mask_outside_window(*inputs[3], keys);
      std::vector<double> rows;
      for (int64_t row = 0; row < kBatch * kQueries * kHeads; ++row) {
        for (const double value : expected_row(op, {}, inputs, row)) rows.push_back(value);
      }
      check_all(mode, op, inputs, std::ssize(rows), 1, [&](int64_t index) { return rows[index]; });
    }
  });
}

// Few queries also have the tactics that split the keys.
TEST_P(AttentionTactics, AttentionWithGroupsWindowsAndLengths) {
  for_each_mode([&](const Mode& mode) {
    for (const auto& [depth, queries, behind, group] : {std::array<int64_t, 4>{64, 1, 5000, 3},
                                                        {128, 3, 300, 3},
                                                        {256, 2, 5000, 3},
                                                        {40, 4, 30, 3},
                                                        {128, 1, 5000, 19},
                                                        {24, 4, 200, 17},
                                                        {32, 75, 100, 3},
                                                        {136, 17, 90, 3}}) {
      if (!cuda::has_attention(machine(mode), mode.dtype, depth, depth, queries)) continue;
      const int64_t heads = 2 * group;
      constexpr int64_t kKeys = 600;
      const operation::HeadStrides cache{2 * kKeys * depth, depth, kKeys * depth};
      const operation::Attention op{.dtype = mode.dtype,
                                    .batch = 2,
                                    .heads = heads,
                                    .queries = queries,
                                    .keys = kKeys,
                                    .depth = depth,
                                    .value_depth = depth,
                                    .q = {queries * heads * depth, heads * depth, depth},
                                    .k = cache,
                                    .v = cache,
                                    .scale = 0.6F,
                                    .zeroed = ZeroedQueries::Masked,
                                    .group = group,
                                    .window = {behind, 0},
                                    .has_sinks = true,
                                    .has_lengths = true};
      Random random;
      const Inputs inputs{random.array(mode.dtype, 2 * queries * heads * depth),
                          random.array(mode.dtype, 4 * kKeys * depth),
                          random.array(mode.dtype, 4 * kKeys * depth),
                          {},
                          random.array(DType::F32, heads),
                          Array::of(DType::I32, {591.0 - static_cast<double>(queries), 591, 0, 37})};
      std::vector<double> rows;
      for (int64_t row = 0; row < 2 * queries * heads; ++row) {
        for (const double value : expected_row(op, {}, inputs, row)) rows.push_back(value);
      }
      check_all(mode, op, inputs, std::ssize(rows), 1, [&](int64_t index) { return rows[index]; });
    }
  });
}

// The pytest suite holds the defaults to ONNX Runtime. Here the other tactics are held to the first, in the mixed
// values and in the presents.
TEST_P(AttentionTactics, CachedAttention) {
  using Cached = CachedAttention;
  for_each_mode([&](const Mode& mode) {
    for (const auto& [depth, pairs, tokens, group] : {std::array<int64_t, 4>{64, 32, 37, 2},
                                                      {96, 24, 150, 1},
                                                      {256, 64, 19, 1},
                                                      {24, 8, 70, 3},
                                                      {128, 64, 1, 20},
                                                      {64, 16, 13, 5}}) {
      constexpr int64_t kRows = 190;
      const int64_t heads = 2 * group;
      const auto tensor = [&](const Shape& shape) { return operation::Operand{mode.dtype, shape}; };
      const auto projected = [&](int64_t count) {
        return operation::Operand{
            mode.dtype, {2, tokens, count, depth}, {tokens * count * depth, count * depth, depth, 1}};
      };
      const operation::Operand cache = tensor({2, 2, kRows, depth});
      CachedStep step{.op = {.operands = {projected(heads),
                                          projected(2),
                                          projected(2),
                                          cache,
                                          cache,
                                          {DType::I32, {2}},
                                          tensor({kRows, pairs}),
                                          tensor({kRows, pairs}),
                                          {.is_present = false},
                                          tensor({depth}),
                                          tensor({depth})},
                             .results = {projected(heads), cache, cache}}};
      step.op.operands.resize(Cached::kOperands, {.is_present = false});
      step.form.scale = 0.3F;
      step.form.window = {group == 3 ? 45 : KeyWindow::kUnbounded, 0};
      step.form.interleaved = pairs < 32;
      step.form.query_epsilon = step.form.key_epsilon = 1e-3F;
      Random random;
      Inputs inputs;
      for (const operation::Operand& operand : step.op.operands)
        inputs.push_back(operand ? std::optional(random.array(operand.dtype, elements_of(operand))) : std::nullopt);
      inputs[Cached::kLast] = Array::of(DType::I32, {kRows - 3, static_cast<double>(tokens - 1)});
      const Array results(mode.dtype, elements_of(step.op.results[0]) + (2 * elements_of(cache)));
      check_all(mode, step, inputs, results, mode.tolerance(8), [](const Array& body) -> std::string {
        for (int64_t i = 0; i < body.size(); ++i) {
          if (body.is_poison(i)) return formatted("[{}] was not written", i);
        }
        return "";
      });
    }
  });
}

}  // namespace
}  // namespace keel::test
