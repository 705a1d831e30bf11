#include "base/cancel.h"

#include <utility>

#include "base/error.h"

namespace keel {
namespace {

thread_local const CancelScope* innermost = nullptr;

}  // namespace

CancelScope::CancelScope(int (*should_cancel)(void*), void* user_data)
    : should_cancel_(should_cancel), user_data_(user_data), outer_(std::exchange(innermost, this)) {}

CancelScope::~CancelScope() { innermost = outer_; }

void check_cancelled() {
  const CancelScope* scope = innermost;
  if (scope != nullptr && scope->should_cancel_ != nullptr && scope->should_cancel_(scope->user_data_) != 0)
    throw Error(ErrorCode::Cancelled, "it was cancelled", true);  // no node is to blame
}

}  // namespace keel
