// Events in Chrome's trace format, which Perfetto opens and ONNX Runtime's profiles use. Only clients include this,
// since the library does not link nlohmann/json.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string_view>

namespace keel::chrome_trace {

using Json = nlohmann::ordered_json;

// A row of the viewer.
struct Track {
  int64_t process = 0;
  int64_t thread = 0;
};

// Times are in microseconds, whole or not.
template <class Time>
Json slice(Track track, std::string_view category, std::string_view name, Time start, Time length, Json arguments) {
  return {{"cat", category}, {"pid", track.process}, {"tid", track.thread},         {"dur", length}, {"ts", start},
          {"ph", "X"},       {"name", name},         {"args", std::move(arguments)}};
}

// `kind` is "process_name" or "thread_name".
inline Json label(Track track, std::string_view kind, std::string_view text) {
  return {{"pid", track.process}, {"tid", track.thread}, {"ph", "M"}, {"name", kind}, {"args", {{"name", text}}}};
}

}  // namespace keel::chrome_trace
