/* What a model or an engine file holds, read without compiling it. The conventions are those of keelrt.h. */
#ifndef KEELRT_INSPECT_H
#define KEELRT_INSPECT_H

/* NOLINTBEGIN(modernize-*): this header is C. */

#include "keelrt/build.h"
#include "keelrt/model.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct KeelrtDeclaredValue {
  const char* type; /* as ONNX writes it, such as "tensor(float)" */
  KeelrtTensorInfo info;
} KeelrtDeclaredValue;

typedef struct KeelrtOperatorCount {
  const char* name; /* "Conv", or "com.microsoft.Gelu" */
  int64_t nodes;    /* those in nested graphs too, and in each function that is called, once */
  int32_t is_supported;
} KeelrtOperatorCount;

/* The tuning records for one device. */
typedef struct KeelrtTuning {
  const char* device_name;
  const char* kernels;
  const char* precision;
  const char* release; /* of KeelRT */
  size_t records;
  size_t improved; /* the ones that beat the default tactic */
} KeelrtTuning;

typedef struct KeelrtContents {
  const char* producer; /* its name and version */
  int64_t ir_version;
  int64_t opset;
  int64_t weights; /* the elements of initializers and Constant nodes, in nested graphs too */
  const KeelrtDeclaredValue* inputs;
  size_t input_count;
  const KeelrtDeclaredValue* outputs;
  size_t output_count;
  const KeelrtOperatorCount* operators; /* by name */
  size_t operator_count;

  /* These are of an engine file; for an ONNX model the version is 0. */
  int32_t format_version;
  int32_t level;
  const char* precision;
  int64_t workspace_limit; /* -1 if there is none */
  const KeelrtNodePrecision* node_precisions;
  size_t node_precision_count;
  const KeelrtShapeRange* shapes;
  size_t shape_count;
  const KeelrtTuning* tunings;
  size_t tuning_count;

  size_t data_file_count; /* of an ONNX model's external data; an engine file holds its own */
  int64_t data_file_bytes;
  const KeelrtProperty* properties; /* the model's metadata */
  size_t property_count;
} KeelrtContents;

/* It needs no device, and reads models that KeelRT cannot run too. `*owner` holds `*contents`. */
KEELRT_API KeelrtStatus keelrt_inspect(const char* path, const KeelrtContents** contents, KeelrtOwner** owner);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif
