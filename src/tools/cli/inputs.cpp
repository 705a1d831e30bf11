#include "tools/cli/inputs.h"

#include <filesystem>

#include "os/path.h"
#include "tools/common/random_tensor.h"
#include "tools/common/tensor_files.h"
#include "tools/common/text.h"

namespace keelrt::tools::cli {
namespace {

// The name is empty for a plain FILE. A path may itself hold an equals sign.
std::pair<std::string, std::string> name_and_path(const std::string& argument) {
  const size_t sign = argument.find('=');
  std::error_code ignored;
  if (sign == std::string::npos || std::filesystem::exists(keel::os::system_path(argument), ignored))
    return {"", argument};
  return {argument.substr(0, sign), argument.substr(sign + 1)};
}

bool declares(std::span<const TensorInfo> declared, std::string_view name) {
  return std::ranges::find(declared, name, &TensorInfo::name) != declared.end();
}

std::string names_of(std::span<const TensorInfo> declared) {
  std::vector<std::string> names;
  for (const TensorInfo& input : declared) names.push_back(formatted("\"{}\"", input.name));
  return names.empty() ? "none" : joined(names, ", ");
}

// numpy.savez names its positional arguments arr_0, arr_1 and so on.
bool is_placeholder(std::string_view name) { return name.starts_with("arr_") && parse_count(name.substr(4)); }

}  // namespace

Inputs::Inputs(const InputArguments& arguments)
    : rules_(concerning("--shapes", [&] { return parse_shapes(joined(arguments.shapes, ",")); })),
      random_(arguments.random || arguments.files.empty()),
      seed_(arguments.seed) {
  for (const std::string& argument : arguments.files) {
    const auto [name, path] = name_and_path(argument);
    std::vector<HostTensor> tensors = read_tensors(path);
    if (!name.empty()) {
      if (tensors.size() > 1) reject("{} holds {} arrays, so it cannot stand for \"{}\"", path, tensors.size(), name);
      tensors.front().name = name;
    }
    for (HostTensor& tensor : tensors) given_.push_back({std::move(tensor), path});
  }
}

std::vector<TensorView> Inputs::complete(std::span<const TensorInfo> declared) {
  name_unnamed(declared);
  check_rules(declared);
  for (const TensorInfo& input : declared) {
    if (!random_ || find(input.name) != nullptr) continue;
    HostTensor tensor = concerning(formatted("input \"{}\"", input.name),
                                   [&] { return random_tensor(input, choose_shape(input, declared), seed_); });
    given_.push_back({std::move(tensor), "random"});
  }
  std::vector<TensorView> views;
  for (const Given& each : given_) {
    views.push_back(concerning(each.path, [&] { return each.tensor.view(); }));
    teller_(formatted("Input {} ({})", describe(views.back()), each.path), false);
  }
  return views;
}

const HostTensor* Inputs::find(std::string_view name) const {
  const auto found = std::ranges::find_if(given_, [&](const Given& each) { return each.tensor.name == name; });
  return found != given_.end() ? &found->tensor : nullptr;
}

// Returns the shape from the input's file, or else from --shapes.
const Shape* Inputs::asked_shape(const TensorInfo& input) const {
  if (const HostTensor* tensor = find(input.name)) return &tensor->shape;
  return shape_for(rules_, input.name);
}

// Files named after an input go to it, and the others take the remaining inputs in order.
void Inputs::name_unnamed(std::span<const TensorInfo> declared) {
  for (auto& [tensor, path] : given_) {
    if (is_placeholder(tensor.name) && !declares(declared, tensor.name)) tensor.name.clear();
    const std::string stem = std::filesystem::path(path).stem().string();
    if (tensor.name.empty() && declares(declared, stem) && std::ranges::count(given_, path, &Given::path) == 1) {
      tensor.name = stem;
    }
  }
  for (auto& [tensor, path] : given_) {
    if (!tensor.name.empty()) continue;
    const auto free =
        std::ranges::find_if(declared, [&](const TensorInfo& each) { return find(each.name) == nullptr; });
    if (free == declared.end()) reject("{}: no input is left for it; the model has {}", path, names_of(declared));
    tensor.name = free->name;
  }
}

void Inputs::check_rules(std::span<const TensorInfo> declared) const {
  for (const ShapeRule& rule : rules_) {
    if (std::ranges::none_of(declared, [&](const TensorInfo& input) { return rule.matches(input.name); })) {
      reject("--shapes: the model has no input \"{}\"; it has {}", rule.pattern, names_of(declared));
    }
    if (const HostTensor* tensor = find(rule.pattern); tensor != nullptr && tensor->shape != rule.shape) {
      reject("--shapes gives \"{}\" the shape {}, but its file holds {}", rule.pattern, shape_text(rule.shape),
             shape_text(tensor->shape));
    }
  }
}

Shape Inputs::choose_shape(const TensorInfo& input, std::span<const TensorInfo> declared) const {
  if (const Shape* shape = asked_shape(input)) return *shape;
  const auto range = profile_.find(input.name);
  const Shape* usual = range != profile_.end() ? &range->second.opt : nullptr;
  if (!input.shape && usual != nullptr) return *usual;
  if (!holds_numbers(input.dtype)) return {};
  if (!input.shape) reject("the model declares no shape for it, so give one with --shapes");

  // An axis has the size that another input gives to its name.
  const auto size_elsewhere = [&](const std::string& name) -> std::optional<int64_t> {
    for (const TensorInfo& other : declared) {
      const Shape* shape = asked_shape(other);
      if (name.empty() || shape == nullptr || !other.shape || other.shape->size() != shape->size()) continue;
      const auto axis = std::ranges::find(*other.shape, name, &TensorInfo::Axis::name);
      if (axis != other.shape->end()) return (*shape)[axis - other.shape->begin()];
    }
    return std::nullopt;
  };
  Shape shape;
  for (const TensorInfo::Axis& axis : *input.shape) {
    std::optional<int64_t> size = axis.size >= 0 ? axis.size : size_elsewhere(axis.name);
    if (!size && usual != nullptr && shape.size() < usual->size()) size = (*usual)[shape.size()];
    if (!size) {
      const std::string label = axis.name.empty() ? std::to_string(shape.size()) : formatted("\"{}\"", axis.name);
      teller_(formatted("The dynamic axis {} of \"{}\" is taken as 1; --shapes sets it.", label, input.name), true);
    }
    shape.push_back(size.value_or(1));
  }
  return shape;
}

}  // namespace keelrt::tools::cli
