/* What a model says about itself, and what a caller may change in it while loading. */
#ifndef KEELRT_MODEL_H
#define KEELRT_MODEL_H

/* NOLINTBEGIN(modernize-*): this header is C. */

#include "keelrt/keelrt.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct KeelrtProperty {
  const char* key;
  const char* value;
} KeelrtProperty;

/* A text that the model leaves out is "". */
typedef struct KeelrtMetadata {
  const char* producer_name;
  const char* producer_version;
  const char* domain;
  const char* description;
  const char* graph_name;
  const char* graph_description;
  int64_t version; /* INT64_MAX if the model gives none */
  const KeelrtProperty* properties;
  size_t property_count;
} KeelrtMetadata;

/* Gives a size to each dynamic axis of the inputs and outputs that has this name, or else this denotation. */
typedef struct KeelrtDimOverride {
  const char* name;
  const char* denotation; /* such as "DATA_BATCH", in any letter case; read if `name` is NULL */
  int64_t size;
} KeelrtDimOverride;

/* For KeelrtEngineOptions.overrides. Everything in it is copied. What matches nothing in the model is passed over, so
 * that one set can serve several models. */
typedef struct KeelrtOverrides {
  const KeelrtDimOverride* dims;
  size_t dim_count;
  /* Host tensors. Each replaces the initializer of its name, and must have its type and shape. That
   * initializer's external data need not exist. */
  const KeelrtTensor* initializers;
  size_t initializer_count;
} KeelrtOverrides;

typedef struct KeelrtExportOptions {
  size_t struct_size;
  const KeelrtOverrides* overrides; /* the file holds the sizes and initializers that result */
  /* The name of a file beside the model, for the initializers of at least `least_external_bytes`. Without a name all
   * data goes into the model, unless that would exceed ONNX's 2 GiB: the name is then the model's with ".data". */
  const char* data_file;
  size_t least_external_bytes;
} KeelrtExportOptions;

/* Write an ONNX model, or the one inside an engine file, to `path` as an ONNX model that needs none of the source's
 * files. Constant nodes become initializers, and the rest of the graph stays as it is. They refuse to write over the
 * source or its external data. `options` may be NULL. */
KEELRT_API KeelrtStatus keelrt_export_from_file(const char* model, const KeelrtExportOptions* options,
                                                const char* path);
KEELRT_API KeelrtStatus keelrt_export_from_memory(const void* model, size_t bytes, const KeelrtExportOptions* options,
                                                  const char* path);

/* These live as long as the engine. */
KEELRT_API const KeelrtMetadata* keelrt_engine_metadata(const KeelrtEngine* engine);
/* As keelrt_engine_output(), with the type, rank, sizes and names that the model leaves open and compiling has found.
 */
KEELRT_API const KeelrtTensorInfo* keelrt_engine_inferred_output(const KeelrtEngine* engine, size_t index);
/* The inputs that have a default value, or NULL past the last. A run may give any of them, by name. Since defaults are
 * compiled in, the first run that gives a particular set of them compiles the model again and sends a notice. */
KEELRT_API const KeelrtTensorInfo* keelrt_engine_overridable_initializer(const KeelrtEngine* engine, size_t index);

/* From now on, random operators that have no seed of their own take one that follows from this, so a model that is
 * loaded again draws the same numbers. */
KEELRT_API void keelrt_set_random_seed(uint64_t seed);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif
