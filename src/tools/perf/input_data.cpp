#include "tools/perf/input_data.h"

#include <absl/strings/escaping.h>

#include <nlohmann/json.hpp>

#include "base/checked.h"
#include "base/unicode.h"
#include "os/memory.h"
#include "tools/common/files.h"
#include "tools/common/random_tensor.h"
#include "tools/kserve/elements.h"
#include "tools/kserve/message_json.h"

namespace keelrt::perf {
namespace {

namespace fs = std::filesystem;
using server::Input;

Input empty_input(const TensorSpec& spec, server::Shape shape) {
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    reject("the input \"{}\" has the open shape {}, so give one, as in --shape {}:3,224,224", spec.name,
           server::shape_text(shape), spec.name);
  }
  return {.name = spec.name, .type = spec.type, .shape = std::move(shape), .decoded = ""};
}

Input made_up(const TensorSpec& spec, bool is_zero, int64_t string_length, uint64_t seed) {
  Input input = empty_input(spec, spec.shape);
  const size_t count = server::element_count(input.shape);
  if (spec.type->is_bytes()) {
    for (size_t index = 0; index < count; ++index) {
      const tools::HostTensor bytes = tools::random_tensor({"", DType::UInt8}, {string_length}, seed * count + index);
      std::string text;
      for (const std::byte byte : bytes.data)
        text += is_zero ? '0' : static_cast<char>('a' + static_cast<int>(byte) % 26);
      server::append_element(*input.decoded, text);
    }
  } else if (is_zero) {
    input.decoded->resize(tools::byte_count(static_cast<DType>(spec.type->dtype), input.shape));
  } else {
    const tools::HostTensor tensor =
        tools::random_tensor({spec.name, static_cast<DType>(spec.type->dtype)}, input.shape, seed);
    input.decoded->assign(reinterpret_cast<const char*>(tensor.data.data()), tensor.data.size());
  }
  return input;
}

void check_count(const Input& input) {
  const size_t count = server::element_count(input.shape);
  if (input.type->is_bytes()) {
    concerning(formatted("the input \"{}\"", input.name), [&] { server::split_elements(input.contents(), count); });
  } else if (input.contents().size() != static_cast<size_t>(keel::checked_mul(count, input.type->size()))) {
    reject("the input \"{}\" has {:g} values, but its shape {} takes {}", input.name,
           static_cast<double>(input.contents().size()) / input.type->size(), server::shape_text(input.shape), count);
  }
}

// A file for each input, by its name: raw bytes, or a string on each line.
Item item_in_folder(std::span<const TensorSpec> inputs, const fs::path& folder) {
  Item item;
  for (const TensorSpec& spec : inputs) {
    if (spec.is_optional && !fs::exists(folder / spec.name)) continue;
    Input& input = item.emplace_back(empty_input(spec, spec.shape));
    const std::string file = concerning(spec.name, [&] { return tools::read_file(folder / spec.name); });
    if (spec.type->is_bytes()) {
      for (const std::string& line : server::lines_of(file)) server::append_element(*input.decoded, line);
    } else {
      input.decoded = file;
    }
    check_count(input);
  }
  return item;
}

void append_values(Input& input, const Json& value) {
  if (value.is_array()) {
    for (const Json& each : value) append_values(input, each);
  } else if (value.is_object() && value.contains("b64")) {
    std::string bytes;
    if (!absl::Base64Unescape(value["b64"].get<std::string>(), &bytes)) reject("\"{}\" is not base64", input.name);
    *input.decoded += bytes;
  } else if (value.is_string() && input.type->is_bytes()) {
    server::append_element(*input.decoded, value.get<std::string>());
  } else if (value.is_number_unsigned() || value.is_boolean()) {
    server::append_number(input, value.is_boolean() ? uint64_t{value.get<bool>()} : value.get<uint64_t>());
  } else if (value.is_number_integer()) {
    server::append_number(input, value.get<int64_t>());
  } else if (value.is_number()) {
    server::append_number(input, value.get<double>());
  } else {
    reject("the input \"{}\" is {}, which cannot hold {:.40}", input.name, input.type->name, value.dump());
  }
}

Item item_of_step(std::span<const TensorSpec> inputs, const Json& step) {
  if (!step.is_object()) reject("it must be an object with a member for each input");
  for (const auto& [name, value] : step.items()) {
    if (std::ranges::count(inputs, name, &TensorSpec::name) == 0) reject("the model has no input \"{}\"", name);
  }
  Item item;
  for (const TensorSpec& spec : inputs) {
    if (!step.contains(spec.name) && spec.is_optional) continue;
    if (!step.contains(spec.name)) reject("it lacks the input \"{}\"", spec.name);
    const Json& given = step[spec.name];
    Input& input =
        item.emplace_back(empty_input(spec, given.is_object() ? given.value("shape", spec.shape) : spec.shape));
    append_values(input, given.contains("content") ? given["content"] : given);
    check_count(input);
  }
  return item;
}

std::vector<Item> items_in_json(std::span<const TensorSpec> inputs, std::string_view text) {
  static constexpr int kDeepest = 32;
  const auto is_shallow = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > kDeepest) reject("it is nested more than {} deep", kDeepest);
    return true;
  };
  std::vector<Item> items;
  const auto add = [&](const Json& step) {
    items.push_back(concerning(formatted("step {}", items.size() + 1), [&] { return item_of_step(inputs, step); }));
  };
  try {
    const Json file = Json::parse(text, is_shallow, true, true);
    if (file.contains("data") && file["data"].is_array()) {
      // A list among the steps is a stream of them.
      for (const Json& entry : file["data"]) entry.is_array() ? void(std::ranges::for_each(entry, add)) : add(entry);
    }
  } catch (const Json::parse_error& error) {
    reject("line {}: {}", std::ranges::count(text.substr(0, error.byte - 1), '\n') + 1,
           server::cause_of_json_error(error.what()));
  } catch (const Json::exception& error) {
    reject("step {}: {}", items.size() + 1, error.what());
  }
  if (items.empty()) reject("it must hold steps, as in {{\"data\": [{{\"input\": [1, 2, 3]}}]}}");
  return items;
}

}  // namespace

void check_room_for_batch(const Item& item, int64_t size) {
  size_t bytes = sizeof(Item);
  for (const Input& input : item) bytes += sizeof(Input) + input.contents().size();
  concerning(formatted("-b {}", size),
             [&] { keel::os::check_room(keel::checked_mul(static_cast<int64_t>(bytes), size)); });
}

bool makes_up_data(const RequestArguments& arguments) {
  const std::string kind = keel::lower_case(arguments.data);
  return kind == "random" || kind == "zero";
}

std::vector<Item> items_for(std::span<const TensorSpec> inputs, const RequestArguments& arguments) {
  if (makes_up_data(arguments)) {
    const bool is_zero = keel::lower_case(arguments.data) == "zero";
    std::vector<Item> items;
    for (int64_t index = 0; index < arguments.batch; ++index) {
      Item& item = items.emplace_back();
      for (const TensorSpec& spec : inputs) {
        if (!spec.is_optional) item.push_back(made_up(spec, is_zero, arguments.string_length, index));
      }
      if (index == 0) check_room_for_batch(item, arguments.batch);
    }
    return items;
  }
  return concerning(arguments.data, [&] {
    if (fs::is_directory(arguments.data)) return std::vector<Item>{item_in_folder(inputs, arguments.data)};
    return items_in_json(inputs, keel::decode_text(tools::read_file(arguments.data)));
  });
}

}  // namespace keelrt::perf
