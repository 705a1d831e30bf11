// Takes the place of backends/cuda/gpus.cpp, which the linker then leaves in its archive: one GPU, whose work is always
// done.
#include "backends/cuda/gpus.h"

namespace keel::cuda {

bool has_gpu() { return true; }
int count_gpus() { return 1; }
void wait_for(int /*ordinal*/, std::optional<void*> /*stream*/) {}

}  // namespace keel::cuda
