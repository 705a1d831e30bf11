// Takes the place of backends/cuda/gpus.cpp, which the linker then leaves in its archive: one GPU.
#include "backends/cuda/gpus.h"

#include "simulator/callers_streams.h"

namespace keel::cuda {

bool has_gpu() { return true; }
int count_gpus() { return 1; }
void wait_for(int /*ordinal*/, std::optional<void*> stream) {
  simulator::drain(stream ? std::optional(simulator::callers_stream(*stream)) : std::nullopt);
}

}  // namespace keel::cuda
