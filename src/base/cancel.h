// Cancelling the work of one thread. Long loops call check_cancelled(), so no signature has to carry a token.
#pragma once

namespace keel {

// While it lives, check_cancelled() on this thread asks `should_cancel`. A null one is never cancelled.
class CancelScope {
 public:
  CancelScope(int (*should_cancel)(void*), void* user_data);
  ~CancelScope();
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;

 private:
  friend void check_cancelled();

  int (*should_cancel_)(void*);
  void* user_data_;
  const CancelScope* outer_;
};

// Throws an error with the code Cancelled if this thread's innermost scope asks for it.
void check_cancelled();

}  // namespace keel
