// The inputs of a run, from files and from random numbers. The engine checks their names, types and shapes.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "keelrt/build.hpp"
#include "tools/cli/shapes.h"
#include "tools/common/shape_guess.h"
#include "tools/common/text.h"
#include "tools/images/photo.h"

namespace keelrt::tools::cli {

struct InputArguments {
  std::vector<std::string> files;  // each FILE or NAME=FILE
  std::vector<std::string> shapes;
  bool random = false;  // for the inputs that `files` leave out; implied if there are no files
  uint64_t seed = 0;
  ImageArguments images;
  std::string image_flag;  // one that was given and that only an image can use
};

class Inputs {
 public:
  // Reads the files and the shapes, so that a mistake in them shows before the model loads.
  explicit Inputs(const InputArguments& arguments);
  using Teller = void (*)(std::string_view line, bool is_warning);
  // All random, for trtexec. `profile` takes the place of the engine's first.
  Inputs(std::vector<ShapeRule> rules, Teller teller, Profile profile)
      : rules_(std::move(rules)), profile_(std::move(profile)), flag_("--shapes="), teller_(teller) {}

  // Names the tensors that have no name and makes up the missing ones. The views live as long as this object.
  std::vector<TensorView> complete(const Engine& engine);

 private:
  struct Given {
    HostTensor tensor;   // only a name, until a photo is prepared
    std::string source;  // its file, or "random"
    std::string photo_file{};
    std::optional<images::PhotoInput> photo{};
  };

  Given* find(std::string_view name);
  void name_unnamed(std::span<const TensorInfo> declared);
  void check_rules(std::span<const TensorInfo> declared);
  // From the input's file, or else from --shapes.
  const Shape* asked_shape(const TensorInfo& input);
  // With -1 for each size that nothing decides.
  Shape known_shape(const TensorInfo& input, std::span<const TensorInfo> declared);
  ShapeGuess choose_shapes(const Engine& engine, std::span<const KeelrtProperty> metadata);
  void tell_inputs(std::span<const TensorView> views) const;

  std::vector<Given> given_;
  std::vector<ShapeRule> rules_;
  std::optional<Profile> profile_;  // its opt shapes are for the inputs whose sizes nothing else decides
  ImageArguments image_arguments_;
  bool random_ = true;
  uint64_t seed_ = 0;
  const char* flag_ = "--shapes ";
  Teller teller_ = [](std::string_view line, bool /*is_warning*/) { tell("{}", line); };
};

}  // namespace keelrt::tools::cli
