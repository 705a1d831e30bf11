// The entries of a session's configuration that concern its threads and its optimised model.
#pragma once

#include <string>
#include <string_view>

#include "keelrt/model.h"
#include "ort_options/provider_options.h"

namespace keel::ort_options {

bool allows_spinning(const Entries& session_config);

// Writes what optimized_model_filepath asks for. `model` is a path or a file's bytes, and `overrides` may be null.
void save_optimized_model(std::string_view model, bool is_path, const KeelrtOverrides* overrides,
                          const Entries& session_config, const std::string& path);

}  // namespace keel::ort_options
