// What the flags and the model together decide about a job.
#pragma once

#include "keelrt/image.h"
#include "tools/images/arguments.h"
#include "tools/images/pipeline.h"

namespace keelrt::tools::images {

RowFormat row_format_for(const ImageArguments& arguments, const std::filesystem::path& output);
KeelrtImageInput image_input_for(const ImageArguments& arguments);

// `image` is as the library filled it in. The job points into the other arguments.
Job job_for(const ImageArguments& arguments, const RowFormat& format, const Engine& engine,
            const KeelrtImageInput& image, const Folder& folder);

// All that is done to an image, in a line.
std::string preparation_text(const ImageArguments& arguments, const Preparation& preparation,
                             const KeelrtImageInput& image);

}  // namespace keelrt::tools::images
