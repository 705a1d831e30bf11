// The timing cache: the tuning records of any number of models and devices, in a file that builds share.
#pragma once

#include <filesystem>
#include <string>

#include "base/function_ref.h"
#include "os/mapped_file.h"
#include "tuning/records.h"

namespace keel::archive {

using Notify = FunctionRef<void(const std::string& message)>;

// Fail as read_engine_file() and read_engine_body() do.
tuning::RecordSets read_timing_cache(SharedBytes bytes);
tuning::RecordSets read_timing_cache_body(std::string_view body);

// A file that is missing or cannot be used gives no records, the latter with a notice. Fails if the path could never be
// written, or names a model.
tuning::RecordSets load_timing_cache(const std::filesystem::path& path, Notify notify);

// Adds records to whatever the file holds by now. A damaged file is replaced. For another program's file, both
// functions use NAME.keelrt. A failure to write is a notice, since the build itself has succeeded.
void add_to_timing_cache(const std::filesystem::path& path, const tuning::Conditions& conditions,
                         const tuning::Records& records, Notify notify);

}  // namespace keel::archive
