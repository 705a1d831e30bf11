// A model's inputs and outputs as it declares them, and the checks of a caller's tensors against that.
#pragma once

#include <array>
#include <deque>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/dtype.h"
#include "frontend/declaration.h"
#include "keelrt/keelrt.h"

namespace keel::session {

// Where the tensor for each declaration is among those that a caller gives.
class Places {
 public:
  static constexpr int kAbsent = -1;

  // Leaves `room_` alone, since most callers keep the model's order.
  Places() {}  // NOLINT(modernize-use-equals-default,cppcoreguidelines-pro-type-member-init)
  Places(const Places&) = delete;
  Places& operator=(const Places&) = delete;

  [[nodiscard]] int operator[](size_t index) const {
    if (index < in_order_) return static_cast<int>(index);
    return places_.empty() ? kAbsent : places_[index];
  }

 private:
  friend class Declarations;

  size_t in_order_ = 0;  // how many of the first are at their own places
  std::span<int> places_;
  std::array<int, 256> room_;  // so that a run allocates nothing
  std::vector<int> more_room_;
};

// One list of declarations, in the C API's form.
class Declarations {
 public:
  // `role` is "input" or "output".
  Declarations(const std::vector<Declaration>& declared, const char* role);
  Declarations(const Declarations&) = delete;
  Declarations& operator=(const Declarations&) = delete;

  [[nodiscard]] std::span<const KeelrtTensorInfo> all() const { return infos_; }
  [[nodiscard]] size_t size() const { return infos_.size(); }
  // Null past the last.
  [[nodiscard]] const KeelrtTensorInfo* at(size_t index) const { return index < size() ? &infos_[index] : nullptr; }

  // The caller's tensor for a declaration, or null.
  template <class CTensor>
  [[nodiscard]] CTensor* find(std::span<CTensor> given, size_t index) const {
    // Callers mostly keep the model's order.
    if (index < given.size() && matches(given[index], index, index)) return &given[index];
    for (size_t place = 0; place < given.size(); ++place) {
      if (matches(given[place], place, index)) return &given[place];
    }
    return nullptr;
  }

  // Fails if a tensor belongs to no declaration, or two to the same.
  void check_names(std::span<const KeelrtTensor> given, Places& places) const;
  void check_names(std::span<const KeelrtTensor> given) const;
  // Also fails if one is missing or has the wrong type or shape.
  void check_inputs(std::span<const KeelrtTensor> given, Places& places) const;

  // "Nx3x224x224"
  [[nodiscard]] std::string shape_text(size_t index) const;

 private:
  struct Storage {
    std::string name;
    std::vector<int64_t> shape;
    std::vector<std::string> dim_names;
    std::vector<const char*> dim_name_pointers;
  };

  [[nodiscard]] bool matches(const KeelrtTensor& tensor, size_t place, size_t index) const;
  [[nodiscard]] std::string names() const;

  const char* role_;
  std::deque<Storage> storage_;
  std::vector<KeelrtTensorInfo> infos_;
  std::unordered_map<std::string_view, size_t> indices_;
};

// For a tensor that shape_of has accepted.
std::span<const int64_t> checked_shape_of(const KeelrtTensor& tensor);

// These check what they read.
DType dtype_of(const KeelrtTensor& tensor);
std::span<const int64_t> shape_of(const KeelrtTensor& tensor);
bool is_on_device(const KeelrtTensor& tensor);
int64_t bytes_needed(const KeelrtTensor& tensor);
// Fails unless the tensor's buffer holds `bytes`.
void check_buffer(const KeelrtTensor& tensor, int64_t bytes, const char* role, const char* name);

// Sets a tensor's type and shape.
void describe(KeelrtTensor& tensor, DType dtype, std::span<const int64_t> shape);

}  // namespace keel::session
