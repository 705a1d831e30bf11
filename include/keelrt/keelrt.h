/* KeelRT's C API.
 *
 * A function that can fail returns a status and leaves its message for keelrt_last_error(). Strings are UTF-8.
 * An engine may be used from many threads at once. Structs that begin with `struct_size` only ever grow at the end:
 * set it to the struct's sizeof and zero the rest, which selects every default. */
#ifndef KEELRT_KEELRT_H
#define KEELRT_KEELRT_H

/* NOLINTBEGIN(modernize-*,performance-enum-size): this header is C. */

#include <stddef.h>
#include <stdint.h>

#ifndef _WIN32
#define KEELRT_API __attribute__((visibility("default")))
#elif defined(keelrt_EXPORTS)
#define KEELRT_API __declspec(dllexport)
#else
#define KEELRT_API __declspec(dllimport)
#endif
#define KEELRT_MAX_RANK 12

#ifdef __cplusplus
extern "C" {
#endif

typedef enum KeelrtStatus {
  KEELRT_OK = 0,
  KEELRT_INVALID_ARGUMENT = 1, /* an option, or an input's name, type, shape or values */
  KEELRT_NO_SUCH_FILE = 2,
  KEELRT_NOT_ONNX = 3, /* another kind of file, or a truncated one */
  KEELRT_INVALID_MODEL = 4,
  KEELRT_UNSUPPORTED = 5,
  KEELRT_DEVICE_UNAVAILABLE = 6,
  KEELRT_DEVICE_FAILURE = 7,
  KEELRT_OUT_OF_MEMORY = 8,
  KEELRT_INTERNAL = 9,
  KEELRT_CANCELLED = 10,
  KEELRT_OPERATOR_FAILED = 11 /* a callback of operators.h */
} KeelrtStatus;

/* The values of a `dtype` field: ONNX's TensorProto.DataType numbers. */
enum {
  KEELRT_FLOAT32 = 1,
  KEELRT_UINT8 = 2,
  KEELRT_INT8 = 3,
  KEELRT_UINT16 = 4,
  KEELRT_INT16 = 5,
  KEELRT_INT32 = 6,
  KEELRT_INT64 = 7,
  KEELRT_BOOL = 9,
  KEELRT_FLOAT16 = 10,
  KEELRT_FLOAT64 = 11,
  KEELRT_UINT32 = 12,
  KEELRT_UINT64 = 13,
  KEELRT_BFLOAT16 = 16,
  /* From here on each element takes the low bits of one whole byte, as in ml_dtypes. */
  KEELRT_FLOAT8_E4M3FN = 17,
  KEELRT_FLOAT8_E4M3FNUZ = 18,
  KEELRT_FLOAT8_E5M2 = 19,
  KEELRT_FLOAT8_E5M2FNUZ = 20,
  KEELRT_UINT4 = 21,
  KEELRT_INT4 = 22,
  KEELRT_FLOAT4_E2M1FN = 23,
  KEELRT_FLOAT8_E8M0FNU = 24,
  KEELRT_UINT2 = 25,
  KEELRT_INT2 = 26,
  KEELRT_FLOAT6_E2M3FN = 27,
  KEELRT_FLOAT6_E3M2FN = 28
};

/* The values of a `location` field. Device memory belongs to the engine's device: on a GPU to its primary CUDA
 * context, and on the CPU it is host memory. */
enum { KEELRT_HOST = 0, KEELRT_DEVICE = 1 };
/* Added to the location of an output that has a buffer, this says that its `dtype`, `rank` and `shape` are fixed. If
 * the result has others, the run sets them and fails before it writes any output. */
enum { KEELRT_EXACT = 256 };

typedef struct KeelrtEngine KeelrtEngine;
/* Owns memory that the library handed out; see keelrt_release(). It may outlive its engine. */
typedef struct KeelrtOwner KeelrtOwner;

/* A dense row-major tensor. */
typedef struct KeelrtTensor {
  const char* name;
  int32_t dtype;
  int32_t location;
  int32_t rank;
  int64_t shape[KEELRT_MAX_RANK];
  void* data;
  size_t bytes;       /* the size of the buffer at `data`, which may exceed the tensor's */
  KeelrtOwner* owner; /* set when the library allocated `data` */
} KeelrtTensor;

/* An input or output as the model declares it. */
typedef struct KeelrtTensorInfo {
  const char* name;
  int32_t dtype;
  int32_t rank;                 /* -1 if not declared */
  const int64_t* shape;         /* -1 for a dynamic axis */
  const char* const* dim_names; /* "" for an axis without a name */
} KeelrtTensorInfo;

typedef struct KeelrtEngineOptions {
  size_t struct_size;
  const char* device;    /* "auto" (the default), "cpu", "cuda" or "cuda:N" */
  const char* precision; /* "fp32", "tf32", "fp16" or "bf16"; the default is an engine file's, else "fp32" */
  int32_t threads;       /* on the CPU; 0 for as many as the process may use */
  const char* cpu_isa;   /* forces a set, such as "baseline" or "avx2"; the default is $KEELRT_CPU_ISA, else the best */
  const char* gpu_tier;  /* forces "fma", "mma75", "mma" or "hopper"; default: $KEELRT_GPU_TIER, else the best */
  /* Told of anything that departs from what was asked or costs unexpected time. The default prints to stderr. */
  void (*on_notice)(void* user_data, const char* message);
  void* user_data;
  const struct KeelrtOverrides* overrides; /* of sizes and initializers: see model.h */
  /* The most bytes of GPU memory that the engine may hold in weights, working memory, tuning and the tensors that it
   * allocates; 0 for no limit. Past it a call fails with KEELRT_OUT_OF_MEMORY, and the engine works afterwards. */
  size_t gpu_memory_limit;
  /* Non-zero makes idle worker threads sleep at once. By default they first spin for half a millisecond. */
  int64_t no_spinning;
  const struct KeelrtOperators* operators; /* custom ones: see operators.h */
} KeelrtEngineOptions;

/* Of a run's kernels, without the copies of its inputs and outputs. */
typedef struct KeelrtRunTimes {
  double submit_seconds; /* that the host took to queue them; on the CPU, to run them */
  double device_seconds; /* by the device's clock */
} KeelrtRunTimes;

typedef struct KeelrtRunOptions {
  size_t struct_size;
  /* Asked on the calling thread between pieces of work, so it must be quick: read a flag or a clock. Once it gives
   * non-zero the run ends with KEELRT_CANCELLED, after the kernels that are already queued on a GPU. */
  int (*should_cancel)(void* user_data);
  void* user_data;
  KeelrtRunTimes* times; /* filled in, if it is given */
} KeelrtRunOptions;

typedef struct KeelrtEngineInfo {
  const char* device;      /* "cpu" or "cuda:N" */
  const char* device_name; /* the processor or card */
  const char* reason;      /* why this device was chosen */
  const char* kernels;     /* the instruction set or GPU tier */
  const char* precision;   /* the one in effect */
  size_t input_count;
  size_t output_count;
} KeelrtEngineInfo;

/* An ONNX node that a step came from. */
typedef struct KeelrtOrigin {
  const char* name; /* the node's, or its first output's if it has none */
  const char* op_type;
} KeelrtOrigin;

/* In the model's order. Of more than 128, the first and the last 64. */
typedef struct KeelrtOrigins {
  const KeelrtOrigin* items;
  size_t count;
} KeelrtOrigins;

/* One kernel of a run. */
typedef struct KeelrtStep {
  const char* kernel;
  const char* device; /* where it ran */
  const char* nodes;  /* the ONNX nodes that it came from */
  double flops;
  double bytes; /* read and written, each operand counted once */
  double seconds;
  KeelrtOrigins origins; /* `nodes` as data */
} KeelrtStep;

KEELRT_API const char* keelrt_version(void);
/* The CPU instruction sets and GPU tiers that this build holds, a line each. */
KEELRT_API const char* keelrt_build_info(void);
/* The message of this thread's last failure, valid until its next one. */
KEELRT_API const char* keelrt_last_error(void);
/* Bounds the host memory that all engines of the process hold in weights, working memory and outputs; 0 lifts the
 * bound. Past it, or past what the machine or the container has, a call fails with KEELRT_OUT_OF_MEMORY. */
KEELRT_API void keelrt_set_host_memory_limit(size_t bytes);
/* "float32" and so on, or NULL; and the bytes of one element, or 0. */
KEELRT_API const char* keelrt_dtype_name(int32_t dtype);
KEELRT_API size_t keelrt_dtype_size(int32_t dtype);
/* Accepts NULL. */
KEELRT_API void keelrt_release(KeelrtOwner* owner);

/* The model is an ONNX model or an engine file (see build.h). `options` may be NULL. The bytes of
 * keelrt_engine_from_memory are copied. */
KEELRT_API KeelrtStatus keelrt_engine_from_file(const char* path, const KeelrtEngineOptions* options,
                                                KeelrtEngine** engine);
KEELRT_API KeelrtStatus keelrt_engine_from_memory(const void* model, size_t bytes, const KeelrtEngineOptions* options,
                                                  KeelrtEngine** engine);
/* Accepts NULL. No run may be in progress. */
KEELRT_API void keelrt_engine_destroy(KeelrtEngine* engine);
/* Gives back the working memory that no run is using. The next run allocates what it needs. */
KEELRT_API KeelrtStatus keelrt_engine_release_memory(KeelrtEngine* engine);

/* These live as long as the engine. An index out of range gives NULL. */
KEELRT_API const KeelrtEngineInfo* keelrt_engine_info(const KeelrtEngine* engine);
KEELRT_API const KeelrtTensorInfo* keelrt_engine_input(const KeelrtEngine* engine, size_t index);
KEELRT_API const KeelrtTensorInfo* keelrt_engine_output(const KeelrtEngine* engine, size_t index);

/* Runs the model and returns when the outputs are complete. On a GPU the run follows work already queued on the
 * default stream. Tensors are matched by name, or by position where the name is NULL.
 *
 * Ask for any of the outputs, giving each a name and a location. With `data` and `bytes` set, the result is written
 * there. With `data` NULL the library allocates it and sets `data`, `bytes` and `owner`. Either way it sets `dtype`,
 * `rank` and `shape`. An output may start where an input does, which makes that buffer state: the run reads the old
 * value and leaves the new one. Any other overlap is an error. A run at a shape already seen, into the caller's
 * buffers, allocates nothing, once a GPU has built its graph by the third such run, unless the engine has given back a
 * surplus of 64 MiB or more of working memory in between. After a failure there is nothing to release. */
KEELRT_API KeelrtStatus keelrt_run(KeelrtEngine* engine, const KeelrtTensor* inputs, size_t input_count,
                                   KeelrtTensor* outputs, size_t output_count);
/* The same, with options, which may be NULL. */
KEELRT_API KeelrtStatus keelrt_run_with(KeelrtEngine* engine, const KeelrtTensor* inputs, size_t input_count,
                                        KeelrtTensor* outputs, size_t output_count, const KeelrtRunOptions* options);

/* Runs the model, timing each kernel on its own, and calls `on_step` for each in order. */
KEELRT_API KeelrtStatus keelrt_profile(KeelrtEngine* engine, const KeelrtTensor* inputs, size_t input_count,
                                       void (*on_step)(void* user_data, const KeelrtStep* step), void* user_data);

/* Measures the best arithmetic rate of the engine's device at its precision, and its memory bandwidth. */
KEELRT_API KeelrtStatus keelrt_measure_ceilings(KeelrtEngine* engine, double* flops_per_second,
                                                double* bytes_per_second);

/* Allocates for the tensor's `dtype`, `rank`, `shape` and `location`, and sets `data`, `bytes` and `owner`. */
KEELRT_API KeelrtStatus keelrt_tensor_allocate(KeelrtEngine* engine, KeelrtTensor* tensor);
/* The same in host memory, pinned if the system allows, which a GPU copies to and from at the full speed of the bus. */
KEELRT_API KeelrtStatus keelrt_tensor_allocate_pinned(KeelrtEngine* engine, KeelrtTensor* tensor);
/* Copies the elements of `from` into the buffer of `to`, between any two locations. */
KEELRT_API KeelrtStatus keelrt_tensor_copy(KeelrtEngine* engine, const KeelrtTensor* from, KeelrtTensor* to);
/* Decodes an ONNX TensorProto (a .pb file) into a host tensor, whose `owner` holds its name and data. */
KEELRT_API KeelrtStatus keelrt_tensor_from_onnx(const void* proto, size_t bytes, KeelrtTensor* tensor);

/* The compiler's stages in order, or NULL past the last. The last two are "plan" and "source" (the generated PTX). */
KEELRT_API const char* keelrt_stage_name(size_t index);
/* The model as text after a stage. With the device "cuda" this needs no GPU. Dynamic axes stay symbolic,
 * unless inputs are given, as for a run, to fix their sizes. `*owner` holds `*text`. */
KEELRT_API KeelrtStatus keelrt_dump(const char* path, const KeelrtEngineOptions* options, const char* stage,
                                    const KeelrtTensor* inputs, size_t input_count, const char** text,
                                    KeelrtOwner** owner);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*,performance-enum-size) */

#endif
