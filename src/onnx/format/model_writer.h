// Writes a model as an ONNX file. The source's messages are copied field by field, so that whatever the reader passes
// over, such as documentation and inferred shapes, is kept.
#pragma once

#include <cstddef>
#include <filesystem>

#include "onnx/format/model.h"

namespace keel::onnx {

struct ModelDestination {
  std::filesystem::path path;
  // Relative to the model's folder. If it is empty, the data goes into the model unless that would be too large.
  std::filesystem::path data_file;
  size_t least_external_bytes = 0;
};

// The file gets the sizes that the model's inputs and outputs now have, and the present values of the `replaced`
// initializers. `source_path` is as for read_model(); no file that the model was read from is written.
void write_model(const Model& model, const std::filesystem::path& source_path, const InitializerNames& replaced,
                 const ModelDestination& destination);

}  // namespace keel::onnx
