/* Values that a plain KeelrtTensor cannot describe: strings, sequences, maps, optionals, and tensors of many axes.
 *
 * Each travels in a KeelrtTensor, through keelrt_run and keelrt_profile, and `dtype` says what `data` points at:
 *
 *   KEELRT_STRING    one KeelrtString for each element of `shape`
 *   KEELRT_SEQUENCE  shape[0] KeelrtTensors, which are tensors or maps; the rank is 1
 *   KEELRT_MAP       two KeelrtTensors, the keys and the values, both vectors of one length; the shape is {2}
 *   KEELRT_NONE      nothing: an optional without a value. An optional with one is passed as that value
 *
 * `bytes` is the size of that array. It and all its parts are on the host. An optional input may also be left out.
 * The library always allocates such an output, on the host, so pass it with `data` NULL. The outermost `owner` holds
 * every part of it, and the parts have none. */
#ifndef KEELRT_VALUES_H
#define KEELRT_VALUES_H

/* NOLINTBEGIN(modernize-*,performance-enum-size): this header is C. */

#include "keelrt/keelrt.h"

#ifdef __cplusplus
extern "C" {
#endif

/* More values of a `dtype` field. keelrt_dtype_name() and keelrt_dtype_size() do not know them. */
enum {
  KEELRT_STRING = 8,
  KEELRT_SEQUENCE = 64,
  KEELRT_MAP = 65,
  KEELRT_OPTIONAL = 66, /* only in declarations */
  KEELRT_NONE = 67      /* only in values */
};

/* A tensor of numbers with more than KEELRT_MAX_RANK axes has the `rank` KEELRT_LONG_SHAPE. Then shape[0] is the number
 * of its axes, at most KEELRT_MAX_LONG_RANK, and shape[1] is the address of their sizes, as int64_t.
 * To accept such an output, give it that `rank`, and in shape[1] the address of room for KEELRT_MAX_LONG_RANK sizes. An
 * output of fewer axes is described as usual. */
enum { KEELRT_LONG_SHAPE = -64, KEELRT_MAX_LONG_RANK = 64 };

/* Any bytes, as a rule UTF-8. In an output a null character follows them. */
typedef struct KeelrtString {
  const char* data;
  size_t size;
} KeelrtString;

/* A declared type. The `dtype` of the KeelrtTensorInfo is the same, and its shape is that of a tensor or of an optional
 * tensor; for a sequence or a map its rank is -1. */
typedef struct KeelrtValueType {
  int32_t dtype;                         /* a tensor's element type (0 if undeclared), or a sequence, map or optional */
  int32_t key_dtype;                     /* of a map: KEELRT_INT64 or KEELRT_STRING */
  const struct KeelrtValueType* element; /* of a sequence or an optional; a map's values; else NULL */
  const char* text;                      /* as ONNX writes it: "seq(map(int64,tensor(float)))" */
} KeelrtValueType;

/* These live as long as the engine. An index out of range gives NULL. */
KEELRT_API const KeelrtValueType* keelrt_engine_input_type(const KeelrtEngine* engine, size_t index);
KEELRT_API const KeelrtValueType* keelrt_engine_output_type(const KeelrtEngine* engine, size_t index);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*,performance-enum-size) */

#endif
