/* Whether unrelated requests may share a run. The conventions are those of keelrt.h. */
#ifndef KEELRT_BATCHING_H
#define KEELRT_BATCHING_H

/* NOLINTBEGIN(modernize-*): this header is C. */

#include "keelrt/keelrt.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The batch is the first axis of every input, whatever the model names those. A fact is 1 only if the compiler has
 * proved it. Otherwise its text, which lives as long as the engine, names the node that prevents the proof. */
typedef struct KeelrtBatching {
  /* Each row of each output is what that row of the inputs would give alone, up to rounding. A row that fails alone,
   * as for an index out of range, fails its whole batch. This implies the next fact. */
  int32_t rows_are_independent;
  /* The first axis of each output has the batch's size. */
  int32_t outputs_have_batch_axis;
  const char* why_not_independent; /* "" if it is proved */
  const char* why_no_batch_axis;
} KeelrtBatching;

/* Of `inputs` only the names, ranks and shapes are read; with none, the shapes are the declared ones. The answer holds
 * for any batch of up to 2^24 rows. A size of -1 stands for the ordinary sizes of its axis, and not for those that
 * change what the model means, such as a 1 that is broadcast or squeezed: ask with the real sizes before merging.
 * Only the `outputs` that are named count, or all if there are none.
 *
 * A model that fixes its batch is proved only if `inputs` give that size, and then only in that no row of an output
 * depends on another row of the inputs.
 *
 * The first call imports the model again. Later ones are quick if an earlier answer covers their shapes. */
KEELRT_API KeelrtStatus keelrt_engine_batching(KeelrtEngine* engine, const KeelrtTensor* inputs, size_t input_count,
                                               const char* const* outputs, size_t output_count,
                                               KeelrtBatching* batching);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif
