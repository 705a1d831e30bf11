// Decodes TensorProto messages. Raw and external data stay where they are.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "onnx/format/model.h"

namespace keel::onnx {

struct TensorFields;

// Where the external data of the model at that path is. Fails if the file is missing, or outside the model's folder.
std::filesystem::path find_data_file(const std::filesystem::path& model, std::string_view location);

// An uninitialised tensor of the message's type and shape, if its data is external and it has one of these names.
std::optional<NamedTensor> placeholder_for(std::string_view message, const InitializerNames& names);

class TensorReader {
 public:
  TensorReader(SharedBytes source, std::filesystem::path model_path, DataFiles supplied = {})
      : source_(std::move(source)), model_path_(std::move(model_path)), files_(std::move(supplied)) {}

  // `message` lies within the source.
  NamedTensor read(std::string_view message);
  // The data as it is stored, if that is in another file.
  std::optional<std::string_view> external_bytes(std::string_view message);
  // The files of external data that have been opened.
  [[nodiscard]] const DataFiles& data_files() const { return files_; }

 private:
  Tensor from_bytes(const TensorFields& fields, DType dtype, int64_t count);
  SharedBytes external_data(const std::map<std::string_view, std::string_view>& entries, int64_t bytes);
  const SharedBytes& external_file(std::string_view location);

  SharedBytes source_;
  std::filesystem::path model_path_;
  DataFiles files_;
};

}  // namespace keel::onnx
