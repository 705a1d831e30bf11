// The report on the GPU code in a binary file or a wheel, as JSON.
#include "nvidia/drivers.h"
#include "os/memory.h"
#include "tools/cli/inspect/reports.h"
#include "tools/common/text.h"
#include "tools/common/zip.h"
#include "tools/diagnose/gpu_code/support.h"

namespace keelrt::tools::cli {
namespace {

using diagnose::Fatbin;
using diagnose::ImageKind;

Json driver_json(int cuda) {
  if (cuda == 0) return {};
  const int driver = keel::nvidia::driver_for(cuda);
  return {{"driver", driver != 0 ? Json(driver) : Json()}, {"cuda", cuda}};
}

Json targets_json(const std::vector<Fatbin>& fatbins) {
  Json targets = Json::array();
  for (const diagnose::ImageTotal& total : diagnose::totals_of(fatbins)) {
    std::vector<std::string_view> compressions;
    for (const diagnose::Compression compression : total.compressions) compressions.push_back(to_string(compression));
    targets.push_back({{"target", total.name},
                       {"kind", to_string(total.kind)},
                       {"images", total.count},
                       {"embedded_images", total.embedded_count},
                       {"embedded_unpacked_bytes", total.embedded_bytes},
                       {"stored_bytes", total.stored_bytes},
                       {"unpacked_bytes", total.bytes},
                       {"compression", compressions}});
  }
  return targets;
}

Json support_json(const std::vector<Fatbin>& fatbins, const Card& card) {
  const diagnose::Support support = diagnose::support_of(fatbins, card.architecture, card.driver);
  return {{"name", card.name},
          {"architecture", card.architecture},
          {"runs", to_string(support.runs)},
          {"native_fatbins", support.native},
          {"jit_fatbins", support.by_jit},
          {"lacking_fatbins", support.lacking},
          {"least_driver", driver_json(support.least_cuda)},
          {"driver_is_too_old", support.driver_is_too_old}};
}

Json code_json(std::string_view kind, const std::vector<Fatbin>& fatbins, const std::vector<Card>& cards) {
  uint64_t stored = 0;
  for (const diagnose::ImageTotal& total : diagnose::totals_of(fatbins)) stored += total.stored_bytes;
  Json gpus = Json::array();
  for (const Card& card : fatbins.empty() ? std::vector<Card>() : cards) gpus.push_back(support_json(fatbins, card));
  return {{"kind", kind},
          {"gpu_code_bytes", stored},
          {"fatbins", fatbins.size()},
          {"targets", targets_json(fatbins)},
          {"least_driver",
           {{"cubin", driver_json(diagnose::least_cuda(fatbins, ImageKind::Cubin))},
            {"ptx", driver_json(diagnose::least_cuda(fatbins, ImageKind::Ptx))}}},
          {"gpus", gpus}};
}

}  // namespace

Json describe_binary(std::string_view file, const std::vector<Card>& cards) {
  const diagnose::GpuCode code = diagnose::read_gpu_code(file);
  return code_json(code.format, code.fatbins, cards);
}

Json describe_wheel(std::string_view file, const std::vector<Card>& cards) {
  constexpr size_t kMagicBytes = 8;
  constexpr size_t kLargestListed = 10;
  std::vector<ZipMember> members = read_zip(file);
  std::ranges::stable_sort(members, std::greater(), [](const ZipMember& member) { return member.packed.size(); });
  std::vector<Fatbin> all;
  Json files = Json::array();
  bool is_wheel = false;
  for (const ZipMember& member : members) {
    is_wheel = is_wheel || member.name.ends_with(".dist-info/WHEEL");
    const diagnose::GpuCode code = concerning(member.name, [&] {
      if (!diagnose::is_binary(member.start(kMagicBytes))) return diagnose::GpuCode{.format = "file"};
      keel::os::check_room(static_cast<int64_t>(std::min<uint64_t>(member.size, INT64_MAX)));
      return diagnose::read_gpu_code(member.unpack());
    });
    if (code.fatbins.empty() && files.size() >= kLargestListed) continue;
    Json entry = {{"path", member.name}, {"bytes", member.size}, {"zipped_bytes", member.packed.size()}};
    entry.update(code_json(code.format, code.fatbins, cards));
    files.push_back(std::move(entry));
    all.insert(all.end(), code.fatbins.begin(), code.fatbins.end());
  }
  Json report = code_json(is_wheel ? "wheel" : "zip archive", all, cards);
  report["file_count"] = members.size();
  report["files"] = std::move(files);
  return report;
}

}  // namespace keelrt::tools::cli
