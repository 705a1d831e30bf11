// Writes a job's files anew, where the rows as they were appended are not yet the result: images were added while the
// job was stopped, so the rows are out of order or an array's header has another count, or an array's failed rows need
// marks.
#pragma once

#include <filesystem>

#include "tools/images/rows.h"

namespace keelrt::tools::images {

// `names` are those of the rows of the files `from`, in their order. The files `to` get them in the order of the names.
void write_in_order(const RowFormat& format, std::span<const std::string_view> names,
                    std::span<const std::filesystem::path> from, std::span<const std::filesystem::path> to);

// Whether the array in the file must be written anew to hold that many rows, some of which may have failed.
bool is_unfit_array(const std::filesystem::path& path, int64_t rows, bool has_failures, bool was_resumed);

}  // namespace keelrt::tools::images
