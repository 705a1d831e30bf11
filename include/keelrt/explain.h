/* The measurements behind `keelrt explain`. The conventions are those of keelrt.h. */
#ifndef KEELRT_EXPLAIN_H
#define KEELRT_EXPLAIN_H

/* NOLINTBEGIN(modernize-*): this header is C. */

#include "keelrt/keelrt.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The names of the host's steps that turn strings, sequences and maps into tensors of numbers and back. */
#define KEELRT_CONVERT_INPUTS "convert inputs"
#define KEELRT_CONVERT_OUTPUTS "convert outputs"

/* One kernel, or one stretch of a run in which the host works or waits. Figures are totals over its calls. */
typedef struct KeelrtStepRecord {
  /* Kernels: "product", "attention", "depthwise", "rows" (norms and softmax), "region" (fused maps, movements and
   * reductions) or "selection". The host: "host" (an operator that runs there), "wait" (for a size that the device has
   * computed) or "control" (If and Loop). */
  const char* kind;
  const char* kernel;   /* "" in a plan that was not run */
  const char* nodes;    /* the ONNX nodes that it came from */
  const char* operands; /* what a product or attention multiplies: "f64", "f32", "f16", "bf16", "i8" or "" */
  int64_t calls;        /* in one run */
  /* Of its first call. A product is `batches` matrices of m x k by k x n, and attention has m queries and n keys of
   * depth k. A region has m points of k instructions. */
  int64_t batches, m, n, k;
  double flops;
  double bytes; /* read and written, each operand counted once */
  double seconds;
  double least_seconds; /* with as little disturbance as was seen */
} KeelrtStepRecord;

/* A step's share of the work that its operators need. It is the step's own unless that is clearly different: a DFT
 * needs an FFT's arithmetic however it is computed, and a forest must read the nodes that its samples pass. */
typedef struct KeelrtNeededWork {
  double flops;
  double bytes;
} KeelrtNeededWork;

typedef struct KeelrtStepRecords {
  const KeelrtStepRecord* steps;
  size_t step_count;
  size_t unknown_count;          /* the steps left out of a plan that was not run, since the data decides them */
  int64_t least_bytes;           /* the device memory that such a plan needs at least */
  int32_t compiled_for_inputs;   /* whether these inputs needed a plan of their own */
  const KeelrtOrigins* origins;  /* for each step, its `nodes` as data */
  const KeelrtNeededWork* needs; /* for each step; its own work in a plan that was not run */
} KeelrtStepRecords;

/* Times each step within whole runs, so that it finds the caches as it does there and the times add up to a run's.
 * This goes in rounds, of which there are at least three. After each, `go_on` is asked whether to add another, and may
 * run the engine itself. `*owner` holds `*records`. */
KEELRT_API KeelrtStatus keelrt_time_steps(KeelrtEngine* engine, const KeelrtTensor* inputs, size_t input_count,
                                          int (*go_on)(void* user_data), void* user_data,
                                          const KeelrtStepRecords** records, KeelrtOwner** owner);

/* The steps, without times, that a GPU with the options' precision and tier would run. This needs no GPU, and reads
 * only the shapes of the inputs. `*precision`, if given, is set to the name of the one in effect. */
KEELRT_API KeelrtStatus keelrt_plan_steps(const char* path, const KeelrtEngineOptions* options,
                                          const KeelrtTensor* inputs, size_t input_count, const char** precision,
                                          const KeelrtStepRecords** records, KeelrtOwner** owner);

typedef struct KeelrtDeviceLimits {
  size_t struct_size;
  double float32_flops_per_second; /* without tensor cores */
  double tf32_flops_per_second;    /* 0 unless that is the engine's precision */
  double half_flops_per_second;    /* of products of 16-bit numbers; 0 on the CPU */
  double bytes_per_second;         /* read plus written */
  double launch_seconds;           /* of an empty kernel among others */
  double round_trip_seconds;       /* from launching one to knowing that it has ended */
  /* These are 0 on the CPU. */
  double pinned_upload_bytes_per_second;
  double pinned_download_bytes_per_second;
  double pageable_upload_bytes_per_second;
  double pageable_download_bytes_per_second;
} KeelrtDeviceLimits;

/* Measures the engine's device, which takes up to a second or so. */
KEELRT_API KeelrtStatus keelrt_measure_limits(KeelrtEngine* engine, KeelrtDeviceLimits* limits);

/* What may slow an engine down, as far as it shows without a run. */
typedef struct KeelrtEngineTraits {
  size_t struct_size;
  char best_kernels[32];     /* the instruction set or GPU tier that the device would get if none were forced */
  int32_t tuned_elsewhere;   /* whether its engine file has tuning records, and none is for this device */
  int64_t weights;           /* the floating-point elements of the main graph's initializers */
  int64_t half_weights;      /* of those, the ones of 16 bits */
  int64_t subnormal_weights; /* of the float32 ones, from a sample of each initializer */
  int64_t initializers_listed_as_inputs;
} KeelrtEngineTraits;

KEELRT_API KeelrtStatus keelrt_engine_traits(const KeelrtEngine* engine, KeelrtEngineTraits* traits);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif
