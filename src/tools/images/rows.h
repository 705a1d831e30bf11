// A batch's outputs as rows of CSV, JSON Lines or .npy, one for each image, whether or not it could be read.
#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "os/job_files.h"
#include "tools/common/host_tensor.h"
#include "tools/images/picture.h"

namespace keelrt::tools::images {

enum class Format : std::uint8_t { Csv, JsonLines, Npy };

struct ImageOutcome {
  std::string_view name;
  std::string error;  // empty if the image was read
  keel::os::FileStamp stamp;
  Placement placement;  // if it was read and letterboxed
};

// For each of a job's files: the results, and beside an array the list of its images.
using Texts = std::array<std::string, 2>;

struct Rows {
  Texts texts;
  std::vector<HostTensor> columns;  // the outputs of one image, without data
};

// What each element of an array holds for an image that could not be read: NaN, or the integer that is furthest from 0.
std::string failure_mark(DType dtype);

// A row of a text file that a job has written.
struct WrittenRow {
  std::string_view label;  // as RowFormat::label() gives it
  std::string_view text;   // with its line end

  // Only for CSV, whose last field is the error.
  [[nodiscard]] bool has_failed() const { return !text.ends_with(",\n"); }
};

struct RowFormat {
  Format format = Format::Csv;
  int64_t top = 0;  // if not 0, a row holds only that many of the largest values and their places
  bool softmax = false;
  bool has_placement = false;  // whether a row says where its picture lay in the letterbox

  std::vector<bool> has_batch_axis;  // of each output; one without is wholly the row of a batch of 1

  // The model ran on `batch` images, of which the first are `images`. Reuses the memory of `rows`.
  void fill(Rows& rows, std::span<const ImageOutcome> images, std::span<const Tensor> outputs, int64_t batch) const;
  // What comes before the first of `count` rows.
  [[nodiscard]] Texts headers(std::span<const HostTensor> columns, int64_t count) const;
  // The same for all rows that can share a file.
  [[nodiscard]] std::string layout(std::span<const HostTensor> columns) const;

  // How each of the job's files begins, with or without a letterbox.
  [[nodiscard]] Texts openings(bool letterboxed) const;
  // The rest is about the file that names the images: the results, or the list beside an array.
  [[nodiscard]] size_t naming_file() const { return format == Format::Npy ? 1 : 0; }
  // How the row of an image begins.
  [[nodiscard]] std::string label(std::string_view name) const;
  // `text` starts with the header, if the format has one.
  [[nodiscard]] std::vector<WrittenRow> rows_in(std::string_view text) const;
};

}  // namespace keelrt::tools::images
