// JSON for plain structs, from one list of their members:
//
//     KEEL_JSON(Step, kernel, seconds)
//
// defines to_json and from_json, in the struct's namespace. An empty optional is left out. In reading, a key that is
// missing or null leaves the member as it is.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

namespace keelrt::diagnose {

using Json = nlohmann::ordered_json;

template <class T>
void put_field(Json& json, const char* key, const T& value) {
  json[key] = value;
}

template <class T>
void put_field(Json& json, const char* key, const std::optional<T>& value) {
  if (value) json[key] = *value;
}

template <class T>
void get_field(const Json& json, const char* key, T& value) {
  if (const auto found = json.find(key); found != json.end() && !found->is_null()) found->get_to(value);
}

template <class T>
void get_field(const Json& json, const char* key, std::optional<T>& value) {
  if (const auto found = json.find(key); found != json.end() && !found->is_null()) value = found->template get<T>();
}

// Names from files and processes need not be UTF-8.
inline std::string json_text(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace); }

}  // namespace keelrt::diagnose

#define KEEL_PUT_FIELD(member) ::keelrt::diagnose::put_field(json_, #member, value_.member);
#define KEEL_GET_FIELD(member) ::keelrt::diagnose::get_field(json_, #member, value_.member);

#define KEEL_TO_JSON(Type, ...)                                            \
  void to_json(::keelrt::diagnose::Json& json_, const Type& value_) {      \
    json_ = ::keelrt::diagnose::Json::object();                            \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(KEEL_PUT_FIELD, __VA_ARGS__)) \
  }

#define KEEL_JSON(Type, ...)                                               \
  KEEL_TO_JSON(Type, __VA_ARGS__)                                          \
  void from_json(const ::keelrt::diagnose::Json& json_, Type& value_) {    \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(KEEL_GET_FIELD, __VA_ARGS__)) \
  }
