// A stage that is not the limit spends time waiting for the one that is, so the limit is the busiest.
#include "tools/images/verdict.h"

#include <algorithm>

#include "base/format.h"
#include "tools/diagnose/wording.h"

namespace keelrt::tools::images {
namespace {

using diagnose::percent_text;
using keel::formatted;

// Below this share of its time on a core, a thread that never sleeps is being kept from one.
constexpr double kStarvedShare = 0.7;

// Short of these, a job's time went to starting and to filling the ring.
constexpr double kShortestSeconds = 0.1;
constexpr double kLeastShare = 0.5;

std::string input_limit(const StageTimes& times) {
  const double computing = times.decoding + times.resizing;
  if (times.reading > computing) {
    return formatted(
        "reading the files. Storage is slow: it gave {:.1f} MB/s with {} reads at once. Copy the images to a local "
        "disk (under WSL, out of /mnt), or raise --workers for more reads at once.",
        times.bytes_read / times.whole_job / 1e6, times.workers);
  }
  const std::string limit = times.decoding >= times.resizing ? "decoding the images" : "resizing the images";
  const double on_core = times.preparing_on_cpu / computing;
  if (on_core < kStarvedShare) {
    return formatted("{}. The workers were on a core for only {} of that time, so they compete for the processor.",
                     limit, percent_text(on_core));
  }
  return limit + ". More cores would help, as would images that are stored nearer to the model's size.";
}

}  // namespace

std::string verdict_of(const StageTimes& times, bool is_on_gpu) {
  const double workers_time = times.workers * times.whole_job;
  const double input = (times.reading + times.decoding + times.resizing) / workers_time;
  const double model = times.running / times.whole_job;
  const double formatting = times.formatting / (times.runners * times.whole_job);
  const double writing = times.writing / times.whole_job;
  const double busiest = std::max({input, model, formatting, writing});

  if (times.whole_job < kShortestSeconds || busiest < kLeastShare)
    return "The job was too short to tell which stage was the limit.";
  std::string limit;
  if (busiest == model) {
    limit = is_on_gpu
                ? "the model, so the GPU was kept fed. A lower --precision or an engine tuned for this batch may help."
                : "the model, on the CPU. A GPU would help.";
  } else if (busiest == input) {
    limit = input_limit(times);
  } else if (busiest == formatting) {
    limit = "formatting the rows. Write .npy, or fewer values with --top or --output-name.";
  } else {
    limit = "writing the rows. Write to a faster disk or reader, or fewer values with --top or --output-name.";
  }
  return formatted("Busy: workers {} (read {}, decode {}, resize {}), model {}, format {}, write {}\nThe limit was {}",
                   percent_text(input), percent_text(times.reading / workers_time),
                   percent_text(times.decoding / workers_time), percent_text(times.resizing / workers_time),
                   percent_text(model), percent_text(formatting), percent_text(writing), limit);
}

}  // namespace keelrt::tools::images
