/* Token generation from a folder that onnxruntime-genai's model builder wrote. The KV cache and the sampling stay on
 * the device. docs/reference/generation.md says which models it takes. One thread at a time may use a generator. */
#ifndef KEELRT_GENERATE_H
#define KEELRT_GENERATE_H

/* NOLINTBEGIN(modernize-*): this header is C. */

#include "keelrt/keelrt.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct KeelrtGenerator KeelrtGenerator;

/* The steps apply in this order. All zeros give the likeliest token. */
typedef struct KeelrtSampling {
  size_t struct_size;
  float repetition_penalty; /* divides the positive logits of the tokens so far, and multiplies the negative ones */
  float temperature;        /* divides all logits; 0 takes the likeliest token, whatever the fields below say */
  int32_t top_k;            /* keeps that many of the likeliest tokens; 0 keeps all */
  float top_p;              /* keeps the fewest of those whose probabilities reach this share; 0 keeps all */
  uint64_t seed;            /* with a token's position, it decides the draw */
} KeelrtSampling;

typedef struct KeelrtGeneratorInfo {
  const KeelrtEngineInfo* engine;
  int64_t vocabulary;      /* how many tokens there are */
  int64_t max_length;      /* of a prompt and the tokens after it */
  KeelrtSampling sampling; /* the folder's own settings */
  int32_t has_seed;        /* whether the folder gives a seed; if not, that of `sampling` is 0 */
} KeelrtGeneratorInfo;

/* `folder` holds genai_config.json. `options` may be NULL. */
KEELRT_API KeelrtStatus keelrt_generator_open(const char* folder, const KeelrtEngineOptions* options,
                                              KeelrtGenerator** generator);
/* Accepts NULL. */
KEELRT_API void keelrt_generator_destroy(KeelrtGenerator* generator);
/* It lives as long as the generator. */
KEELRT_API const KeelrtGeneratorInfo* keelrt_generator_info(const KeelrtGenerator* generator);

/* Starts a sequence with a prompt of at least one token. The part that it shares with the start of the last sequence is
 * not computed again, so a chat passes its whole history each time. NULL selects the folder's own sampling. */
KEELRT_API KeelrtStatus keelrt_generator_start(KeelrtGenerator* generator, const int32_t* prompt, size_t count,
                                               const KeelrtSampling* sampling);

/* Adds a token to the sequence and gives it. `*is_end` says whether it is one of the model's end-of-sequence tokens;
 * the sequence may go on all the same. A sequence of `max_length` tokens fails with KEELRT_INVALID_ARGUMENT. After any
 * failure the sequence is as it was. `options` may be NULL, and serve only to cancel. */
KEELRT_API KeelrtStatus keelrt_generator_next(KeelrtGenerator* generator, const KeelrtRunOptions* options,
                                              int32_t* token, int* is_end);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif
