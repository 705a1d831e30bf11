// The device memory of the values between pieces. One run at a time uses a workspace. Every piece and every copy ends
// before the next begins, so a block may be used again as soon as no array refers to it.
#pragma once

#include <map>

#include "piecewise/datum.h"
#include "piecewise/host.h"

namespace keel::piecewise {

class Workspace {
 public:
  explicit Workspace(const Host& host) : host_(host) {}

  // Uninitialised.
  Array allocate(DType dtype, Sizes shape);
  // Over the given memory, if the device can read it.
  Array borrow(DType dtype, Sizes shape, const runtime::Memory& memory);
  Array write(const Tensor& tensor);
  [[nodiscard]] Tensor read(const Array& array) const;
  // No longer a constant.
  Array in_memory(const Array& array);
  // Into the start of `to`.
  void copy(const Array& to, const Array& from);
  // Between runs: frees all but a few small blocks.
  void trim();

 private:
  const Host& host_;
  std::multimap<int64_t, std::shared_ptr<void>> blocks_;  // by size
};

// The elements of many arrays, one after another.
class ArrayAppender {
 public:
  void append(Workspace& workspace, const Array& array);
  [[nodiscard]] int64_t size() const { return size_; }
  // After at least one array.
  [[nodiscard]] Array all(Sizes shape) const { return store_.view(0, std::move(shape)); }

 private:
  Array store_;
  int64_t size_ = 0;
};

}  // namespace keel::piecewise
