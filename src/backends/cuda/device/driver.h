// The CUDA driver's functions, taken from its library on first use. Nothing links against the library.
#pragma once

#include <cuda.h>

#include <bit>
#include <string>
#include <string_view>

namespace keel::cuda {

// cuda.h renames many of these to a versioned symbol; the members and the lookups follow its macros.
#define KEEL_DRIVER_FUNCTIONS(X)                 \
  X(cuCtxPopCurrent)                             \
  X(cuCtxPushCurrent)                            \
  X(cuCtxSynchronize)                            \
  X(cuDeviceGet)                                 \
  X(cuDeviceGetAttribute)                        \
  X(cuDeviceGetCount)                            \
  X(cuDeviceGetName)                             \
  X(cuDevicePrimaryCtxRetain)                    \
  X(cuDriverGetVersion)                          \
  X(cuEventCreate)                               \
  X(cuEventDestroy)                              \
  X(cuEventQuery)                                \
  X(cuEventRecord)                               \
  X(cuEventSynchronize)                          \
  X(cuFuncGetAttribute)                          \
  X(cuFuncSetAttribute)                          \
  X(cuGetErrorName)                              \
  X(cuGetErrorString)                            \
  X(cuGraphAddDependencies_v2)                   \
  X(cuGraphAddKernelNode)                        \
  X(cuGraphAddMemcpyNode)                        \
  X(cuGraphAddMemsetNode)                        \
  X(cuGraphCreate)                               \
  X(cuGraphDestroy)                              \
  X(cuGraphExecDestroy)                          \
  X(cuGraphExecKernelNodeSetParams)              \
  X(cuGraphExecMemcpyNodeSetParams)              \
  X(cuGraphExecMemsetNodeSetParams)              \
  X(cuGraphInstantiateWithFlags)                 \
  X(cuGraphKernelNodeSetAttribute)               \
  X(cuGraphLaunch)                               \
  X(cuGraphUpload)                               \
  X(cuInit)                                      \
  X(cuLaunchKernelEx)                            \
  X(cuMemAlloc)                                  \
  X(cuMemFree)                                   \
  X(cuMemFreeHost)                               \
  X(cuMemGetInfo)                                \
  X(cuMemHostAlloc)                              \
  X(cuMemHostGetDevicePointer)                   \
  X(cuMemcpyDtoDAsync)                           \
  X(cuMemcpyDtoHAsync)                           \
  X(cuMemcpyHtoDAsync)                           \
  X(cuMemsetD8Async)                             \
  X(cuModuleGetFunction)                         \
  X(cuModuleLoadDataEx)                          \
  X(cuModuleUnload)                              \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor) \
  X(cuOccupancyMaxActiveClusters)                \
  X(cuPointerGetAttributes)                      \
  X(cuStreamCreate)                              \
  X(cuStreamDestroy)                             \
  X(cuStreamGetCtx)                              \
  X(cuStreamGetId)                               \
  X(cuStreamIsCapturing)                         \
  X(cuStreamQuery)                               \
  X(cuStreamSynchronize)                         \
  X(cuStreamWaitEvent)                           \
  X(cuTensorMapEncodeIm2col)                     \
  X(cuTensorMapEncodeTiled)                      \
  X(cuThreadExchangeStreamCaptureMode)

struct Driver {
#define KEEL_DECLARE(name) decltype(&::name) name = nullptr;
  KEEL_DRIVER_FUNCTIONS(KEEL_DECLARE)
#undef KEEL_DECLARE
  // The first version, which every supported driver has.
  CUresult (*event_milliseconds)(float*, CUevent, CUevent) = nullptr;
};

// Opens and initialises the driver. Fails with DeviceUnavailable if it is missing or too old, or sees no GPU.
const Driver& driver();

// Fails as driver() does if the driver is missing or too old, but does not start it.
void require_driver_library();

// Fails unless `result` is success. `action` completes "cannot ...".
void check(CUresult result, std::string_view action);

// What CUDA_VISIBLE_DEVICES hides, as a sentence to append to an error; empty if it is not set.
std::string visible_devices_note();

inline CUdeviceptr device_address(const void* pointer) { return std::bit_cast<CUdeviceptr>(pointer); }

}  // namespace keel::cuda
