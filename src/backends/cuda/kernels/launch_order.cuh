// From sm_90 on, a kernel may start while the one before it is still running (programmatic dependent launch).
//
// So every block of every kernel must call wait_for_earlier_kernels(), each thread before its first access to global
// memory other than constants. Loads must not use __ldg or `const __restrict__` pointers: the compiler may move those
// above the wait.
#pragma once

namespace keel::cuda {

// Returns when all earlier work on the stream has finished and its writes are visible.
__device__ __forceinline__ void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Once every block has called this or ended, the next kernel's blocks may take free slots and run up to their wait.
__device__ __forceinline__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The first statement of a kernel that has no set-up worth overlapping.
__device__ __forceinline__ void begin_kernel() {
  wait_for_earlier_kernels();
  let_next_kernel_start();
}

}  // namespace keel::cuda
