#include <array>
#include <charconv>
#include <cmath>
#include <cstring>

#include "tools/kserve/infer_json.h"

namespace keelrt::server {
namespace {

template <class T>
void append_value(std::string& json, T value) {
  if constexpr (!std::is_arithmetic_v<T>) {
    append_value(json, static_cast<float>(value));
  } else if (!std::isfinite(static_cast<double>(value))) {
    // JSON has no form for these. Triton writes them so, and Python reads that.
    json += std::isnan(static_cast<double>(value)) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
  } else {
    std::array<char, 32> digits{};
    const std::string_view text(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
    json += text;
    // So that a client which goes by the spelling still gets floats.
    if (std::is_floating_point_v<T> && text.find_first_of(".e") == std::string_view::npos) json += ".0";
  }
}

// Each is followed by a comma.
void append_elements(std::string& json, const Output& output) {
  if (output.type->is_bytes()) {
    for (const std::string_view element : split_elements(output.contents, element_count(output.shape)))
      json.append(json_string(element)) += ',';
  } else if (output.type->element() == keel::DType::Bool) {
    for (const char element : output.contents) json += element != 0 ? "true," : "false,";
  } else {
    keel::with_storage_type(output.type->element(), [&]<class T>(std::type_identity<T>) {
      for (size_t at = 0; at < output.contents.size(); at += sizeof(T)) {
        T element{};
        std::memcpy(static_cast<void*>(&element), &output.contents[at], sizeof(T));
        append_value(json, element);
        json += ',';
      }
    });
  }
}

void close_array(std::string& json) {
  if (json.back() == ',') json.pop_back();
  json += ']';
}

}  // namespace

HttpResponse write_json_response(const InferRequest& request, std::span<Output> outputs) {
  HttpResponse response;
  std::string& json = response.body;
  json.reserve(256);
  json = "{";
  if (!request.id.empty()) json.append("\"id\":").append(json_string(request.id)) += ',';
  json.append("\"model_name\":").append(json_string(request.model));
  json.append(",\"model_version\":").append(json_string(request.version)).append(",\"outputs\":[");
  for (size_t index = 0; index < outputs.size(); ++index) {
    const WantedOutput& wanted = request.outputs[index];
    Output& output = outputs[index];
    json.append("{\"name\":").append(json_string(wanted.name)).append(",\"datatype\":\"").append(output.type->name);
    json.append("\",\"shape\":").append(shape_text(output.shape));
    // One in shared memory gets no parameters: Triton's C++ client takes any as the promise of a binary_data_size.
    if (!wanted.shared && wanted.binary.value_or(request.binary_outputs)) {
      json.append(R"(,"parameters":{"binary_data_size":)").append(std::to_string(output.bytes)) += '}';
      response.tensors.push_back(std::move(output.contents));
    } else if (!wanted.shared) {
      json += ",\"data\":[";
      append_elements(json, output);
      close_array(json);
    }
    json += "},";
  }
  close_array(json);
  json += '}';
  return response;
}

}  // namespace keelrt::server
