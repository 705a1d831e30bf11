#include "tools/cli/images.h"

#include "base/hash.h"
#include "keelrt/inspect.h"
#include "os/terminal.h"
#include "tools/cli/build_support.h"
#include "tools/diagnose/wording.h"
#include "tools/images/recipe.h"
#include "tools/images/settings.h"

namespace keelrt::tools::cli {
namespace {

using namespace images;

// The most work that a kill can cost.
constexpr double kMillisecondsBetweenRecords = 500;

std::string activity_text(int64_t done, int64_t total, double rate) {
  if (rate == 0) return formatted("{}/{}", done, total);
  const auto left = static_cast<int64_t>(static_cast<double>(total - done) / rate);
  return formatted("{}/{}, {:.0f}/s, {}:{:02} left", done, total, rate, left / 60, left % 60);
}

StageTimes run_and_watch(const Job& job, Results& results, bool shows_progress) {
  const int64_t total = std::ssize(job.folder.names);
  const int64_t resumed = results.progress().rows;
  ProgressBar bar;
  const Stopwatch since_start;
  Stopwatch since_record;
  const auto watch = [&](std::span<const ImageOutcome> failed) {
    for (const ImageOutcome& image : failed) {
      bar.clear();
      tell("{}: {}", diagnose::printable(image.name), image.error);
    }
    const int64_t done = results.progress().rows;
    const double rate = 1e3 * static_cast<double>(done - resumed) / since_start.milliseconds();
    if (shows_progress)
      bar.draw(static_cast<double>(done) / static_cast<double>(total), activity_text(done, total, rate));
    if (since_record.milliseconds() < kMillisecondsBetweenRecords || done == total) return;
    results.record_progress();
    since_record = {};
  };
  try {
    return run_pipeline(job, results, watch);
  } catch (const JobStopped&) {
    results.record_progress();
    throw;
  }
}

// The library needs the normalisation before it loads the model.
ImageArguments with_defaults_of(const std::string& model, const ImageArguments& given) {
  const KeelrtContents* contents = nullptr;
  KeelrtOwner* owner = nullptr;
  detail::check(keelrt_inspect(model.c_str(), &contents, &owner));
  const detail::Owner held(owner);
  return with_defaults(given, {contents->properties, contents->property_count},
                       contents->input_count > 0 ? contents->inputs[0].info.dtype : 0);
}

}  // namespace

bool images_command(const ModelArguments& model, const ImageArguments& given, const std::string& output) {
  const RowFormat format = row_format_for(given, output);
  Results::check_path(output, format, model.path);
  const Folder folder(*given.folder);
  const ImageArguments arguments = with_defaults_of(model.path, given);
  KeelrtImageInput image = image_input_for(arguments);
  const Engine engine(model.options, [&](const KeelrtEngineOptions* options, KeelrtEngine** loaded) {
    return keelrt_engine_for_images(model.path.c_str(), options, &image, loaded);
  });
  tell_device(engine, model.options);
  const Job job = job_for(arguments, format, engine, image, folder);
  const std::string preparation = preparation_text(arguments, job.preparation, image);
  tell("Images: {}, in batches of {} with {} workers; {}", folder.names.size(), job.batch, job.workers, preparation);
  if (!folder.strays.empty())
    advise("Passed over " + diagnose::printable(folder.strays_text()), "convert any that you want to JPEG or PNG");

  const std::string settings = formatted("{} {} {} {} {} {} {}{}", image.model_hash, engine.info().precision,
                                         preparation, arguments.max_pixels, static_cast<int>(format.format), format.top,
                                         joined(job.outputs, ","), format.softmax ? " softmax" : "");
  Results results(output, folder, job.format, formatted("{:016x}", keel::hash_of(settings)), arguments.restart);
  const int64_t resumed = results.progress().rows;
  const StageTimes times =
      run_and_watch(job, results, arguments.progress.value_or(keel::os::errors_go_to_terminal() && !output.empty()));
  const Progress progress = results.progress();
  if (progress.failures == progress.rows) {
    results.discard();
    reject("no image could be read");
  }
  const std::vector<std::string> saved = results.finish();

  const int64_t done = progress.rows - resumed;
  tell("Ran {} in {:.2f} s: {:.0f} images/s", diagnose::counted(done, "image"), times.whole_job,
       static_cast<double>(done) / times.whole_job);
  if (!saved.empty()) tell("Saved {} in {}", diagnose::counted(progress.rows, "row"), joined(saved, " and "));
  if (done > 0) tell("{}", verdict_of(times, job.is_on_gpu));
  if (progress.failures > 0)
    tell("{} of {} images could not be read; their rows say why", progress.failures, progress.rows);
  return progress.failures == 0;
}

}  // namespace keelrt::tools::cli
