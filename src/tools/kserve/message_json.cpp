#include "tools/kserve/message_json.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/json/json.h>
#include <google/protobuf/message.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/unicode.h"
#include "tools/kserve/refusal.h"

namespace keelrt::server {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using nlohmann::json;

// `index` counts only for a repeated field.
json value_of(const Message& message, const FieldDescriptor* field, int index) {
  const auto& fields = *message.GetReflection();
#define KEEL_VALUE(Kind) \
  (field->is_repeated() ? fields.GetRepeated##Kind(message, field, index) : fields.Get##Kind(message, field))
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32: return KEEL_VALUE(Int32);
    case FieldDescriptor::CPPTYPE_INT64: return KEEL_VALUE(Int64);
    case FieldDescriptor::CPPTYPE_UINT32: return KEEL_VALUE(UInt32);
    case FieldDescriptor::CPPTYPE_UINT64: return KEEL_VALUE(UInt64);
    case FieldDescriptor::CPPTYPE_DOUBLE: return KEEL_VALUE(Double);
    case FieldDescriptor::CPPTYPE_FLOAT: return KEEL_VALUE(Float);
    case FieldDescriptor::CPPTYPE_BOOL: return KEEL_VALUE(Bool);
    case FieldDescriptor::CPPTYPE_ENUM: return std::string(KEEL_VALUE(Enum)->name());
    case FieldDescriptor::CPPTYPE_STRING: return as_utf8(KEEL_VALUE(String));
    default: return json_of(KEEL_VALUE(Message));
  }
#undef KEEL_VALUE
}

json values_of(const Message& message, const FieldDescriptor* field) {
  json values = field->is_map() ? json::object() : json::array();
  for (int index = 0; index < message.GetReflection()->FieldSize(message, field); ++index) {
    json value = value_of(message, field, index);
    if (field->is_map()) {
      values[value["key"].is_string() ? value["key"].get<std::string>() : value["key"].dump()] = value["value"];
    } else {
      values.push_back(std::move(value));
    }
  }
  return values;
}

class FirstError final : public google::protobuf::io::ErrorCollector {
 public:
  void RecordError(int line, int column, absl::string_view message) override {
    if (text.empty()) text = formatted("line {}, column {}: {}", line + 1, column + 1, std::string_view(message));
  }

  std::string text;
};

}  // namespace

json json_of(const Message& message) {
  json members = json::object();
  for (int index = 0; index < message.GetDescriptor()->field_count(); ++index) {
    const FieldDescriptor* field = message.GetDescriptor()->field(index);
    if (field->has_presence() && !message.GetReflection()->HasField(message, field)) continue;
    members[std::string(field->name())] =
        field->is_repeated() ? values_of(message, field) : value_of(message, field, 0);
  }
  return members;
}

void fill_from_json(const json& given, Message& message) {
  google::protobuf::json::ParseOptions options;
  options.ignore_unknown_fields = true;
  const absl::Status status = google::protobuf::json::JsonStringToMessage(
      given.dump(-1, ' ', false, json::error_handler_t::replace), &message, options);
  if (!status.ok()) reject("the request has a value of the wrong kind: {}", std::string_view(status.message()));
}

json parse_json_object(std::string_view bytes) {
  constexpr size_t kMostBytes = size_t{64} << 10;
  constexpr int kDeepest = 16;
  if (bytes.size() > kMostBytes) refuse(Fault::TooLarge, "this kind of request may have at most {} bytes", kMostBytes);
  const std::string text = keel::decode_text(bytes);
  if (text.find_first_not_of(" \t\r\n") == std::string_view::npos) return json::object();
  const auto is_shallow = [&](int depth, json::parse_event_t /*event*/, json& /*value*/) {
    if (depth > kDeepest) reject("the JSON is nested more than {} deep", kDeepest);
    return true;
  };
  try {
    json object = json::parse(text, is_shallow, true, true);
    if (!object.is_object()) reject("the request must be a JSON object");
    return object;
  } catch (const json::parse_error& error) {
    reject("line {} of the request: {}", std::ranges::count(text.substr(0, error.byte - 1), '\n') + 1,
           cause_of_json_error(error.what()));
  } catch (const json::exception& error) {
    reject("{}", cause_of_json_error(error.what()));
  }
}

void parse_text_format(std::string_view text, Message& message) {
  // After a carriage return alone, a comment would swallow the rest.
  const std::string decoded = keel::decode_text(text);
  const bool ends_line = decoded.ends_with('\n') || decoded.ends_with('\r');
  const std::string clean = joined(lines_of(decoded), "\n") + (ends_line ? "\n" : "");
  FirstError error;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  if (!parser.ParseFromString(clean, &message)) reject("{}", error.text);
}

std::string cause_of_json_error(std::string_view message) {
  const size_t dash = message.find(" - ");
  return formatted("this is not valid JSON: {}",
                   message.substr(dash != std::string_view::npos ? dash + 3 : message.find(']') + 2));
}

}  // namespace keelrt::server
