// The report of binary.cpp as text.
#include "nvidia/drivers.h"
#include "tools/cli/inspect/reports.h"
#include "tools/common/text.h"
#include "tools/diagnose/wording.h"

namespace keelrt::tools::cli {
namespace {

using diagnose::counted;
using diagnose::paragraph;

std::string size_text(const Json& bytes) {
  return bytes < 1000 ? bytes.dump() + " B" : diagnose::amount_text(bytes, "B");
}
std::string driver_text(const Json& least) { return keel::nvidia::driver_text(least["cuda"]); }

std::string targets_text(const Json& targets) {
  std::vector<std::vector<std::string>> rows{{"target", "kind", "images", "stored", "unpacked", "compression"}};
  size_t embedded = 0;
  for (const Json& target : targets) {
    rows.push_back({target["target"], target["kind"], target["images"].dump(), size_text(target["stored_bytes"]),
                    size_text(target["unpacked_bytes"]),
                    joined(target["compression"].get<std::vector<std::string>>(), ", ")});
    embedded += target["embedded_images"].get<size_t>();
  }
  return table_text(rows, "llrrrl") +
         (embedded == 0
              ? ""
              : formatted("  Among ordinary data, where cuobjdump does not look: {}.\n", counted(embedded, "image")));
}

std::string files_text(const Json& report) {
  std::vector<std::vector<std::string>> rows{{"zipped", "unzipped", "GPU code", "file"}};
  for (const Json& file : report["files"]) {
    rows.push_back({size_text(file["zipped_bytes"]), size_text(file["bytes"]),
                    file["fatbins"] == 0 ? "-" : size_text(file["gpu_code_bytes"]), file["path"]});
  }
  return formatted("\nOf its {}, the largest and those with GPU code\n{}", counted(report["file_count"], "file"),
                   table_text(rows, "rrrl"));
}

std::string least_driver_text(const Json& least) {
  std::vector<std::string> parts;
  if (!least["cubin"].is_null())
    parts.push_back(formatted("The cubins need {} or later.", driver_text(least["cubin"])));
  if (!least["ptx"].is_null())
    parts.push_back(formatted("Compiling the PTX needs {} or later.", driver_text(least["ptx"])));
  return paragraph(parts.empty() ? "The least driver cannot be told." : joined(parts, " "));
}

std::string verdict_of(const Json& gpu) {
  const std::string needs = gpu["least_driver"].is_null() ? "" : driver_text(gpu["least_driver"]) + " or later";
  const bool is_old = gpu["driver_is_too_old"];
  if (gpu["runs"] == "no")
    return is_old ? "does not run with this driver; it needs " + needs
                  : "does not run: there is no kernel image for it";
  if (gpu["runs"] == "partly")
    return is_old ? "runs only in part with this driver; it needs " + needs
                  : "runs only in part: most of it has no kernel image for the card";
  const std::string verdict =
      gpu["runs"] == "native" ? "runs natively" : "runs by JIT, after the driver has compiled its PTX";
  if (is_old) return formatted("{}; with {} it would run natively", verdict, needs);
  return needs.empty() ? verdict : formatted("{}, with {}", verdict, needs);
}

std::string gpu_text(const Json& report, size_t index) {
  const Json& gpu = report["gpus"][index];
  std::string text =
      formatted("On {} (sm_{}) it {}.", gpu["name"].get<std::string>(), gpu["architecture"].dump(), verdict_of(gpu));
  if (gpu["runs"] != "no" && gpu["native_fatbins"] != report["fatbins"] && gpu["jit_fatbins"] != report["fatbins"]) {
    text += formatted(" Fatbins: {} native, {} by JIT, {} without code for the card.", gpu["native_fatbins"].dump(),
                      gpu["jit_fatbins"].dump(), gpu["lacking_fatbins"].dump());
  }
  if ((gpu["runs"] == "no" || gpu["runs"] == "partly") && gpu["driver_is_too_old"] == false)
    text +=
        formatted(" It needs a build with nvcc's -gencode arch=compute_{0},code=sm_{0}.", gpu["architecture"].dump());
  text = paragraph(text);
  for (const Json& file : report.value("files", Json::array())) {
    if (file["fatbins"] != 0 && file["gpus"][index]["runs"] != gpu["runs"])
      text +=
          paragraph(formatted("But {} {}.", file["path"].get<std::string>(), verdict_of(file["gpus"][index])), "  ");
  }
  return text;
}

}  // namespace

std::string binary_text(const Json& report) {
  const std::string files = report.contains("files") ? files_text(report) : "";
  if (report["fatbins"] == 0) return "It holds no GPU code.\n" + files;
  std::string text = formatted("It holds {} of GPU code in {}.\n\n{}{}\n{}", size_text(report["gpu_code_bytes"]),
                               counted(report["fatbins"], "fatbin"), targets_text(report["targets"]), files,
                               least_driver_text(report["least_driver"]));
  for (size_t index = 0; index < report["gpus"].size(); ++index) text += gpu_text(report, index);
  return report["gpus"].empty() ? text + "No GPU was found here. Name one with --on, such as --on rtx3090.\n" : text;
}

}  // namespace keelrt::tools::cli
