// The results that callbacks have given in the run on this thread. A plan may turn out, half-way, not to serve a run,
// and another then starts from the beginning. A callback may have effects, so its results are replayed.
#pragma once

#include "frontend/callback.h"

namespace keel {

class CallJournal {
 public:
  // One that is not on keeps nothing, and hides that of an outer run.
  CallJournal(bool is_on, ResultAllocator allocate);
  ~CallJournal();
  CallJournal(const CallJournal&) = delete;
  CallJournal& operator=(const CallJournal&) = delete;

  // Says that the run starts again. These two work without a journal too.
  static void rewind();
  // `may_start_again` is false where the run's last attempt has begun.
  static CallbackResults call(const CallbackKernel& kernel, std::span<const Tensor> inputs, bool may_start_again);

 private:
  struct Entry {
    const CallbackKernel* kernel = nullptr;
    CallbackResults results;
  };

  void record(const CallbackKernel& kernel, const CallbackResults& results);

  CallJournal* outer_;
  ResultAllocator allocate_;
  std::vector<Entry> entries_;
  size_t next_ = 0;
  int64_t room_;
};

}  // namespace keel
