// A session's proofs that rows are independent (compiler/passes/row_independence.h), each for the shapes that it was
// asked about. A proof is about the model and not about a plan, so it holds for the plans that later runs compile too.
// Thread-safe.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>

#include "keelrt/batching.h"
#include "session/io/value_signature.h"
#include "source/source.h"

namespace keel::session {

class RowProofs {
 public:
  RowProofs(const Source& source, const ValueList& inputs, const ValueList& outputs)
      : source_(source), inputs_(inputs), outputs_(outputs) {}

  // As keelrt_engine_batching().
  KeelrtBatching find(std::span<const KeelrtTensor> inputs, std::span<const char* const> outputs);

 private:
  struct Question;
  struct Proof;

  // Empty if every input may have a batch axis.
  [[nodiscard]] std::string fill_in_shapes(std::span<const KeelrtTensor> inputs, Question& question) const;
  [[nodiscard]] std::vector<size_t> places_of(std::span<const char* const> outputs) const;
  [[nodiscard]] Proof prove(const Question& question) const;
  [[nodiscard]] Proof prove_at(const Question& question, std::span<const std::vector<int64_t>> shapes) const;
  KeelrtBatching answer(const std::string& why_not_independent, const std::string& why_no_batch_axis);

  const Source& source_;
  const ValueList& inputs_;
  const ValueList& outputs_;
  std::mutex mutex_;
  std::list<std::shared_ptr<const Proof>> last_used_first_;
  std::set<std::string> reasons_;  // they name no sizes, so the model bounds their number
};

}  // namespace keel::session
