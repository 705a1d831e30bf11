#include "tools/cli/inputs.h"

#include <filesystem>

#include "base/ascii.h"
#include "os/path.h"
#include "tools/common/files.h"
#include "tools/common/random_tensor.h"
#include "tools/common/tensor_files.h"
#include "tools/common/text.h"
#include "tools/diagnose/wording.h"
#include "tools/images/decoders.h"
#include "tools/images/recipe.h"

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
  return names.empty() ? "none" : keel::first_few(names, 8);
}

// numpy.savez names its positional arguments arr_0, arr_1 and so on.
bool is_placeholder(std::string_view name) { return name.starts_with("arr_") && parse_count(name.substr(4)); }

// As a shell reads it back.
std::string shell_word(const std::string& text) {
  const auto is_plain = [](char letter) {
    return keel::is_ascii_letter_or_digit(letter) || std::string_view("_-.,:/").find(letter) != std::string_view::npos;
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  std::string word = "'";
  for (const char letter : diagnose::printable(text)) word += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return word + "'";
}

// The value of --shapes that gives the guessed sizes, as far as it fits into a notice.
std::string guessed_shapes_text(std::span<const TensorInfo> declared, const ShapeGuess& guess) {
  constexpr size_t kLongest = 160;
  std::string text;
  for (const size_t index : guess.deciding) {
    const std::string item = formatted("{}:{}", declared[index].name, shape_text(guess.shapes[index]));
    if (text.size() + item.size() < kLongest) text += (text.empty() ? "" : ",") + item;
  }
  return text.empty() ? "NAME:SHAPE" : shell_word(text);
}

// A shape that no tensor can have is left for the run to report, with its input's name.
KeelrtShapeFit fit_of(const Engine& engine, std::span<const Shape> shapes) {
  if (std::ranges::any_of(shapes, [](const Shape& shape) { return shape.size() > KEELRT_MAX_RANK; })) return {};
  std::vector<TensorView> inputs;
  for (const Shape& shape : shapes) inputs.emplace_back(nullptr, DType::UInt8, shape, nullptr, 0);
  KeelrtShapeFit fit{};
  const KeelrtStatus status = keelrt_engine_shape_fit(engine.raw(), detail::raw(inputs.data()), inputs.size(), &fit);
  if (status != KEELRT_INVALID_ARGUMENT) detail::check(status);
  return fit;
}

}  // namespace

Inputs::Inputs(const InputArguments& arguments)
    : rules_(concerning("--shapes", [&] { return parse_shapes(joined(arguments.shapes, ",")); })),
      image_arguments_(arguments.images),
      random_(arguments.random || arguments.files.empty()),
      seed_(arguments.seed) {
  for (const std::string& argument : arguments.files) {
    const auto [name, path] = name_and_path(argument);
    std::string file = concerning(path, [&] { return read_file(path); });
    if (images::is_image(file)) {
      given_.push_back({{name}, path, std::move(file)});
      continue;
    }
    std::vector<HostTensor> tensors = concerning(path, [&] { return decode_tensors(file); });
    if (!name.empty()) {
      if (tensors.size() > 1) reject("{} holds {} arrays, so it cannot stand for \"{}\"", path, tensors.size(), name);
      tensors.front().name = name;
    }
    for (HostTensor& tensor : tensors) given_.push_back({std::move(tensor), path});
  }
  if (!arguments.image_flag.empty() && std::ranges::all_of(given_, &std::string::empty, &Given::photo_file))
    reject("{} is for images, so give one with --input, or a folder of them with --images", arguments.image_flag);
}

std::vector<TensorView> Inputs::complete(const Engine& engine) {
  const std::span<const TensorInfo> declared = engine.inputs();
  const KeelrtMetadata& about = *keelrt_engine_metadata(engine.raw());
  const std::span<const KeelrtProperty> metadata(about.properties, about.property_count);
  if (const std::vector<Profile> all = profiles(engine); !profile_) profile_ = all.empty() ? Profile() : all.front();
  name_unnamed(declared);
  check_rules(declared);
  for (Given& each : given_) {
    if (each.photo_file.empty()) continue;
    const auto input = std::ranges::find(declared, each.tensor.name, &TensorInfo::name);
    if (input == declared.end())
      reject("the model has no input \"{}\"; it has {}", each.tensor.name, names_of(declared));
    if (find(input->name) != &each) reject("the input \"{}\" is given twice", input->name);
    concerning(each.source, [&] { each.photo.emplace(*input, image_arguments_, metadata); });
  }

  const ShapeGuess guess = choose_shapes(engine, metadata);
  std::vector<std::string> mappings;
  for (size_t index = 0; index < declared.size(); ++index) {
    const TensorInfo& input = declared[index];
    const Shape& shape = guess.shapes[index];
    if (Given* given = find(input.name); given != nullptr && given->photo) {
      auto [tensor, treatment, mapping] = concerning(
          given->source, [&] { return given->photo->prepare(given->photo_file, shape, engine.info().kernels); });
      given->tensor = std::move(tensor);
      given->source += ": " + treatment;
      if (!mapping.empty()) mappings.push_back(mapping);
    } else if (given == nullptr && random_) {
      given_.push_back({concerning(formatted("input \"{}\"", input.name),
                                   [&] { return random_tensor(input, shape, seed_, guess.sizes); }),
                        "random"});
    }
  }
  std::vector<TensorView> views;
  for (const Given& each : given_) views.push_back(concerning(each.source, [&] { return each.tensor.view(); }));
  tell_inputs(views);
  for (const std::string& mapping : mappings) teller_(mapping, false);
  return views;
}

ShapeGuess Inputs::choose_shapes(const Engine& engine, std::span<const KeelrtProperty> metadata) {
  const std::span<const TensorInfo> declared = engine.inputs();
  std::vector<Shape> known;
  for (const TensorInfo& input : declared) {
    const Given* given = find(input.name);
    // The run reports an input that is missing.
    Shape& shape = known.emplace_back(given != nullptr || random_ ? known_shape(input, declared) : Shape());
    if (given != nullptr && given->photo) given->photo->fix_sizes(shape);
  }
  const images::Size exported = images::exported_size(metadata);
  ShapeGuess guess = guess_shapes(declared, known, {exported.height, exported.width},
                                  [&](std::span<const Shape> shapes) { return fit_of(engine, shapes); });
  if (guess.deciding.empty()) return guess;
  const std::string flag = flag_ + guessed_shapes_text(declared, guess);
  // If the user has set a size, that may be at fault, and the run will name the node that objects.
  if (guess.is_refused && given_.empty() && rules_.empty())
    reject("no sizes were found that the model takes; give the right ones in {}", flag);
  teller_(notice_text("Dynamic sizes were guessed", "set others with " + flag), true);
  return guess;
}

void Inputs::tell_inputs(std::span<const TensorView> views) const {
  std::vector<diagnose::NamedText> lines;
  for (size_t index = 0; index < views.size(); ++index) {
    const std::string name(views[index].name());
    lines.push_back({name, formatted("{} ({})", describe(views[index]).substr(name.size()), given_[index].source)});
  }
  for (const auto& [name, rest] : diagnose::folded(lines))
    teller_(diagnose::printable(formatted("Input {}{}", name, rest)), false);
}

Inputs::Given* Inputs::find(std::string_view name) {
  const auto found = std::ranges::find_if(given_, [&](const Given& each) { return each.tensor.name == name; });
  return found != given_.end() ? &*found : nullptr;
}

const Shape* Inputs::asked_shape(const TensorInfo& input) {
  const Given* given = find(input.name);
  return given != nullptr && given->photo_file.empty() ? &given->tensor.shape : shape_for(rules_, input.name);
}

// Files named after an input go to it, and the others take the remaining inputs in order.
void Inputs::name_unnamed(std::span<const TensorInfo> declared) {
  for (Given& each : given_) {
    std::string& name = each.tensor.name;
    if (is_placeholder(name) && !declares(declared, name)) name.clear();
    const std::string stem = std::filesystem::path(each.source).stem().string();
    if (name.empty() && declares(declared, stem) && std::ranges::count(given_, each.source, &Given::source) == 1)
      name = stem;
  }
  for (Given& each : given_) {
    if (!each.tensor.name.empty()) continue;
    const auto free = std::ranges::find_if(declared, [&](const TensorInfo& input) {
      return find(input.name) == nullptr && (each.photo_file.empty() || images::may_take_photo(input));
    });
    if (free == declared.end()) {
      reject("{}: no input {}is left for it; the model has {}", each.source,
             each.photo_file.empty() ? "" : "that takes an image ", names_of(declared));
    }
    each.tensor.name = free->name;
  }
}

void Inputs::check_rules(std::span<const TensorInfo> declared) {
  for (const ShapeRule& rule : rules_) {
    if (std::ranges::none_of(declared, [&](const TensorInfo& input) { return rule.matches(input.name); })) {
      reject("--shapes: the model has no input \"{}\"; it has {}", rule.pattern, names_of(declared));
    }
    const Given* given = find(rule.pattern);
    if (given != nullptr && given->photo_file.empty() && given->tensor.shape != rule.shape) {
      reject("--shapes gives \"{}\" the shape {}, but its file holds {}", rule.pattern, shape_text(rule.shape),
             shape_text(given->tensor.shape));
    }
  }
}

Shape Inputs::known_shape(const TensorInfo& input, std::span<const TensorInfo> declared) {
  if (const Shape* shape = asked_shape(input)) return *shape;
  const auto range = profile_->find(input.name);
  const Shape* usual = range != profile_->end() ? &range->second.opt : nullptr;
  if (!input.shape && usual != nullptr) return *usual;
  if (!holds_numbers(input.dtype)) return {};
  if (!input.shape) {
    reject("the model declares no shape for \"{}\"; give one, as in {}{}", input.name, flag_,
           shell_word(input.name + ":1x3x224x224"));
  }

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
    shape.push_back(size.value_or(-1));
  }
  return shape;
}

}  // namespace keelrt::tools::cli
