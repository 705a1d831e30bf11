// `keelrt run --images`: a folder of images through a model, into one file.
#pragma once

#include <string>

#include "tools/cli/commands.h"
#include "tools/images/arguments.h"

namespace keelrt::tools::cli {

// Without `output` the rows go to standard output. Returns whether every image could be read.
bool images_command(const ModelArguments& model, const ImageArguments& given, const std::string& output);

}  // namespace keelrt::tools::cli
