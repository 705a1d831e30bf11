// `keelrt trtexec`: builds, saves, loads and times an engine, with the flags and the output of TensorRT's tool.
#pragma once

#include <span>
#include <string>

namespace keelrt::tools::cli::trtexec {

// `arguments` follow the word trtexec. Returns the exit status: 0, or 1 after any failure.
int command(std::span<const std::string> arguments);

}  // namespace keelrt::tools::cli::trtexec
