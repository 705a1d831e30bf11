// Writes what `doctor -- COMMAND` found, as text and as JSON.
#include <algorithm>

#include "base/format.h"
#include "tools/diagnose/doctor/checkup.h"
#include "tools/diagnose/doctor/watch.h"
#include "tools/diagnose/json_fields.h"
#include "tools/diagnose/wording.h"

namespace keelrt::diagnose {
namespace {

using keel::formatted;

double seconds_of(const Watch& watch) { return watch.samples.empty() ? 0 : watch.samples.back().seconds; }

std::string verdict_text(const Watch& watch) {
  if (watch.verdict == "throttled") return "It is throttled.";
  if (watch.verdict == "gpu") return "It waits on the GPU.";
  if (watch.verdict == "cpu")
    return watch.used_gpu ? "It waits on the CPU, which cannot launch kernels fast enough." : "It waits on the CPU.";
  if (watch.verdict == "input")
    return watch.used_gpu ? "It waits on its input." : "It mostly sleeps, waiting on its input or a timer.";
  if (watch.host_load.seconds < 1) return "It worked for too short a time to tell what it waits on.";
  if (std::ranges::none_of(watch.samples, has_context))
    return "It loaded the driver and the GPU woke, but none of its processes showed a CUDA context, so its waits "
           "cannot be told apart.";
  return "NVML gives no figure for the GPU's use here, so work on the CPU cannot be told from a wait on the GPU.";
}

std::string figures_text(const Watch& watch) {
  const GpuSummary& load = watch.gpu_load;
  const HostSummary& host = watch.host_load;
  std::string text;
  const auto add = [&](std::string_view name, const std::string& figure) {
    text += paragraph(figure, formatted("  {:<18}", name));
  };
  const auto out_of = [](const auto& most) { return most ? formatted(" of {:.0f}", static_cast<double>(*most)) : ""; };
  if (load.busy_share) add("kernels running", percent_text(*load.busy_share) + " of the time");
  if (load.memory_busy_share) add("memory busy", percent_text(*load.memory_busy_share) + " of the time");
  if (load.watts) add("power", formatted("{:.0f}{} W", *load.watts, out_of(watch.gpu->power_limit_watts)));
  if (load.sm_mhz) add("clock", formatted("{:.0f}{} MHz", *load.sm_mhz, out_of(watch.gpu->max_sm_mhz)));
  if (watch.used_gpu && watch.waiting.verdict != "unknown") {
    add("GPU idle", formatted("{} for the CPU, {} for input", percent_text(watch.waiting.cpu_share),
                              percent_text(watch.waiting.input_share)));
  }
  add("CPUs busy",
      formatted("{:.1f} of {}{}", host.job_cores, watch.machine.host.allowed_cpus,
                watch.used_gpu ? formatted(", {:.1f} of them in processes without a GPU", host.helping_cores) : ""));
  if (!watch.machine.host.is_windows()) add("read from storage", amount_text(host.storage_bytes_per_second, "B/s"));
  if (const auto& libraries = watch.libraries.with_gpu_code; !libraries.empty()) {
    const auto native = std::ranges::count(libraries, "native", &GpuLibrary::runs);
    add("CUDA libraries", libraries.front().runs.empty()
                              ? formatted("{} loaded; there is no card to check them against", libraries.size())
                              : formatted("{} loaded, {} with native code for the card", libraries.size(), native));
  }
  return text;
}

std::string ending_text(const keel::os::Ending& ending) {
  if (ending.signal != 0) return formatted("was killed by signal {}", ending.signal);
  if (ending.status >= 0) return formatted("ended with status {}", ending.status);
  // Windows ends a program with the code of its fault.
  const auto code = static_cast<uint32_t>(ending.status);
  const char* meaning = code == 0xC0000005   ? " (an access violation)"
                        : code == 0xC000001D ? " (an instruction that this processor lacks)"
                        : code == 0xC0000135 ? " (a DLL was not found)"
                        : code == 0xC0000139 ? " (a DLL lacks a function)"
                                             : "";
  return formatted("ended with status 0x{:X}{}", code, meaning);
}

}  // namespace

KEEL_TO_JSON(Waiting, verdict, gpu_share, cpu_share, input_share)

std::string to_text(const Watch& watch) {
  std::string opening = formatted("{} {} after {}.", shortened(keel::joined(watch.command, " "), 60),
                                  ending_text(watch.ending), duration_text(seconds_of(watch)));
  if (watch.used_gpu) {
    opening += formatted(" The figures are for its {} on the {}, which began after {}.",
                         duration_text(watch.host_load.seconds), watch.gpu ? watch.gpu->name : "GPU",
                         duration_text(watch.start_seconds));
  }
  const bool is_well = is_healthy(watch.findings) && watch.verdict == "gpu" && !watch.failed();
  const std::string text = paragraph(opening) + "\n" +
                           paragraph(verdict_text(watch) + (is_well ? " Nothing is wrong." : "")) + "\n" +
                           figures_text(watch);
  return watch.findings.empty() ? text : text + "\n" + to_text(watch.findings);
}

void to_json(Json& json, const Watch& watch) {
  json = {{"format", "keelrt-doctor-watch"},
          {"version", kDoctorVersion},
          {"command", watch.command},
          {"status", watch.ending.status},
          {"seconds", seconds_of(watch)},
          {"verdict", watch.verdict},
          {"healthy", is_healthy(watch.findings)},
          {"findings", watch.findings},
          {"used_gpu", watch.used_gpu},
          {"gpu_index", watch.gpu ? Json(watch.gpu->index) : Json()},
          {"start_seconds", watch.start_seconds},
          {"waiting", watch.waiting},
          {"gpu_load", watch.gpu_load},
          {"host_load", watch.host_load},
          {"libraries", watch.libraries},
          {"machine", watch.machine},
          {"samples", watch.samples}};
}

}  // namespace keelrt::diagnose
