/* Compares an engine with KeelRT's reference evaluator, a plain one that sums in float64. */
#ifndef KEELRT_VERIFY_H
#define KEELRT_VERIFY_H

/* NOLINTBEGIN(modernize-*,performance-enum-size): this header is C. */

#include "keelrt/keelrt.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The values of a `verdict` field. */
enum {
  KEELRT_AGREES = 0,
  KEELRT_DEPARTS = 1,
  KEELRT_OVERFLOWS = 2 /* a number became infinite in float16 */
};

typedef struct KeelrtOutputCheck {
  const char* name;
  /* For floats the relative L2 error, and for other types the share of elements that differ. Infinite if the shapes
   * differ, or if only one of two elements is a number. */
  double error;
  double limit;
} KeelrtOutputCheck;

/* Only ever grows at the end. */
typedef struct KeelrtVerification {
  int32_t verdict;
  const char* summary; /* the verdict in sentences */
  const char* nodes;   /* the first ONNX node that departs or overflows, with any that share its kernel; else "" */
  const char* kernel;  /* "" unless one kernel is to blame */
  size_t kernels_checked;
  size_t output_count; /* 0 if a departure made the run fail */
  const KeelrtOutputCheck* outputs;
} KeelrtVerification;

/* Runs the engine on the inputs, which are as for keelrt_run, and checks each kernel that runs and then the outputs.
 * `tolerance` is the error that an output may have, or 0 for that of the engine's precision. A departure is a result,
 * not a failure. `*owner` holds `*verification`. */
KEELRT_API KeelrtStatus keelrt_verify(KeelrtEngine* engine, const KeelrtTensor* inputs, size_t input_count,
                                      double tolerance, const KeelrtVerification** verification, KeelrtOwner** owner);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*,performance-enum-size) */

#endif
