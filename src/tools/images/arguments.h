// The flags for images, as plain data.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace keelrt::tools {

// What is empty or 0 is chosen to suit the model and the machine.
struct ImageArguments {
  std::optional<std::string> folder;
  std::string format;
  std::vector<std::string> output_names;
  int64_t top = 0;
  bool softmax = false;
  std::string size;
  std::string resize;
  bool letterbox = false;
  // Not a flag: what a model's metadata asks for if neither of those two is given.
  enum class Fit : std::uint8_t { Usual, CropWithoutMargin, Stretch } fit = Fit::Usual;
  std::string interpolation;
  std::string channel_order = "rgb";
  std::string layout;
  float scale = 0;
  std::vector<float> mean;
  std::vector<float> deviation;
  int64_t max_pixels = 178'956'970;  // where Pillow stops too
  int64_t batch = 0;
  int workers = 0;
  bool restart = false;
  std::optional<bool> progress;
};

}  // namespace keelrt::tools
