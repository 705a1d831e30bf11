/* Runs that are queued on the caller's CUDA stream, as a kernel is, and that the caller may capture in a CUDA graph.
 *
 * `stream` is a cudaStream_t or CUstream of the primary context of the engine's GPU. NULL is the legacy default stream,
 * whatever flags the program was compiled with; cudaStreamPerThread works too. On the CPU it is ignored, and a run is
 * complete on return. */
#ifndef KEELRT_QUEUE_H
#define KEELRT_QUEUE_H

#include "keelrt/keelrt.h"

#ifdef __cplusplus
extern "C" {
#endif

/* As keelrt_run(), but the run follows the work on `stream`, and only that, and later work there follows the run.
 * Every output needs a buffer; its type and shape are set on return. The tensors' memory must last until the run has
 * finished, even after a failure, since a part of the run may have been queued. The structs need not.
 *
 * The call does not wait, unless working memory has to grow or the run needs the host (see docs/reference/api.md).
 * If the stream is being captured, a run that needs the host fails with KEELRT_UNSUPPORTED and leaves the capture
 * valid. Any other gets working memory of its own, which lasts until keelrt_release_captures() or the engine's end. */
KEELRT_API KeelrtStatus keelrt_enqueue(KeelrtEngine* engine, const KeelrtTensor* inputs, size_t input_count,
                                       KeelrtTensor* outputs, size_t output_count, void* stream);

/* Waits for all the work on `stream`. Fails with KEELRT_INVALID_ARGUMENT if, since the last such call, a run of this
 * engine met a bad index on that stream, or in a replay of any graph. The engine works afterwards. */
KEELRT_API KeelrtStatus keelrt_wait(KeelrtEngine* engine, void* stream);

/* Gives back the working memory of the engine's captured runs, after waiting for the GPU. No graph that holds one of
 * them may be launched again. Call keelrt_wait() first, to learn of their faults. */
KEELRT_API KeelrtStatus keelrt_release_captures(KeelrtEngine* engine);

#ifdef __cplusplus
}
#endif

#endif
