#include "tools/server/models/queue.h"

#include <algorithm>
#include <ranges>

namespace keelrt::server {
namespace {

bool have_like_rows(const Job& a, const Job& b) {
  return b.fits_batch &&
         std::ranges::equal(a.sources, b.sources, [](const Job::Source& first, const Job::Source& second) {
           return std::ranges::equal(first.input->shape | std::views::drop(1),
                                     second.input->shape | std::views::drop(1));
         });
}

}  // namespace

Queue::Queue(const Batching& batching, std::function<void(Job&)> on_expiry)
    : batching_(batching), on_expiry_(std::move(on_expiry)), expirer_([this] { expire(); }) {}

Queue::~Queue() {
  const std::scoped_lock lock(mutex_);
  is_ending_ = true;
  has_deadline_.notify_one();
}

const QueueRules& Queue::rules_of(uint64_t level) const {
  const auto found = batching_.rules_of_level.find(level);
  return found != batching_.rules_of_level.end() ? found->second : batching_.rules;
}

void Queue::insert(const std::shared_ptr<Job>& job) {
  const auto rank = [](const std::shared_ptr<Job>& each) { return std::pair(each->is_late, each->level); };
  waiting_.insert(std::ranges::upper_bound(waiting_, rank(job), {}, rank), job);
}

bool Queue::push(const std::shared_ptr<Job>& job) {
  const InferRequest& request = job->request;
  job->level =
      request.priority >= 1 && request.priority <= batching_.levels ? request.priority : batching_.default_level;
  const QueueRules& rules = rules_of(job->level);
  // A request may shorten its time, but not lengthen it.
  const bool is_sooner =
      request.timeout_microseconds > 0 && std::cmp_less(request.timeout_microseconds, rules.timeout.count());
  job->deadline = job->arrived + (is_sooner ? std::chrono::microseconds(request.timeout_microseconds) : rules.timeout);
  if (request.timeout_microseconds > 0 && !rules.keeps_late)
    job->answer_by = job->arrived + bounded(request.timeout_microseconds);
  {
    const std::scoped_lock lock(mutex_);
    if (is_closed_) return false;
    if (waiting_.size() >= rules.most_waiting &&
        std::cmp_greater_equal(std::ranges::count(waiting_, job->level, &Job::level), rules.most_waiting)) {
      refuse(Fault::Unavailable, "the queue of the model \"{}\" is full, with {} requests; try again later",
             request.model, rules.most_waiting);
    }
    insert(job);
    if (job->deadline < next_expiry_) {
      next_expiry_ = job->deadline;
      has_deadline_.notify_one();
    }
  }
  has_work_.notify_one();
  return true;
}

std::optional<Closing> Queue::choose(Jobs& jobs) const {
  const Job& first = *waiting_.front();
  jobs = {waiting_.front()};
  if (!batching_.merges) return Closing::Unbatched;
  if (!first.fits_batch) return first.rows > batching_.most_rows ? Closing::Full : Closing::OtherShapes;
  const auto is_preferred = [&](int64_t rows) { return std::ranges::count(batching_.preferred, rows) > 0; };
  int64_t rows = first.rows;
  size_t preferred_jobs = is_preferred(rows) ? 1 : 0;
  bool is_full = rows == batching_.most_rows;
  bool passed_over = false;
  for (auto next = waiting_.begin() + 1; next != waiting_.end() && !is_full; ++next) {
    if (!have_like_rows(first, **next)) {
      passed_over = true;
      continue;
    }
    is_full = rows + (*next)->rows >= batching_.most_rows;
    if (rows + (*next)->rows > batching_.most_rows) break;
    rows += (*next)->rows;
    jobs.push_back(*next);
    if (is_preferred(rows)) preferred_jobs = jobs.size();
  }
  if (rows == batching_.most_rows && preferred_jobs == jobs.size()) return Closing::Full;
  if (preferred_jobs > 0) {
    jobs.resize(preferred_jobs);
    return Closing::Preferred;
  }
  if (is_full) return Closing::Full;
  if (is_closed_) return Closing::Draining;
  if (passed_over) return Closing::OtherShapes;  // waiting would hold those up too
  if (batching_.delay.count() == 0) return Closing::NoneWaiting;
  if (Clock::now() >= first.arrived + batching_.delay) return Closing::Delay;
  return std::nullopt;
}

Batch Queue::take() {
  Batch batch;
  std::unique_lock lock(mutex_);
  while (true) {
    has_work_.wait(lock, [&] { return is_closed_ || !waiting_.empty(); });
    if (waiting_.empty()) return {};
    if (const std::optional<Closing> closing = choose(batch.jobs)) {
      batch.closing = *closing;
      break;
    }
    batch.jobs.clear();
    has_work_.wait_until(lock, waiting_.front()->arrived + batching_.delay);
  }
  for (const std::shared_ptr<Job>& job : batch.jobs) waiting_.erase(std::ranges::find(waiting_, job));
  if (!waiting_.empty()) has_work_.notify_one();
  return batch;
}

// Sleeps until the earliest deadline that it has heard of. That request has mostly been served by then, so under load
// it wakes about once for each length of the timeout.
void Queue::expire() {
  std::unique_lock lock(mutex_);
  while (!is_ending_) {
    const Clock::time_point now = Clock::now();
    if (now < next_expiry_) {
      has_deadline_.wait_until(lock, std::min(next_expiry_, now + std::chrono::hours(1)));
      continue;
    }
    Jobs expired;
    next_expiry_ = Clock::time_point::max();
    for (const std::shared_ptr<Job>& job : std::exchange(waiting_, {})) {
      if (job->deadline > now) {
        next_expiry_ = std::min(next_expiry_, job->deadline);
      } else if (rules_of(job->level).keeps_late) {
        job->is_late = true;
      } else {
        expired.push_back(job);
        continue;
      }
      insert(job);
    }
    has_work_.notify_one();
    lock.unlock();
    for (const std::shared_ptr<Job>& job : std::exchange(expired, {})) on_expiry_(*job);
    lock.lock();
  }
}

void Queue::close() {
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
  has_work_.notify_all();
}

size_t Queue::size() const {
  const std::scoped_lock lock(mutex_);
  return waiting_.size();
}

}  // namespace keelrt::server
