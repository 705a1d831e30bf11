#include "tools/images/photo.h"

#include "tools/common/axis_roles.h"
#include "tools/common/text.h"
#include "tools/images/recipe.h"

namespace keelrt::tools::images {

bool may_take_photo(const TensorInfo& input) {
  return (is_float(input.dtype) || input.dtype == DType::UInt8) && input.shape &&
         (input.shape->size() == 3 || input.shape->size() == 4);
}

PhotoInput::PhotoInput(const TensorInfo& input, const ImageArguments& arguments,
                       std::span<const KeelrtProperty> metadata)
    : input_(input),
      arguments_(with_defaults(arguments, metadata, static_cast<int32_t>(input.dtype))),
      image_(image_input_for(arguments_)) {
  if (!may_take_photo(input))
    reject("it is an image, but the input \"{}\" is not floats or uint8 with three or four axes", input.name);
  Shape sizes(4 - input.shape->size(), 1);
  std::vector<const char*> names(sizes.size(), "");
  for (const TensorInfo::Axis& axis : *input.shape) {
    sizes.push_back(axis.size);
    names.push_back(axis.name.c_str());
  }
  const KeelrtTensorInfo batch{input.name.c_str(), static_cast<int32_t>(input.dtype), 4, sizes.data(), names.data()};
  concerning("the model cannot take it", [&] { detail::check(keelrt_image_input_for(&batch, &image_)); });
}

void PhotoInput::fix_sizes(Shape& shape) const {
  if (shape.size() != input_.shape->size())
    reject("--shapes gives \"{}\" {} axes, but the model declares {}", input_.name, shape.size(), input_.shape->size());
  if (shape[channel_axis()] < 0) shape[channel_axis()] = 3;
  if (arguments_.size.empty()) return;
  const Size size = parse_size("--size", arguments_.size);
  shape[height_axis()] = size.height;
  shape[height_axis() + 1] = size.width;
}

PhotoInput::Prepared PhotoInput::prepare(std::string_view file, const Shape& shape, std::string_view kernels) const {
  const int64_t channels = shape[channel_axis()];
  if (std::ranges::count(shape, 0) > 0 || channels != (image_.mean_count > 0 ? image_.mean_count
                                                       : channels == 1       ? 1
                                                                             : 3))
    reject("an image cannot have the shape {}", shape_text(shape));
  const Preparation preparation =
      preparation_for(arguments_, {shape[height_axis()], shape[height_axis() + 1]}, channels, kernels);
  Prepared prepared{{input_.name, input_.dtype, shape}, preparation_text(arguments_, preparation, image_)};
  prepared.tensor.data.resize(byte_count(input_.dtype, shape));
  std::vector<uint8_t> bytes(preparation.bytes());
  PixelBudget budget;
  Preparer preparer(preparation, budget);
  preparer.decode(file);
  preparer.resize_into(bytes.data());

  const int64_t pixels = preparation.crop.height * preparation.crop.width;
  with_elements(prepared.tensor.view(), [&]<class T>(std::span<T> elements) {
    for (int64_t index = 0; index < std::ssize(elements); ++index) {
      const int64_t channel = is_planar() ? index / pixels % channels : index % channels;
      const int64_t pixel = (is_planar() ? index : index / channels) % pixels;
      const auto byte = static_cast<float>(bytes[(pixel * channels) + channel]);
      elements[index] = static_cast<T>(
          image_.mean_count == 0 ? byte : ((byte * image_.scale) - image_.mean[channel]) / image_.std[channel]);
    }
  });
  if (preparation.letterboxes) {
    const Placement place = preparer.placement();
    prepared.mapping = formatted(
        "The model's point (x, y) is ((x - {}) / {:.6g}, (y - {}) / {:.6g}) in the picture, which is {} wide and {} "
        "high",
        place.region.left, place.gain_x(), place.region.top, place.gain_y(), place.picture.width, place.picture.height);
  }
  return prepared;
}

}  // namespace keelrt::tools::images
