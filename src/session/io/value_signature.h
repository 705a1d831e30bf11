// A model's inputs and outputs as the caller sees them, where the plan sees their parts (frontend/declared_parts.h).
#pragma once

#include <deque>

#include "frontend/declared_parts.h"
#include "keelrt/values.h"
#include "session/io/signature.h"

namespace keel::session {

class ValueList {
 public:
  // `parts` must outlive this. `role` is "input" or "output".
  ValueList(const std::vector<Declaration>& parts, const char* role);

  [[nodiscard]] bool is_plain() const { return is_plain_; }
  [[nodiscard]] const Declarations& declarations() const { return declarations_; }
  [[nodiscard]] const std::vector<Whole>& wholes() const { return wholes_; }
  [[nodiscard]] const Declaration& part(size_t index) const { return parts_[index]; }
  // Null past the last.
  [[nodiscard]] const KeelrtValueType* type(size_t index) const {
    return index < types_.size() ? types_[index] : nullptr;
  }

 private:
  const KeelrtValueType* add_type(Declaration value);

  const std::vector<Declaration>& parts_;
  std::vector<Whole> wholes_;
  Declarations declarations_;
  bool is_plain_ = true;
  std::deque<std::pair<KeelrtValueType, std::string>> type_storage_;
  std::vector<const KeelrtValueType*> types_;
};

}  // namespace keel::session
