// One image file as a tensor for one of a model's inputs.
#pragma once

#include <string>

#include "keelrt/image.h"
#include "keelrt/model.h"
#include "tools/common/host_tensor.h"
#include "tools/images/arguments.h"

namespace keelrt::tools::images {

// Whether an input has the type and the rank of an image, or of a batch of them.
bool may_take_photo(const TensorInfo& input);

class PhotoInput {
 public:
  // Fails if the input cannot take an image.
  PhotoInput(const TensorInfo& input, const ImageArguments& arguments, std::span<const KeelrtProperty> metadata);

  // Sets those sizes of the input's shape that the channels and --size decide.
  void fix_sizes(Shape& shape) const;

  struct Prepared {
    HostTensor tensor;      // each row of the batch holds the picture
    std::string treatment;  // what was done to it
    std::string mapping;    // from a letterbox's points back to the picture's; else empty
  };
  [[nodiscard]] Prepared prepare(std::string_view file, const Shape& shape, std::string_view kernels) const;

 private:
  [[nodiscard]] bool is_planar() const { return image_.layout == KEELRT_LAYOUT_NCHW; }
  [[nodiscard]] size_t height_axis() const { return input_.shape->size() - (is_planar() ? 2 : 3); }
  [[nodiscard]] size_t channel_axis() const { return input_.shape->size() - (is_planar() ? 3 : 1); }

  TensorInfo input_;
  ImageArguments arguments_;
  KeelrtImageInput image_;
};

}  // namespace keelrt::tools::images
