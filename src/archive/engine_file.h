// The engine file: an ONNX model with its external data, the options that it was built with, and tuning records. It
// holds no machine code. The model is used where it lies, so its weights stay in the mapped file.
#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "base/node_precision.h"
#include "onnx/format/model.h"
#include "tuning/profiles.h"
#include "tuning/records.h"

namespace keel::archive {

struct Recipe {
  Precision precision = Precision::Fp32;
  std::vector<NodePrecision> node_precisions;
  int level = 0;
  int64_t workspace_limit = tuning::kNoLimit;
  std::vector<tuning::ShapeRange> shapes;
  tuning::RecordSets record_sets;
  std::vector<std::string> operators;  // the custom ones that the model uses, by name

  bool operator==(const Recipe&) const = default;
};

struct EngineFile {
  int version = 0;  // of the format, when read
  Recipe recipe;
  SharedBytes model;
  onnx::DataFiles data_files;
};

bool is_engine_file(std::string_view bytes);

// Fails with InvalidModel if the file is damaged, and with Unsupported if its format is of a later release.
EngineFile read_engine_file(SharedBytes bytes);
// What follows the header. It trusts nothing, since a checksum only guards against accidents.
EngineFile read_engine_body(const SharedBytes& body);

void write_engine_file(std::ostream& out, const EngineFile& file);

}  // namespace keel::archive
