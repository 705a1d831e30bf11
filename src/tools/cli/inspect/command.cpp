#include "tools/cli/inspect/command.h"

#include "nvidia/cards.h"
#include "os/mapped_file.h"
#include "tools/cli/inspect/reports.h"
#include "tools/cli/shapes.h"
#include "tools/common/text.h"
#include "tools/common/zip.h"
#include "tools/diagnose/gpu_code/gpu_code.h"
#include "tools/diagnose/probe/machine.h"
#include "tools/diagnose/wording.h"

namespace keelrt::tools::cli {
namespace {

// The version of the JSON. It rises when a key is removed or changes its meaning.
constexpr int kInspectVersion = 1;

std::optional<int> architecture_named(std::string_view name) {
  const std::optional<keel::nvidia::NamedGpu> gpu = keel::nvidia::gpu_named(name);
  return gpu ? std::optional(gpu->architecture) : std::nullopt;
}

std::vector<Card> named_cards(const std::string& list) {
  std::vector<Card> cards;
  for (const std::string& name : list_items(list)) {
    const std::optional<int> architecture = architecture_named(name);
    if (!architecture)
      reject("--on: \"{}\" is not a known card. Give a name such as a30 or rtx3090, or an architecture such as sm_86",
             name);
    cards.push_back({name, *architecture});
  }
  return cards;
}

std::vector<Card> own_cards() {
  const diagnose::Machine machine = diagnose::probe_machine();
  std::vector<Card> cards;
  for (const diagnose::GpuFacts& gpu : machine.gpus) {
    const std::optional<int> architecture = gpu.architecture ? gpu.architecture : architecture_named(gpu.name);
    if (architecture && std::ranges::count(cards, gpu.name, &Card::name) == 0)
      cards.push_back({gpu.name, *architecture, machine.cuda_version});
  }
  return cards;
}

}  // namespace

std::string table_text(const std::vector<std::vector<std::string>>& rows, std::string_view sides) {
  std::vector<size_t> widths(sides.size());
  for (const auto& row : rows) {
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string gap(widths[column] - row[column].size(), ' ');
      line += sides[column] == 'l' ? "  " + row[column] + gap : "  " + gap + row[column];
    }
    text += diagnose::printable(line.substr(0, line.find_last_not_of(' ') + 1)) + "\n";
  }
  return text;
}

void inspect_command(const InspectArguments& arguments) {
  std::vector<Card> cards = named_cards(arguments.gpus);
  const keel::SharedBytes file = concerning(arguments.path, [&] { return keel::os::map_file(arguments.path); });
  const bool is_model = !is_zip(file.bytes) && !diagnose::is_binary(file.bytes);
  if (is_model && !cards.empty())
    reject(
        "--on is for libraries, programs and wheels. A model or an engine file holds no GPU code; see keelrt explain "
        "--on");
  if (!is_model && cards.empty()) cards = own_cards();

  Json report = {{"format", "keelrt-inspect"},
                 {"version", kInspectVersion},
                 {"path", arguments.path},
                 {"bytes", file.bytes.size()}};
  report.update(is_model ? describe_model(arguments.path) : concerning(arguments.path, [&] {
    return is_zip(file.bytes) ? describe_wheel(file.bytes, cards) : describe_binary(file.bytes, cards);
  }));
  if (arguments.json) {
    print_line("{}", diagnose::json_text(report));
    return;
  }
  const auto size_text = [&](const char* key) { return diagnose::amount_text(report[key].get<double>(), "B"); };
  const size_t data_files = report.value("data_files", size_t{0});
  print_line("{}: {}, {}{}", diagnose::printable(arguments.path), report["kind"].get<std::string>(), size_text("bytes"),
             data_files == 0 ? ""
                             : formatted(", and {} of external data in {}", size_text("data_file_bytes"),
                                         diagnose::counted(data_files, "file")));
  std::fputs((is_model ? model_text(report) : binary_text(report)).c_str(), stdout);
}

}  // namespace keelrt::tools::cli
