// Where a session gets its model. A source must give a signature and a graph, and the rest is optional. ONNX's is in
// session/onnx.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "frontend/declaration.h"
#include "frontend/input_spec.h"
#include "frontend/metadata.h"
#include "frontend/strings.h"
#include "source/pieces.h"

namespace keel {

struct Signature {
  // The tensors that the graph takes and gives. Any other value has been split (frontend/declared_parts.h).
  std::vector<Declaration> inputs, outputs;
  // Further inputs, which have a default that the graph holds as a constant. See Source::without_defaults().
  std::vector<Declaration> overridable;
  // By an input's name: a positive number for the one branch of an If that alone reads it, or else 0 or nothing.
  std::map<std::string_view, int64_t> branches;
  // The strings that the graph's constants stand for.
  std::shared_ptr<const StringTable> strings = std::make_shared<const StringTable>();
  // Whether a node calls the caller's code, so that runs need a CallJournal.
  bool calls_back = false;
};

// Any thread may call it, and several at once.
class Source {
 public:
  virtual ~Source() = default;

  // It does not change, and lasts as long as the source.
  [[nodiscard]] virtual const Signature& signature() const = 0;
  // The graph for these inputs, whose constants may point into the source. A session asks at load, and again for a
  // further plan, a profile, a verification or a proof. May throw NeedsInputValues.
  [[nodiscard]] virtual Module import(const InputSpecs& specs) const = 0;

  [[nodiscard]] virtual Metadata metadata() const { return {}; }
  // Every node that an import may name, for checking per-node precisions while no graph exists.
  [[nodiscard]] virtual std::vector<Origin> origins() const { return {}; }

  // These two are for a model that is read in place. The first fails if it can no longer be imported, and the second
  // gives back the memory of weights that a plan has packed.
  virtual void check_unchanged() const {}
  virtual void evict_weights() const {}

  // The same model, in which these entries of Signature::overridable are the last of the ordinary inputs. A source that
  // lists any must implement it.
  [[nodiscard]] virtual std::unique_ptr<Source> without_defaults(std::span<const size_t> /*replaced*/) const {
    return nullptr;
  }

  // If it is null, a run that no one plan serves fails. The source outlives it.
  [[nodiscard]] virtual std::unique_ptr<PieceRunner> piece_runner(const PieceHost& /*host*/) const { return nullptr; }
};

}  // namespace keel
