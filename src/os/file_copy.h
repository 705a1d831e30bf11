// Copies of whole files. Unlike a mapping of the file itself, a copy stays readable whatever is done to that.
#pragma once

#include <filesystem>
#include <optional>

#include "os/mapped_file.h"

namespace keel::os {

// In memory. Fails with NoSuchFile and the reason, as also if the file is written to meanwhile.
SharedBytes copy_of_file(const std::filesystem::path& path);

// The same for a large file: in the temporary folder if that can hold it, so that what is not in use takes no memory.
SharedBytes snapshot_of_file(const std::filesystem::path& path);

// The rest are beside each system's map_file().

// Maps a copy that has no name, and so goes with its mapping. Nothing if that cannot be made.
std::optional<SharedBytes> map_temporary_copy(const std::filesystem::path& path);

// Maps a copy that has no name, for reading at random. Nothing unless the folder is on a local disk with ample room,
// from which the system can read back the pages that it takes away.
std::optional<SharedBytes> map_copy_on_disk(std::string_view bytes, const std::filesystem::path& folder);

// As map_file(), for a model's external data.
SharedBytes map_data_file(const std::filesystem::path& path);

// The folder of the bytes' file if they come from map_data_file(), and otherwise an empty path.
std::filesystem::path data_folder(const SharedBytes& bytes);

// Whether writing to a file of the user's would change the bytes.
bool follows_its_file(const SharedBytes& bytes);

}  // namespace keel::os
