/* The builder: loads a model, times its kernels at the shapes that matter, and saves it as an engine file.
 * The conventions are those of keelrt.h, whose functions load an engine file wherever they load a model. */
#ifndef KEELRT_BUILD_H
#define KEELRT_BUILD_H

/* NOLINTBEGIN(modernize-*,performance-enum-size): this header is C. */

#include "keelrt/keelrt.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The shapes of one input in one profile. They guide tuning: other shapes run too. An input without a range takes the
 * sizes that other inputs give to the names of its axes, and else 1. */
typedef struct KeelrtShapeRange {
  const char* input; /* a name, in which * stands for any text; an exact name wins over a pattern */
  int32_t profile;   /* from 0, without gaps */
  int32_t rank;
  int64_t min[KEELRT_MAX_RANK];
  int64_t opt[KEELRT_MAX_RANK];
  int64_t max[KEELRT_MAX_RANK];
} KeelrtShapeRange;

typedef struct KeelrtNodePrecision {
  const char* nodes;     /* an ONNX node's name, or its first output's if it has none; * stands for any text */
  const char* precision; /* "fp32", "tf32", "fp16" or "bf16"; a later entry wins */
} KeelrtNodePrecision;

typedef struct KeelrtBuildOptions {
  size_t struct_size;
  const KeelrtShapeRange* shapes;
  size_t shape_count;
  const KeelrtNodePrecision* node_precisions;
  size_t node_precision_count;
  int32_t has_level;
  int32_t level; /* from 0, which times nothing, to 5; the default is 3 */
  int32_t has_workspace_limit;
  int64_t workspace_limit;  /* the most bytes of scratch memory that one kernel may ask for; the default is any */
  const char* timing_cache; /* a file of timings that is read and added to, and made if it is missing */
  const char* engine_cache; /* a folder that keeps an engine file for each model, and is made if it is missing */
  /* Called on the building thread, with a fraction from 0 to 1. Anything but 0 ends the timing early; the build then
   * succeeds with what has been timed. */
  int32_t (*on_progress)(void* user_data, double fraction, const char* activity);
  void* user_data;
} KeelrtBuildOptions;

typedef struct KeelrtBuildInfo {
  int32_t format_version;         /* of the engine file that was loaded, or 0 for an ONNX model */
  int32_t level;                  /* 0 for a model that was only loaded */
  const KeelrtShapeRange* shapes; /* by the inputs' exact names */
  size_t shape_count;
  size_t records;  /* the tuning records that apply on this device, each for one kernel at one size */
  size_t timed;    /* of those, the ones that this build made */
  size_t improved; /* of those that apply, the ones that beat the default tactic */
  size_t tactics;  /* how many tactics this build timed */
} KeelrtBuildInfo;

/* Like keelrt_engine_from_file and keelrt_engine_from_memory, with tuning. Either kind of options may be NULL. The
 * model may be an engine file: its options stand where none are given, and its records for other devices are kept. */
KEELRT_API KeelrtStatus keelrt_build_from_file(const char* path, const KeelrtEngineOptions* options,
                                               const KeelrtBuildOptions* build, KeelrtEngine** engine);
KEELRT_API KeelrtStatus keelrt_build_from_memory(const void* model, size_t bytes, const KeelrtEngineOptions* options,
                                                 const KeelrtBuildOptions* build, KeelrtEngine** engine);

/* Writes an engine file, which holds the model with its external data, the options and the tuning records. `path` gets
 * all of it or stays as it was. */
KEELRT_API KeelrtStatus keelrt_engine_save(const KeelrtEngine* engine, const char* path);
/* The same bytes in memory, which `*owner` holds. */
KEELRT_API KeelrtStatus keelrt_engine_serialize(const KeelrtEngine* engine, const void** data, size_t* bytes,
                                                KeelrtOwner** owner);

/* Lives as long as the engine. */
KEELRT_API const KeelrtBuildInfo* keelrt_engine_build_info(const KeelrtEngine* engine);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*,performance-enum-size) */

#endif
