// What the flags and the model together decide about a job.
#pragma once

#include "keelrt/image.h"
#include "tools/images/arguments.h"
#include "tools/images/pipeline.h"

namespace keelrt::tools::images {

RowFormat row_format_for(const ImageArguments& arguments, const std::filesystem::path& output);
// The names of the outputs that are kept. They live as long as the engine.
std::vector<const char*> outputs_for(const ImageArguments& arguments, Format format, const Engine& engine);

// `image` is as the library filled it in. The job points into the other arguments.
Job job_for(const ImageArguments& arguments, const RowFormat& format, const Engine& engine,
            const KeelrtImageInput& image, const Folder& folder);

}  // namespace keelrt::tools::images
