// The protocol's other messages as text: JSON over HTTP, and config.pbtxt.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace google::protobuf {
class Message;
}

namespace keelrt::server {

// As Triton writes it: names as in the .proto file, every field but absent messages, and 64-bit integers as numbers.
nlohmann::json json_of(const google::protobuf::Message& message);
// Passes over unknown members.
void fill_from_json(const nlohmann::json& json, google::protobuf::Message& message);

// A small JSON object; no text is an empty one. A refusal names the line.
nlohmann::json parse_json_object(std::string_view bytes);

// Protobuf's text format. A refusal names the line.
void parse_text_format(std::string_view text, google::protobuf::Message& message);

// The message of one of nlohmann's exceptions, without its number and position.
std::string cause_of_json_error(std::string_view message);

}  // namespace keelrt::server
