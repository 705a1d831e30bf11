// The commands that are programs of their own, beside `keelrt`, so that it and the library link no network code.
#pragma once

#include <array>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "os/platform.h"
#include "os/program.h"
#include "tools/common/text.h"

namespace keelrt::tools::cli {

struct Companion {
  const char* command;
  const char* program;
  const char* target;  // CMake's
  const char* help;

  [[noreturn]] void start(std::span<const std::string> arguments) const {
    if constexpr (!keel::os::kIsWindows) {
      const std::filesystem::path path = keel::os::own_program().replace_filename(program);
      if (std::filesystem::exists(path)) keel::os::become(path, arguments);
      if (!keel::os::kIsArm64) {
        reject(
            "`keelrt {}` needs the program {}, which is not there. The wheel and the tarball hold it; in a checkout, "
            "build it with `scripts/build.sh release {}`.",
            command, path.string(), target);
      }
    }
    reject("`keelrt {}` is only in the packages for Linux on x86-64.", command);
  }
};

inline constexpr std::array kCompanions{
    Companion{"serve", "keelrt-server", "keelrt_server", "Serve models to Triton's clients, over HTTP and gRPC"},
    Companion{"perf", "keelrt-perf", "keelrt_perf", "Measure a KServe v2 server under load, as perf_analyzer does"},
};

}  // namespace keelrt::tools::cli
