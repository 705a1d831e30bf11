#include "frontend/call_journal.h"

#include <utility>

#include "os/memory.h"

namespace keel {
namespace {

// A loop may call without end. The calls past this many bytes of results are made again.
constexpr int64_t kMostBytes = int64_t{64} << 20;

thread_local CallJournal* current_journal = nullptr;

}  // namespace

CallJournal::CallJournal(bool is_on, ResultAllocator allocate)
    : outer_(std::exchange(current_journal, this)), allocate_(std::move(allocate)), room_(is_on ? kMostBytes : -1) {}

CallJournal::~CallJournal() { current_journal = outer_; }

void CallJournal::rewind() {
  if (current_journal != nullptr) current_journal->next_ = 0;
}

CallbackResults CallJournal::call(const CallbackKernel& kernel, std::span<const Tensor> inputs, bool may_start_again) {
  CallJournal* const journal = current_journal;
  if (journal != nullptr && journal->next_ < journal->entries_.size()) {
    if (journal->entries_[journal->next_].kernel == &kernel) return journal->entries_[journal->next_++].results;
    // Rounding has sent this plan down another branch.
    journal->entries_.resize(journal->next_);
  }
  const CallJournal hidden(false, os::allocate);
  CallbackResults results = kernel.run(inputs, journal != nullptr ? journal->allocate_ : hidden.allocate_);
  if (journal != nullptr && may_start_again) journal->record(kernel, results);
  return results;
}

void CallJournal::record(const CallbackKernel& kernel, const CallbackResults& results) {
  constexpr int64_t kOverhead = 256;
  if (room_ < 0) return;
  // The call that fills the journal is kept too, so that one large result is never computed twice.
  room_ -= kOverhead;
  for (const Tensor& result : results) room_ -= kOverhead + std::ssize(result.bytes());
  entries_.push_back({&kernel, results});
  next_ = entries_.size();
}

}  // namespace keel
