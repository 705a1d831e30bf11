#include "tools/images/recipe.h"

#include "os/cpu.h"
#include "tools/common/axis_roles.h"
#include "tools/common/text.h"

namespace keelrt::tools::images {
namespace {

constexpr int64_t kLongestInputSide = 65535;

std::string_view property(std::span<const KeelrtProperty> metadata, std::string_view key) {
  const auto found = std::ranges::find_if(metadata, [&](const KeelrtProperty& each) { return each.key == key; });
  return found != metadata.end() ? found->value : "";
}

Filter filter_named(std::string_view name) {
  if (name == "linear") return Filter::Linear;
  if (name == "bilinear") return Filter::Bilinear;
  return name == "bicubic" ? Filter::Bicubic : Filter::Lanczos;
}

void choose_resize(const ImageArguments& arguments, Preparation& preparation) {
  using enum ImageArguments::Fit;
  const std::string& resize = arguments.resize;
  const Size crop = preparation.crop;
  if (resize.empty()) {
    // Square inputs get the usual ImageNet centre crop, of seven eighths of the shorter side.
    if (crop.height == crop.width && arguments.fit != Stretch)
      preparation.shorter_side = arguments.fit == Usual ? crop.height * 8 / 7 : crop.height;
    preparation.stretched = crop;
    return;
  }
  const Size size = preparation.stretched = parse_size("--resize", resize);
  if (parse_count(trimmed(resize))) preparation.shorter_side = size.height;
  if (size.height < crop.height || size.width < crop.width)
    reject("--resize is {}, which does not cover the model's input of {}", resize, size_text(crop));
}

int32_t copy_figures(const std::vector<float>& given, std::span<float, 3> to, std::string_view flag) {
  if (given.size() > to.size()) reject("{} has {} values, but an image has 1 or 3 channels", flag, given.size());
  std::ranges::copy(given, to.begin());
  return static_cast<int32_t>(given.size());
}

}  // namespace

Size parse_size(std::string_view flag, const std::string& text) {
  const std::string plain = lower_case(text);
  const size_t cross = plain.find_first_of("x,");
  const int64_t height = parse_count(trimmed(plain.substr(0, cross))).value_or(0);
  const int64_t width = cross == std::string::npos ? height : parse_count(trimmed(plain.substr(cross + 1))).value_or(0);
  if (std::min(height, width) < 1 || std::max(height, width) > kLongestInputSide)
    reject("{} is \"{}\"; write it as in 256 or 480x640, with sides up to {}", flag, text, kLongestInputSide);
  return {height, width};
}

std::string size_text(Size size) { return formatted("{}x{}", size.height, size.width); }

Size exported_size(std::span<const KeelrtProperty> metadata) {
  try {
    return parse_size("imgsz", std::string(trimmed(property(metadata, "imgsz"), "[]")));
  } catch (const keel::Error&) {
    return {};  // it is absent, or means something else
  }
}

ImageArguments with_defaults(ImageArguments arguments, std::span<const KeelrtProperty> metadata, int32_t dtype) {
  const bool is_ultralytics = property(metadata, "author") == "Ultralytics";
  if (is_ultralytics && arguments.resize.empty() && !arguments.letterbox) {
    if (property(metadata, "task") == "classify") {
      arguments.fit = ImageArguments::Fit::CropWithoutMargin;
    } else if (name_holds(property(metadata, "description"), {"detr"})) {
      arguments.fit = ImageArguments::Fit::Stretch;
    } else {
      arguments.letterbox = true;
    }
  }
  // With a scale, the mean and the deviation are not ImageNet's.
  if ((is_ultralytics || arguments.letterbox) && arguments.scale == 0 && dtype != KEELRT_UINT8)
    arguments.scale = 1.F / 255;
  if (arguments.interpolation.empty())
    arguments.interpolation =
        arguments.letterbox || arguments.fit == ImageArguments::Fit::Stretch ? "linear" : "bilinear";
  return arguments;
}

KeelrtImageInput image_input_for(const ImageArguments& arguments) {
  KeelrtImageInput image{.struct_size = sizeof(KeelrtImageInput), .scale = arguments.scale};
  image.is_bgr = arguments.channel_order == "bgr" ? 1 : 0;
  if (!arguments.layout.empty()) image.layout = arguments.layout == "nchw" ? KEELRT_LAYOUT_NCHW : KEELRT_LAYOUT_NHWC;
  image.mean_count = copy_figures(arguments.mean, image.mean, "--mean");
  image.std_count = copy_figures(arguments.deviation, image.std, "--std");
  return image;
}

Preparation preparation_for(const ImageArguments& arguments, Size input, int64_t channels, std::string_view kernels) {
  Preparation preparation{.crop = input,
                          .channels = channels,
                          .letterboxes = arguments.letterbox,
                          .filter = filter_named(arguments.interpolation),
                          .is_bgr = arguments.channel_order == "bgr",
                          .most_pixels = arguments.max_pixels,
                          .uses_avx2 = keel::os::processor().has_avx2 && kernels != "baseline"};
  if (!arguments.letterbox) choose_resize(arguments, preparation);
  return preparation;
}

std::string preparation_text(const ImageArguments& arguments, const Preparation& preparation,
                             const KeelrtImageInput& image) {
  const std::string resized = preparation.shorter_side > 0 ? formatted("a shorter side of {}", preparation.shorter_side)
                                                           : size_text(preparation.stretched);
  const std::string text =
      formatted("{} {} {}, {}, {}", arguments.interpolation,
                preparation.letterboxes ? "letterbox to" : formatted("resize to {}, centre crop", resized),
                size_text(preparation.crop), preparation.channels == 1 ? "grey" : (preparation.is_bgr ? "BGR" : "RGB"),
                image.layout == KEELRT_LAYOUT_NCHW ? "NCHW" : "NHWC");
  if (image.mean_count == 0) return text + ", uint8";
  return formatted("{}, scale {:.6g}, mean {}, std {}", text, image.scale,
                   joined(std::span(image.mean, image.mean_count), ","),
                   joined(std::span(image.std, image.std_count), ","));
}

}  // namespace keelrt::tools::images
