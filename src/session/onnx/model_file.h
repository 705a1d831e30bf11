// Reads what an engine is made from: an ONNX model, or an engine file with one inside.
#pragma once

#include <filesystem>

#include "archive/engine_file.h"
#include "session/options.h"

namespace keel::session {

struct ModelFile {
  onnx::Model model;
  int format_version = 0;  // 0 for an ONNX model
  archive::Recipe recipe;

  // Fills in what the options leave to the engine file, and puts what they decide in the recipe. The model gains
  // their custom operators.
  void agree_with(Options& options);
};

// `path` is as for onnx::read_model(). The caller must apply `overrides`, since what they replace may be left unread.
ModelFile read_model_file(SharedBytes bytes, const std::filesystem::path& path,
                          const KeelrtOverrides* overrides = nullptr);
ModelFile read_model_file(const std::filesystem::path& path, const KeelrtOverrides* overrides = nullptr);

// The initializers that `overrides` replace. The names point into it, and it may be null.
onnx::InitializerNames replaced_initializers(const KeelrtOverrides* overrides);

// Of the ONNX model and its external data.
uint64_t hash_of_model(const onnx::Model& model);

// Of a caller's memory; `name` is the argument's.
SharedBytes copy_of(const void* data, size_t bytes, const char* name);

}  // namespace keel::session
