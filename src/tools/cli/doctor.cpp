#include "tools/cli/doctor.h"

#include "os/path.h"
#include "tools/common/files.h"
#include "tools/common/text.h"
#include "tools/diagnose/doctor/checkup.h"
#include "tools/diagnose/doctor/watch.h"
#include "tools/diagnose/json_fields.h"

namespace keelrt::tools::cli {
namespace {

constexpr int kBrokenLink = 3;

template <class Report>
void deliver(const Report& report, const DoctorArguments& arguments, std::FILE* terminal) {
  const std::string text = arguments.json ? diagnose::json_text(report) + "\n" : to_text(report);
  if (!arguments.output.empty()) {
    concerning(arguments.output, [&] { replace_file(arguments.output, [&](std::ostream& out) { out << text; }); });
  } else if (std::fputs(text.c_str(), terminal) < 0 || std::fflush(terminal) != 0) {
    reject("cannot write the report");
  }
}

int check_machine(const DoctorArguments& arguments) {
  const diagnose::Checkup checkup =
      diagnose::check_machine(arguments.data.empty() ? std::vector<std::string>{"."} : arguments.data);
  deliver(checkup, arguments, stdout);
  return std::ranges::count(checkup.chain, "broken", &diagnose::Link::state) > 0 ? kBrokenLink : 0;
}

// Standard output holds either the command's own output or the JSON, never both.
int watch_command(const DoctorArguments& arguments) {
  using keel::os::ChildOutput;
  const bool prints_json = arguments.json && arguments.output.empty();
  const diagnose::Watch watch = diagnose::watch_command(arguments.command, arguments.data,
                                                        prints_json ? ChildOutput::ToErrors : ChildOutput::Same);
  int status = watch.ending.status;
  try {
    if (!watch.ending.failure.empty()) reject("cannot run {}: {}", arguments.command[0], watch.ending.failure);
    if (!arguments.json && arguments.output.empty()) tell("");
    deliver(watch, arguments, prints_json ? stdout : stderr);
  } catch (const std::runtime_error& error) {
    tell("keelrt: error: {}", error.what());
    status = std::max(status, 1);
  }
  if (watch.ending.signal != 0) keel::os::end_by_signal(watch.ending.signal);
  return status;
}

}  // namespace

int doctor_command(const DoctorArguments& arguments) {
  if (!arguments.output.empty()) concerning(arguments.output, [&] { check_replaceable(arguments.output); });
  for (const std::string& path : arguments.data) {
    if (!std::filesystem::exists(keel::os::system_path(path))) reject("{}: there is no such file or folder", path);
  }
  return arguments.command.empty() ? check_machine(arguments) : watch_command(arguments);
}

}  // namespace keelrt::tools::cli
