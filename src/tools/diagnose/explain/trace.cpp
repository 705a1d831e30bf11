#include "base/chrome_trace.h"
#include "base/format.h"
#include "tools/diagnose/explain/analysis.h"
#include "tools/diagnose/explain/output.h"

namespace keelrt::diagnose {

Json report_trace(const Report& report) {
  namespace trace = keel::chrome_trace;
  constexpr trace::Track kHost{1, 1};
  constexpr trace::Track kDevice{1, 2};
  Json events = Json::array({trace::label(kHost, "process_name", keel::formatted("{}: a typical run", report.model)),
                             trace::label(kHost, "thread_name", "Host"),
                             trace::label(kDevice, "thread_name", report.device_name)});

  // In whole nanoseconds, since a viewer drops a slice that rounding makes overlap the next.
  int64_t now = 0;
  const auto add = [&](trace::Track track, std::string_view title, std::string_view category, double seconds,
                       Json details) {
    const auto length = static_cast<int64_t>(std::min(seconds, 1e5) * 1e9);
    events.push_back(trace::slice(track, category, title, static_cast<double>(now) / 1e3,
                                  static_cast<double>(std::max<int64_t>(length - 1, 0)) / 1e3, std::move(details)));
    now += length;
  };
  for (const auto& [part, seconds] : report.breakdown) {
    if (part == "waking" || part == "copies" || part == "outside")
      add(kHost, part_label(part), part, seconds, Json::object());
  }
  for (const StepReport& step : report.steps) {
    add(step.is_kernel() ? kDevice : kHost, step.kernel, step.bound, step.seconds,
        {{"nodes", step.nodes},
         {"calls", step.calls},
         {"flops", step.flops},
         {"bytes", step.bytes},
         {"roofline_share", step.seconds > 0 ? step.roofline_seconds / step.seconds : 0}});
  }
  return {{"displayTimeUnit", "ns"}, {"traceEvents", std::move(events)}};
}

}  // namespace keelrt::diagnose
