/* Loads a vision model so that it takes images as they are decoded: bytes, channels last. They are a quarter of the
 * size of floats on their way to a GPU, which then normalises them. The conventions are those of keelrt.h. */
#ifndef KEELRT_IMAGE_H
#define KEELRT_IMAGE_H

/* NOLINTBEGIN(modernize-*,performance-enum-size): this header is C. */

#include "keelrt/keelrt.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The values of `layout`. */
enum { KEELRT_LAYOUT_FROM_SHAPE = 0, KEELRT_LAYOUT_NCHW = 1, KEELRT_LAYOUT_NHWC = 2 };

/* What the model itself expects: (byte * scale - mean[channel]) / std[channel]. A model that takes uint8 gets the bytes
 * as they are, and none of those three may be given for it. */
typedef struct KeelrtImageInput {
  size_t struct_size;
  int32_t layout;
  int32_t is_bgr; /* that the caller gives blue first, as the model wants it; this only orders the default figures */
  float scale;    /* 0 for 1/255 */
  /* Each count is that of the channels, or 1 for all alike, or 0 for the default: ImageNet's figures if there are three
   * channels and the scale is the default, else a mean of 0 and a deviation of 1. */
  int32_t mean_count;
  int32_t std_count;
  float mean[3];
  float std[3];
  uint64_t model_hash; /* only filled in: of the ONNX model and its external data */
} KeelrtImageInput;

/* Like keelrt_engine_from_file, for a model or engine file whose only input is a batch of images with one or three
 * channels. The engine's input is "keelrt.pixels": uint8, [batch, height, width, channels]. Such an engine cannot be
 * saved. `*image` is filled in with what was chosen; its counts stay 0 for a model that takes uint8.
 * In keelrt_engine_inferred_output(), a first axis has the name of the batch's only if compiling proves them equal. */
KEELRT_API KeelrtStatus keelrt_engine_for_images(const char* path, const KeelrtEngineOptions* options,
                                                 KeelrtImageInput* image, KeelrtEngine** engine);

/* Fills in `*image` as that does, but for its hash, for a caller who prepares the values of this input. */
KEELRT_API KeelrtStatus keelrt_image_input_for(const KeelrtTensorInfo* input, KeelrtImageInput* image);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*,performance-enum-size) */

#endif
