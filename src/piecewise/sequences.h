// Takes apart and puts together, on the host, the sequences that onnx/import/packed_sequence.h describes.
#pragma once

#include "piecewise/workspace.h"

namespace keel::piecewise {

// Gives a value the form that Datum asks for.
Datum normalised(Workspace& workspace, Datum datum);

class SequenceReader {
 public:
  // Fails for anything but a sequence.
  SequenceReader(Workspace& workspace, const Datum& sequence);

  [[nodiscard]] int64_t length() const { return std::ssize(starts_); }
  // A position may count from the end.
  [[nodiscard]] Datum at(int64_t position) const;

 private:
  bool is_text_;
  Array elements_;
  std::vector<int64_t> table_;
  std::vector<int64_t> starts_;
};

class SequenceWriter {
 public:
  // A tensor, or all the tensors of a sequence.
  void append(Workspace& workspace, const Datum& more);
  [[nodiscard]] Datum finish(Workspace& workspace) const;

 private:
  bool is_text_ = false;
  ArrayAppender elements_;
  std::vector<int64_t> table_;
};

}  // namespace keel::piecewise
