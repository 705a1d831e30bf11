// How a picture is prepared for a model, from the flags and from what the model says of itself.
#pragma once

#include <span>

#include "keelrt/image.h"
#include "keelrt/model.h"
#include "tools/images/arguments.h"
#include "tools/images/preparer.h"

namespace keelrt::tools::images {

// "224" or "480x640"
Size parse_size(std::string_view flag, const std::string& text);
std::string size_text(Size size);

// The size that the model's metadata says it was exported for, or 0.
Size exported_size(std::span<const KeelrtProperty> metadata);

// Fills in the flags whose defaults depend on the model or on other flags. `dtype` is that of the model's input.
ImageArguments with_defaults(ImageArguments arguments, std::span<const KeelrtProperty> metadata, int32_t dtype);

// These take what that returns. `image` is as the library filled it in.
KeelrtImageInput image_input_for(const ImageArguments& arguments);
Preparation preparation_for(const ImageArguments& arguments, Size input, int64_t channels, std::string_view kernels);
// All that is done to an image, in a line. A job is resumed only if this has not changed.
std::string preparation_text(const ImageArguments& arguments, const Preparation& preparation,
                             const KeelrtImageInput& image);

}  // namespace keelrt::tools::images
