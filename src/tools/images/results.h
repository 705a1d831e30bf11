// Where a job's rows go, and how it goes on after it was stopped.
//
// Rows are appended to OUTPUT.partial, which gets its real name when it is whole. Now and then the rows so far are
// made durable, and only then recorded in OUTPUT.resume. A later run cuts off whatever that record does not cover,
// and goes on with the images that have no row yet, wherever their names sort.
#pragma once

#include <deque>
#include <mutex>

#include "tools/images/folder.h"
#include "tools/images/rows.h"

namespace keelrt::tools::images {

struct Progress {
  int64_t rows = 0;
  int64_t failures = 0;
  uint64_t images_hash = 0;        // of the rows' names, sizes and times
  std::array<int64_t, 2> bytes{};  // of each file
  std::string layout;
};

class Results {
 public:
  // Fails for the common reasons that writing would, so that no model is loaded in vain.
  static void check_path(const std::filesystem::path& path, const RowFormat& format,
                         const std::filesystem::path& model);

  // Without a path the rows go to standard output. An unfinished job is continued if it has the same `job`, which
  // stands for all but the images that decides a row.
  Results(const std::filesystem::path& path, const Folder& folder, RowFormat format, std::string job, bool restarts);
  ~Results();
  Results(const Results&) = delete;
  Results& operator=(const Results&) = delete;

  [[nodiscard]] Progress progress() const;
  // The images that had no row at the start.
  [[nodiscard]] std::span<const std::string_view> remaining() const { return std::span(names_).subspan(resumed_rows_); }
  // In that order, from one thread.
  void add(std::span<const ImageOutcome> images, const Rows& rows);
  // Another thread may be adding.
  void record_progress();
  // Gives the files their names, and returns those.
  std::vector<std::string> finish();
  // Leaves nothing to resume.
  void discard();

 private:
  void resume();
  // Puts the images of the rows first. Gives a reason if it cannot.
  std::string_view take_done_images(const Progress& recorded);
  void move_into_place();
  void write(const Texts& texts, Progress& progress);

  const Folder& folder_;
  RowFormat format_;
  std::string job_;
  std::vector<std::filesystem::path> paths_;
  std::filesystem::path record_;
  std::deque<keel::os::GrowingFile> files_;
  std::vector<std::string_view> names_;  // of the folder's images, in the order in which their rows are appended
  int64_t resumed_rows_ = 0;
  int64_t recorded_rows_ = 0;
  mutable std::mutex mutex_;
  Progress progress_;
};

}  // namespace keelrt::tools::images
