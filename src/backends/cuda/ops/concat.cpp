#include "backends/cuda/ops/concat.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "backends/cuda/kernels/concat.h"
#include "backends/cuda/ops/simple_kernel.h"
#include "base/checked.h"

namespace keel::cuda {

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const Concatenation& op) {
  constexpr int64_t kWidestUnit = 16;
  const int64_t element_bytes = size_of(op.dtype);
  std::map<int64_t, FunctionSlot> functions;
  for (int64_t bytes = element_bytes; bytes <= kWidestUnit; bytes *= 2)
    functions[bytes] = loader.precompiled("concat", Tier::Fma, formatted("concat_{}", bytes));
  return simple_kernel([=](SymbolValues symbols) -> BoundWork {
    const int64_t rows = op.rows.evaluate(symbols);
    int64_t unit = kWidestUnit;
    std::vector<int64_t> starts{0};  // in bytes
    for (const Dim& columns : op.columns) {
      starts.push_back(starts.back() + (columns.evaluate(symbols) * element_bytes));
      unit = std::gcd(unit, starts.back());
    }
    index_sized(checked_mul(rows, starts.back() / element_bytes), "elements");
    return {.name = formatted("concat x{}", unit / element_bytes),
            .run = [=, function = functions.at(unit)](CudaStream& stream, Addresses operands, void* /*workspace*/) {
              const size_t parts = starts.size() - 1;
              for (size_t first = 0; first < parts; first += kConcatParts) {
                ConcatParams params{.count = static_cast<uint32_t>(std::min<size_t>(kConcatParts, parts - first)),
                                    .y = operands.back(),
                                    .rows = static_cast<uint32_t>(rows),
                                    .columns = static_cast<uint32_t>(starts.back() / unit)};
                std::copy_n(&operands[first], params.count, params.parts);
                for (size_t i = 0; i <= params.count; ++i) params.starts[i] = starts[first + i] / unit;
                const int64_t threads = ceil_div(rows, kConcatRows) * (params.starts[params.count] - params.starts[0]);
                stream.launch(*function, {.blocks = {ceil_div(threads, kConcatThreads)}, .threads = {kConcatThreads}},
                              params);
              }
            }};
  });
}

}  // namespace keel::cuda
