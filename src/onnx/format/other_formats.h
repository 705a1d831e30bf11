// Recognises the files that people mistake for ONNX models.
#pragma once

#include <optional>
#include <string_view>

namespace keel::onnx {

// What the file is and what to do about it, if it is of a known kind.
std::optional<std::string_view> describe_other_format(std::string_view bytes);

}  // namespace keel::onnx
