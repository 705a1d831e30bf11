/* Devices without an engine: which there are, their memory, and ordering after other libraries' work on them.
 *
 * Every call but keelrt_enqueue() returns with its work complete, so the caller's streams need not wait for it.
 *
 * After fork(), an engine on the CPU works in the child, whatever other threads were doing at that moment.
 * CUDA cannot be used in the child of a process that has started the driver: such calls fail with
 * KEELRT_DEVICE_UNAVAILABLE and say so. */
#ifndef KEELRT_DEVICE_H
#define KEELRT_DEVICE_H

/* NOLINTBEGIN(modernize-*): this header is C. */

#include "keelrt/keelrt.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Thread-safe. It lasts until the process ends. */
typedef struct KeelrtDevice KeelrtDevice;

typedef struct KeelrtDeviceInfo {
  const char* device;      /* "cpu" or "cuda:N" */
  const char* device_name; /* the processor or card */
  const char* kernels;     /* the instruction set or GPU tier */
  int32_t ordinal;         /* the N of "cuda:N", or -1 for the CPU */
  int32_t has_tf32;        /* whether an engine on it takes the precisions "tf32" and "bf16" */
} KeelrtDeviceInfo;

/* Whether there is a GPU and a recent enough driver. Where NVML is installed this does not start the driver, so the
 * children of a later fork() can still use the GPU. */
KEELRT_API int keelrt_has_gpu(void);
/* Starts the driver and counts the GPUs, which are "cuda:0" and up. With none it sets 0 and fails with the reason. */
KEELRT_API KeelrtStatus keelrt_gpu_count(int32_t* count);

/* `name` is as KeelrtEngineOptions.device. Fails with the reason if that device cannot run engines. Each call for one
 * device gives the same pointer, and its memory serves every engine on that device. */
KEELRT_API KeelrtStatus keelrt_device_open(const char* name, KeelrtDevice** device);
KEELRT_API const KeelrtDeviceInfo* keelrt_device_info(const KeelrtDevice* device);

/* As keelrt_tensor_allocate() and keelrt_tensor_copy(). */
KEELRT_API KeelrtStatus keelrt_device_allocate(KeelrtDevice* device, KeelrtTensor* tensor);
KEELRT_API KeelrtStatus keelrt_device_copy(KeelrtDevice* device, const KeelrtTensor* from, KeelrtTensor* to);

/* Waits for the work queued so far on `stream`, a cudaStream_t or CUstream of this GPU. Call it before a run or a copy
 * whose tensors that work writes or reads; the default stream needs no such call. On the CPU it does nothing. */
KEELRT_API KeelrtStatus keelrt_device_wait_for_stream(KeelrtDevice* device, void* stream);
/* The same for every stream of the GPU. */
KEELRT_API KeelrtStatus keelrt_device_wait(KeelrtDevice* device);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif
