/* Whether a model takes inputs of given shapes, found without running it. The conventions are those of keelrt.h. */
#ifndef KEELRT_SHAPES_H
#define KEELRT_SHAPES_H

/* NOLINTBEGIN(modernize-*): this header is C. */

#include "keelrt/keelrt.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Counts of the conditions that the model's nodes set on sizes, such as that two branches of a network meet. */
typedef struct KeelrtShapeFit {
  size_t unmet_requirements; /* a run with these shapes fails */
  size_t unmet_assumptions;  /* it compiles a plan of its own, and may then fail */
} KeelrtShapeFit;

/* Reads only the names and shapes of the inputs, and takes microseconds. Conditions that depend on values, or lie
 * inside an If or a Loop, are not checked. A model that compiles for each run's inputs, or takes a sequence, a map or
 * an optional, always has one unmet assumption. */
KEELRT_API KeelrtStatus keelrt_engine_shape_fit(const KeelrtEngine* engine, const KeelrtTensor* inputs,
                                                size_t input_count, KeelrtShapeFit* fit);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif
