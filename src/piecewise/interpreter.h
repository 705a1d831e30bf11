// One run of a model in pieces: it walks each graph, and at each site runs a piece that fits the values so far.
#pragma once

#include "piecewise/compile_piece.h"
#include "piecewise/kept_memory.h"

namespace keel::piecewise {

struct RunSetting {
  const Host& host;
  int64_t model_nodes = 0;
  std::atomic<int64_t>& run_numbers;  // shared by all pieces, so that no two draw the same random numbers
  KeptMemory& kept_memory;
  runtime::Request& request;  // numbered as the model's inputs and outputs are
  std::vector<runtime::StepTiming>* timings = nullptr;
  const PieceInspector* inspector = nullptr;
};

class Interpreter {
 public:
  Interpreter(const RunSetting& setting, Workspace& workspace) : setting_(setting), workspace_(workspace) {}

  [[nodiscard]] const onnx::Model& model() const { return setting_.host.model; }
  [[nodiscard]] Workspace& workspace() const { return workspace_; }
  [[nodiscard]] bool has_compiled() const { return has_compiled_; }

  // Takes the inputs from the request, and gives it the outputs.
  void run_model(Body& body);
  Data run_nested(Body& body, Data inputs, const Names& outer);
  InferredOutputs infer_nested(Body& body, Data inputs, const Names& outer);
  // For profiles. `subject` tells the step from the others.
  void note_host_step(const void* subject, runtime::StepTiming step) const;

 private:
  // With neither member, no piece could serve.
  struct Outcome {
    std::optional<size_t> end;     // of the piece that ran
    std::optional<Guard> refuted;  // the assumption at which it stopped
  };

  void run_steps(Names& names);
  // Returns the step after those that it ran.
  size_t run_from(Names& names, size_t start);
  // Runs one of the site's pieces, which it compiles if need be. `guesses` are as for compile_piece().
  Outcome run_at(Site& site, Names& names, size_t start, const onnx::RankGuesses* guesses);
  // Returns false if no guesses let one piece run the loop at `start`.
  bool run_loop_as_piece(Names& names, size_t start);
  bool fits(const Piece& piece, const Names& names, std::map<const Array*, Tensor>& values_read) const;
  Outcome run_piece(const std::shared_ptr<const Piece>& shared, Names& names);
  void inspect(const Piece& piece, const std::vector<Array>& inputs) const;
  void keep_outputs(const Piece& piece, std::vector<Array> results, Names& names) const;

  RunSetting setting_;
  Workspace& workspace_;
  bool has_compiled_ = false;
};

}  // namespace keel::piecewise
