// What running a model in pieces needs from the session that owns the model. Any thread may call it.
#pragma once

#include <functional>

#include "ir/graph.h"
#include "onnx/format/model.h"
#include "runtime/engine.h"

namespace keel::piecewise {

struct Host {
  const onnx::Model& model;
  Device& device;
  std::function<std::unique_ptr<runtime::Engine>(const Module& module)> compile;
  // Returns when the copy is complete.
  std::function<void(const runtime::Memory& to, const runtime::Memory& from, int64_t bytes)> copy;
};

// A piece that has just run.
struct RanPiece {
  const Module& module;
  const std::vector<std::string>& output_names;
  // Runs it on the same inputs, and gives all its outputs.
  FunctionRef<std::vector<Tensor>(runtime::SegmentProbe& probe)> run_again;
};

using Inspector = std::function<void(const RanPiece& piece)>;

}  // namespace keel::piecewise
