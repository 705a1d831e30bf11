/* Custom operators, for KeelrtEngineOptions.operators. An ONNX function is compiled with the rest of the model, on
 * either device. A callback is a step on the host. Either takes the place of a built-in operator, or of a function of
 * the model, that has its domain and name. */
#ifndef KEELRT_OPERATORS_H
#define KEELRT_OPERATORS_H

/* NOLINTBEGIN(modernize-*): this header is C. */

#include "keelrt/values.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One call of a callback. It is valid until that returns, and only on its thread. */
typedef struct KeelrtCall KeelrtCall;

/* A number or a string has the rank 0, and a list the rank 1. The dtype is float32, int64 or string, unless the
 * attribute is a tensor. */
typedef struct KeelrtAttribute {
  KeelrtTensor value; /* with the attribute's name */
  int32_t is_tensor;
} KeelrtAttribute;

typedef struct KeelrtNodeInput {
  const char* name;
  int32_t dtype; /* KEELRT_NONE for one that is left out */
} KeelrtNodeInput;

/* What a callback promises about an output. If it promises no shape, the one that the model declares is assumed. */
typedef struct KeelrtNodeOutput {
  const char* name;
  int32_t dtype;      /* at first the one that the model declares, or 0, which stands for the first input's */
  int32_t like_input; /* the input whose shape it has; at first -1 */
  int32_t rank;       /* otherwise its rank; at first -1 */
  int64_t shape[KEELRT_MAX_RANK]; /* -1 for a size that the data decides */
} KeelrtNodeOutput;

typedef struct KeelrtNode {
  const char* name;
  int64_t opset; /* the version of the operator's domain that the model imports, or 0 */
  const KeelrtAttribute* attributes;
  size_t attribute_count;
  const KeelrtNodeInput* inputs;
  size_t input_count;
  KeelrtNodeOutput* outputs; /* for `create` to fill in */
  size_t output_count;
} KeelrtNode;

/* No exception may leave these functions. The library holds no lock while they run, so they may use any engine. */
typedef struct KeelrtCallback {
  const char* domain; /* NULL or "" for ONNX's own */
  const char* op_type;
  void* user_data; /* must outlive the engine */
  /* Makes the state of one node, which all plans and threads of the engine share. It is called while the model is
   * compiled, which may be during a run. `node` lives until `destroy`. Without it, the state is `user_data`. */
  void* (*create)(void* user_data, KeelrtCall* call, const KeelrtNode* node);
  /* Gives each output. It is called on the thread of each run, so from many at once. The inputs are on the host, and
   * must not be written or kept. */
  void (*run)(void* state, KeelrtCall* call, const KeelrtTensor* inputs, size_t input_count);
  /* Called for each `create` that did not fail. May be NULL. */
  void (*destroy)(void* state);
} KeelrtCallback;

/* A serialised FunctionProto, or a ModelProto with `functions`. */
typedef struct KeelrtFunctions {
  const void* data;
  size_t bytes;
} KeelrtFunctions;

/* Everything in it is copied. What the model does not use is passed over. Of two definitions of one operator, a
 * callback prevails over a function, and otherwise the later one. */
typedef struct KeelrtOperators {
  size_t struct_size;
  const KeelrtFunctions* functions;
  size_t function_count;
  const KeelrtCallback* callbacks;
  size_t callback_count;
} KeelrtOperators;

/* Once the callback has returned, the load or the run ends with KEELRT_OPERATOR_FAILED and this message. A failure of
 * the functions below ends it too, so the callback need only return. */
KEELRT_API void keelrt_call_fail(KeelrtCall* call, const char* message);
/* Gives an output of numbers, and sets `*data` to the memory that the callback must fill. */
KEELRT_API KeelrtStatus keelrt_call_allocate_output(KeelrtCall* call, size_t index, const int64_t* shape, size_t rank,
                                                    void** data);
/* Gives an output by copying a host tensor of numbers or strings. */
KEELRT_API KeelrtStatus keelrt_call_set_output(KeelrtCall* call, size_t index, const KeelrtTensor* tensor);
/* Calls `work` once for each task below `tasks`, on the engine's threads, and returns when all are done. */
KEELRT_API KeelrtStatus keelrt_call_parallel_for(KeelrtCall* call, size_t tasks,
                                                 void (*work)(void* user_data, size_t task), void* user_data);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif
