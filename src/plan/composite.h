// What the compiler and the runtime ask of a composite that has a kernel. Each back end derives a class from this that
// also makes the kernel, and its patterns derive their kinds from that.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/composite_kind.h"
#include "plan/operations.h"

namespace keel {

// The kernel's operands are the composite's, and then its results, dense unless the kind has strides for them.
class KernelKind : public CompositeKind {
 public:
  // Whether the kernel reads an operand in place through these strides, which are not dense. If not, it gets a dense
  // copy. The operand's first element is aligned either way.
  [[nodiscard]] virtual bool reads_strided(size_t /*index*/, const operation::Operand& /*operand*/) const {
    return false;
  }
  // Whether the kernel keeps a copy of its own of an operand that is constant; see Target::make_composite.
  [[nodiscard]] virtual bool packs(size_t /*index*/) const { return false; }
  // The operand that a result is an update of, if any. The kernel may then get one address for both.
  [[nodiscard]] virtual std::optional<size_t> tied_operand(size_t /*result*/) const { return std::nullopt; }
  // Whether it then gives the same result when it runs twice.
  [[nodiscard]] virtual bool is_repeatable_in_place() const { return true; }
  // If not, whether it writes nothing once the run has a fault.
  [[nodiscard]] virtual bool stops_at_faults() const { return true; }
  // What may be wrong with the operands' values. The kernel reports the first as operation::Composite::first_fault.
  [[nodiscard]] virtual std::vector<std::string> faults() const { return {}; }

  // The step as plans show it. Tuning records are filed under this text. By default it is the name and all the types.
  [[nodiscard]] virtual std::string text(const operation::Composite& op) const;
  // The common operation that is most like it, by which `explain` judges its time.
  [[nodiscard]] virtual std::optional<Operation> nearest(const operation::Composite& /*op*/) const {
    return std::nullopt;
  }
};

}  // namespace keel
