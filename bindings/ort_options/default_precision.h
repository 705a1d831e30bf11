// The precision of a GPU provider whose options name none: an engine file's own, else tf32 where the card has it.
#pragma once

#include <string_view>

#include "keelrt/device.h"

namespace keel::ort_options {

// `model` is a path or a file's bytes. A file that cannot be read is not one, and is left for loading to report.
bool is_engine_file(std::string_view model, bool is_path);

// For a model that is not an engine file. `forced_tier` may be empty.
const char* default_precision(const KeelrtDeviceInfo& device, std::string_view forced_tier);

}  // namespace keel::ort_options
