#include "tools/images/results.h"

#include <nlohmann/json.hpp>
#include <ranges>
#include <unordered_map>

#include "base/hash.h"
#include "os/mapped_file.h"
#include "os/path.h"
#include "tools/common/files.h"
#include "tools/common/text.h"
#include "tools/images/final_order.h"

namespace keelrt::tools::images {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Progress, rows, failures, images_hash, bytes, layout)

namespace {

namespace fs = std::filesystem;

std::vector<fs::path> paths_for(const fs::path& path, Format format) {
  if (path.empty()) return {};
  if (format != Format::Npy) return {path};
  return {path, fs::path(path).replace_extension(".files.csv")};
}

// If `path` is a link, the new name is beside its target, so that the link stays a link.
fs::path beside(const fs::path& path, const char* suffix) {
  return keel::os::system_path(keel::os::destination(path).concat(suffix));
}
fs::path partial(const fs::path& path) { return beside(path, ".partial"); }

uint64_t chained(uint64_t hash, std::string_view name, keel::os::FileStamp stamp) {
  return keel::hash_of(formatted("{} {} {} {}", hash, stamp.bytes, stamp.modified_seconds, name));
}

}  // namespace

void Results::check_path(const fs::path& path, const RowFormat& format, const fs::path& model) {
  constexpr const char* kAdvice = "Move it, or choose another --output";
  const Texts plain = format.openings(false);
  const Texts letterboxed = format.openings(true);
  for (size_t index = 0; const fs::path& each : paths_for(path, format.format)) {
    concerning(each.string(), [&] { check_replaceable(each); });
    if (keel::os::is_same_place(each, model)) reject("{}: the rows would overwrite the model", each.string());
    // The user has named only the first file.
    if (index == 0) check_is_ours(beside(path, ".resume"), {"{\"job\":"}, kAdvice);
    if (index > 0) check_is_ours(each, {plain[index], letterboxed[index]}, kAdvice);
    check_is_ours(partial(each), {plain[index], letterboxed[index]}, kAdvice);
    ++index;
  }
}

Results::Results(const fs::path& path, const Folder& folder, RowFormat format, std::string job, bool restarts)
    : folder_(folder),
      format_(std::move(format)),
      job_(std::move(job)),
      paths_(paths_for(path, format_.format)),
      names_(folder.names.begin(), folder.names.end()) {
  if (paths_.empty()) return;
  record_ = beside(path, ".resume");
  for (const fs::path& each : paths_) concerning(each.string(), [&] { files_.emplace_back(partial(each)); });
  if (restarts) fs::remove(record_);
  if (fs::exists(record_)) resume();
  resumed_rows_ = recorded_rows_ = progress_.rows;
  for (size_t index = 0; index < files_.size(); ++index) files_[index].cut_to(progress_.bytes[index]);
}

Results::~Results() {
  std::error_code ignored;
  for (const fs::path& path : paths_) {
    if (recorded_rows_ == 0) fs::remove(partial(path), ignored);
  }
}

void Results::resume() {
  const auto refuse = [&](std::string_view reason) {
    reject("{} is unfinished, but cannot be continued: {}. Give --restart to begin it again", paths_[0].string(),
           reason);
  };
  Progress recorded;
  try {
    const auto record = nlohmann::json::parse(concerning(record_.string(), [&] { return read_file(record_); }));
    // The record of an array may have the count of its images after the job.
    if (!record.at("job").get<std::string>().starts_with(job_))
      refuse("it was begun with another model or other settings");
    recorded = record.at("progress").get<Progress>();
  } catch (const nlohmann::json::exception&) {
    refuse(formatted("{} is damaged", record_.string()));
  }
  for (size_t index = 0; index < files_.size(); ++index) {
    if (files_[index].size() >= recorded.bytes[index]) continue;
    advise(formatted("The rows of an earlier run are gone from {}, so the job begins again",
                     partial(paths_[index]).string()),
           "keep that file until the job ends");
    fs::remove(record_);
    return;
  }
  if (const std::string_view reason = take_done_images(recorded); !reason.empty())
    refuse(formatted("{} among the {} that are done", reason, recorded.rows));
  progress_ = recorded;
  tell("Resuming after {} of {} images", progress_.rows, folder_.names.size());
}

std::string_view Results::take_done_images(const Progress& recorded) {
  const size_t naming = format_.naming_file();
  const keel::SharedBytes text = keel::os::map_file(partial(paths_[naming]));
  const std::vector<WrittenRow> rows = format_.rows_in(text.bytes.substr(0, recorded.bytes[naming]));
  if (std::ssize(rows) != recorded.rows) return "rows are damaged";
  std::unordered_map<std::string, std::string_view> without_row;
  for (const std::string_view name : names_) without_row.emplace(format_.label(name), name);
  names_.clear();
  uint64_t hash = 0;
  for (const WrittenRow& row : rows) {
    const auto image = without_row.extract(std::string(row.label));
    if (!image) return "images were removed";
    names_.push_back(image.mapped());
    hash = chained(hash, image.mapped(), keel::os::stamp_of(folder_.root / image.mapped()));
  }
  if (hash != recorded.images_hash) return "images were changed";
  for (const auto& [label, name] : without_row) names_.push_back(name);
  std::sort(names_.begin() + recorded.rows, names_.end());
  return {};
}

Progress Results::progress() const {
  const std::scoped_lock lock(mutex_);
  return progress_;
}

void Results::write(const Texts& texts, Progress& progress) {
  if (files_.empty() &&
      (std::fwrite(texts[0].data(), 1, texts[0].size(), stdout) != texts[0].size() || std::fflush(stdout) != 0)) {
    reject("cannot write to standard output");
  }
  for (size_t index = 0; index < files_.size(); ++index) {
    concerning(paths_[index].string(), [&] { files_[index].append(texts[index]); });
    progress.bytes[index] += std::ssize(texts[index]);
  }
}

void Results::add(std::span<const ImageOutcome> images, const Rows& rows) {
  Progress next = progress();
  const std::string layout = format_.layout(rows.columns);
  if (next.rows == 0) {
    next.layout = layout;
    write(format_.headers(rows.columns, std::ssize(folder_.names)), next);
  } else if (layout != next.layout) {
    reject("the outputs' shapes are {} for {}, but were {} before; only JSON Lines can hold rows of several shapes",
           layout, images.front().name, next.layout);
  }
  write(rows.texts, next);
  for (const ImageOutcome& image : images) {
    ++next.rows;
    next.failures += image.error.empty() ? 0 : 1;
    next.images_hash = chained(next.images_hash, image.name, image.stamp);
  }
  const std::scoped_lock lock(mutex_);
  progress_ = std::move(next);
}

void Results::record_progress() {
  const Progress now = progress();
  if (files_.empty() || now.rows == recorded_rows_) return;
  concerning(paths_[0].string(), [&] {
    for (const keel::os::GrowingFile& file : files_) file.make_durable();
    replace_file(record_, [&](std::ostream& out) { out << nlohmann::json{{"job", job_}, {"progress", now}} << '\n'; });
  });
  recorded_rows_ = now.rows;
}

void Results::discard() {
  if (!files_.empty()) fs::remove(record_);
  recorded_rows_ = 0;
}

// The results go last, so that whoever waits for them finds the list too.
void Results::move_into_place() {
  const bool is_unfit = format_.format == Format::Npy &&
                        is_unfit_array(partial(paths_[0]), progress_.rows, progress_.failures > 0, resumed_rows_ > 0);
  if (is_unfit || !std::ranges::is_sorted(names_)) {
    std::vector<fs::path> partials;
    std::ranges::transform(paths_, std::back_inserter(partials), partial);
    concerning(paths_[0].string(), [&] { write_in_order(format_, names_, partials, paths_); });
    for (const fs::path& path : partials) fs::remove(path);
    return;
  }
  for (const fs::path& path : paths_ | std::views::reverse)
    concerning(path.string(), [&] { keel::os::move_file(partial(path), keel::os::destination(path)); });
}

std::vector<std::string> Results::finish() {
  if (paths_.empty()) return {};
  // An old file may have been opened in another program by now. The next run then has only to finish.
  record_progress();
  for (const fs::path& path : paths_) concerning(path.string(), [&] { check_replaceable(path); });
  move_into_place();
  fs::remove(record_);
  std::vector<std::string> names;
  for (const fs::path& path : std::exchange(paths_, {})) names.push_back(path.string());
  return names;
}

}  // namespace keelrt::tools::images
