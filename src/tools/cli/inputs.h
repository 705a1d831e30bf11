// The inputs of a run, from files and from random numbers. The engine checks their names, types and shapes.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "keelrt/build.hpp"
#include "tools/cli/shapes.h"
#include "tools/common/host_tensor.h"
#include "tools/common/text.h"

namespace keelrt::tools::cli {

struct InputArguments {
  std::vector<std::string> files;  // each FILE or NAME=FILE
  std::vector<std::string> shapes;
  bool random = false;  // for the inputs that `files` leave out; implied if there are no files
  uint64_t seed = 0;
};

class Inputs {
 public:
  // Reads the files and the shapes, so that a mistake in them shows before the model loads.
  explicit Inputs(const InputArguments& arguments);
  using Teller = void (*)(std::string_view line, bool is_warning);
  // All random.
  Inputs(std::vector<ShapeRule> rules, Teller teller) : rules_(std::move(rules)), teller_(teller) {}

  // Its opt shapes are for the inputs whose sizes nothing else decides.
  void fall_back_on(const Profile& profile) { profile_ = profile; }
  void fall_back_on(const Engine& engine) {
    if (const std::vector<Profile> all = profiles(engine); !all.empty()) fall_back_on(all.front());
  }

  // Names the tensors that have no name and makes up the missing ones. The views live as long as this object.
  std::vector<TensorView> complete(std::span<const TensorInfo> declared);

 private:
  struct Given {
    HostTensor tensor;
    std::string path;
  };

  [[nodiscard]] const HostTensor* find(std::string_view name) const;
  [[nodiscard]] const Shape* asked_shape(const TensorInfo& input) const;
  void name_unnamed(std::span<const TensorInfo> declared);
  void check_rules(std::span<const TensorInfo> declared) const;
  [[nodiscard]] Shape choose_shape(const TensorInfo& input, std::span<const TensorInfo> declared) const;

  std::vector<Given> given_;
  std::vector<ShapeRule> rules_;
  Profile profile_;
  bool random_ = true;
  uint64_t seed_ = 0;
  Teller teller_ = [](std::string_view line, bool /*is_warning*/) { tell("{}", line); };
};

}  // namespace keelrt::tools::cli
