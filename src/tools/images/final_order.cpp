#include "tools/images/final_order.h"

#include <algorithm>
#include <numeric>

#include "os/mapped_file.h"
#include "tools/common/files.h"
#include "tools/common/npy.h"
#include "tools/common/text.h"

namespace keelrt::tools::images {
namespace {

void write_array(std::ostream& out, std::string_view file, std::span<const WrittenRow> list,
                 std::span<const size_t> order) {
  HostTensor array = take_npy_header(file);
  if (array.dtype == DType::Bool && std::ranges::any_of(list, &WrittenRow::has_failed)) array.dtype = DType::Int8;
  array.shape.at(0) = std::ssize(list);
  if (byte_count(array.dtype, array.shape) != file.size()) reject("its unfinished rows are damaged");
  const size_t row_bytes = file.size() / list.size();
  std::string failed;
  for (const std::string mark = failure_mark(array.dtype); failed.size() < row_bytes;) failed += mark;
  out << npy_header(array.dtype, array.shape);
  for (const size_t row : order) out << (list[row].has_failed() ? failed : file.substr(row * row_bytes, row_bytes));
}

}  // namespace

void write_in_order(const RowFormat& format, std::span<const std::string_view> names,
                    std::span<const std::filesystem::path> from, std::span<const std::filesystem::path> to) {
  const keel::SharedBytes text = keel::os::map_file(from[format.naming_file()]);
  const std::vector<WrittenRow> rows = format.rows_in(text.bytes);
  if (rows.size() != names.size()) reject("its unfinished rows are damaged");
  std::vector<size_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t row) { return names[row]; });
  const auto replace_text = [&] {
    replace_file(to[format.naming_file()], [&](std::ostream& out) {
      out << std::string_view(text.bytes.data(), rows.front().text.data());
      for (const size_t row : order) out << rows[row].text;
    });
  };
  if (format.format != Format::Npy) return replace_text();
  replace_file(to[0], [&](std::ostream& out) {
    write_array(out, keel::os::map_file(from[0]).bytes, rows, order);
    // Only now, or a kill or a full disk would leave the new list beside an earlier job's array.
    if (out.flush()) replace_text();
  });
}

// The rows of an earlier run are marked again, since it may have been one of a release that left them as zeros.
bool is_unfit_array(const std::filesystem::path& path, int64_t rows, bool has_failures, bool was_resumed) {
  const keel::SharedBytes file = keel::os::map_file(path);
  std::string_view bytes = file.bytes;
  const HostTensor array = take_npy_header(bytes);
  const bool holds_nan =
      array.dtype == DType::Float16 || array.dtype == DType::Float32 || array.dtype == DType::Float64;
  return array.shape.at(0) != rows || (has_failures && (array.dtype == DType::Bool || (was_resumed && !holds_nan)));
}

}  // namespace keelrt::tools::images
