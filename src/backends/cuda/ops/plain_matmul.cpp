#include "backends/cuda/ops/plain_matmul.h"

#include <algorithm>

#include "backends/cuda/kernels/plain_matmul.h"
#include "backends/cuda/ops/simple_kernel.h"
#include "base/checked.h"

namespace keel::cuda {

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const PlainMatMul& op) {
  const Tier tier = loader.machine().tier >= Tier::Mma ? Tier::Mma : Tier::Fma;
  const FunctionSlot function =
      loader.precompiled("plain_matmul", tier, formatted("plain_matmul_{}", type_tag(op.dtype)));
  return simple_kernel([=](SymbolValues symbols) -> BoundWork {
    const int64_t batch = op.batch.evaluate(symbols);
    const int64_t m = op.m.evaluate(symbols);
    const int64_t n = op.n.evaluate(symbols);
    const int64_t k = op.k.evaluate(symbols);
    index_sized(checked_mul(batch, std::max(checked_mul(std::max(m, n), k), checked_mul(m, n))), "elements");
    const LaunchShape shape{.blocks = {batch * ceil_div(m, kPlainTile) * ceil_div(n, kPlainTile)},
                            .threads = {kPlainThreads}};
    return {.name = formatted("plain_{}", type_tag(op.dtype)),
            .run = [=](CudaStream& stream, Addresses operands, void* /*workspace*/) {
              stream.launch(*function, shape,
                            PlainMatMulParams{operands[0], operands[1], operands[2], static_cast<unsigned>(m),
                                              static_cast<unsigned>(n), static_cast<unsigned>(k)});
            }};
  });
}

}  // namespace keel::cuda
