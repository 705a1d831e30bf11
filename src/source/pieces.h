// Running a model in pieces, each with a plan of its own, where its data decides ranks, axes or the sizes of weights.
#pragma once

#include <functional>

#include "ir/graph.h"
#include "runtime/engine.h"

namespace keel {

// What pieces need from the session that owns the model. Any thread may call it.
struct PieceHost {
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

using PieceInspector = std::function<void(const RanPiece& piece)>;

// Thread-safe.
class PieceRunner {
 public:
  virtual ~PieceRunner() = default;

  // The request is numbered as the model's inputs and outputs are. Returns whether anything was compiled.
  virtual bool run(runtime::Request& request, std::vector<runtime::StepTiming>* timings,
                   const PieceInspector* inspector) = 0;
  // So that kernels are chosen anew. No run may be in progress.
  virtual void forget_bindings() = 0;
  // Gives back the working memory that no run is using.
  virtual void release_memory() = 0;
  // A piece that a run is using lasts until that ends.
  virtual void forget_pieces() = 0;
};

}  // namespace keel
