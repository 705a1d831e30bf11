/* For programs that gather requests from other processes: models that those may overwrite, memory that they share,
 * and many copies at the cost of one wait. The conventions are those of keelrt.h. */
#ifndef KEELRT_SHARING_H
#define KEELRT_SHARING_H

/* NOLINTBEGIN(modernize-*): this header is C. */

#include "keelrt/device.h"

#ifdef __cplusplus
extern "C" {
#endif

/* As keelrt_engine_from_file(), which maps the model and its external data and so needs them left as they are. This
 * keeps a copy of them instead, for the life of the engine: on Linux in the temporary folder if that can hold it, and
 * otherwise in memory. It fails if one changes while it is read. */
KEELRT_API KeelrtStatus keelrt_engine_from_file_copy(const char* path, const KeelrtEngineOptions* options,
                                                     KeelrtEngine** engine);

/* The bytes of a cudaIpcMemHandle_t. */
typedef struct KeelrtMemoryHandle {
  char bytes[64];
} KeelrtMemoryHandle;

/* These three fail with KEELRT_UNSUPPORTED on the CPU. */

/* Names memory from keelrt_device_allocate() so that another process can open it. */
KEELRT_API KeelrtStatus keelrt_device_export_memory(KeelrtDevice* device, void* data, KeelrtMemoryHandle* handle);
/* Opens another process's memory on this GPU until `*owner` is released. `*bytes` is the size of its allocation. */
KEELRT_API KeelrtStatus keelrt_device_import_memory(KeelrtDevice* device, const KeelrtMemoryHandle* handle, void** data,
                                                    size_t* bytes, KeelrtOwner** owner);
/* Pins the caller's host memory until `*owner` is released, which must happen before the memory is freed. Every GPU
 * then copies to and from it at the full speed of the bus. */
KEELRT_API KeelrtStatus keelrt_device_pin_memory(KeelrtDevice* device, void* data, size_t bytes, KeelrtOwner** owner);

typedef struct KeelrtCopy {
  void* to;
  const void* from;
  size_t bytes;
  int32_t to_location; /* KEELRT_HOST or KEELRT_DEVICE */
  int32_t from_location;
} KeelrtCopy;

/* A stream of its own on an engine's device, whose copies overlap with runs and with other copiers' copies. One thread
 * at a time uses it. It may not outlive the engine. */
typedef struct KeelrtCopier KeelrtCopier;

KEELRT_API KeelrtStatus keelrt_copier_create(KeelrtEngine* engine, KeelrtCopier** copier);
/* Accepts NULL. */
KEELRT_API void keelrt_copier_destroy(KeelrtCopier* copier);
/* Returns when all of them are complete. No copy may write what another one reads. */
KEELRT_API KeelrtStatus keelrt_copier_copy(KeelrtCopier* copier, const KeelrtCopy* copies, size_t count);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif
