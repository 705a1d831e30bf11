#include "tools/perf/load.h"

#include <random>

#include "os/threads.h"

namespace keelrt::perf {
namespace {

// A thread that gets no replies checks this often whether it should stop.
constexpr auto kTick = std::chrono::milliseconds(20);

int64_t most_in_flight(const LoadArguments& arguments, Level level) {
  return level.is_rate ? arguments.most_outstanding : static_cast<int64_t>(level.value);
}

// One thread drives tens of thousands of small requests a second; more are for copying large ones.
int threads_for(const LoadArguments& arguments, Level level) {
  const int most =
      arguments.most_threads > 0 ? arguments.most_threads : std::clamp(keel::os::usable_threads() / 4, 1, 8);
  return static_cast<int>(std::min<int64_t>(most, most_in_flight(arguments, level)));
}

// The times of one thread's sends. They never slip: after a delay, the sends that were missed are due at once.
class Schedule {
 public:
  Schedule(double rate, bool is_poisson, int thread, int threads)
      : gap_(threads / rate), is_poisson_(is_poisson), random_(thread), elapsed_(is_poisson ? draw() : thread / rate) {}

  [[nodiscard]] Clock::time_point next() const { return start_ + duration_of(elapsed_); }
  void advance() { elapsed_ += is_poisson_ ? draw() : gap_; }

 private:
  double draw() { return std::exponential_distribution<double>(1 / gap_)(random_); }

  Clock::time_point start_ = Clock::now();
  double gap_;
  bool is_poisson_;
  std::mt19937_64 random_;
  double elapsed_;
};

}  // namespace

void Window::add(const Window& other) {
  seconds += other.seconds;
  replies.insert(replies.end(), other.replies.begin(), other.replies.end());
  sends += other.sends;
  late_sends += other.late_sends;
  worst_lateness = std::max(worst_lateness, other.worst_lateness);
}

Load::Load(const LoadPlan& plan, Level level, int64_t count)
    : plan_(plan), level_(level), count_(count), thread_count_(threads_for(plan.arguments, level)) {
  const auto run = [this](int thread) {
    const Clock::time_point start = Clock::now();
    std::exception_ptr failure;
    try {
      drive(thread);
    } catch (...) {
      failure = std::current_exception();
    }
    const std::scoped_lock lock(mutex_);
    if (!failure_) failure_ = failure;
    ++ended_threads_;
    busiest_share_ = std::max(busiest_share_, keel::os::thread_cpu_seconds() / seconds_of(Clock::now() - start));
  };
  try {
    for (int thread = 0; thread < thread_count_; ++thread) threads_.emplace_back(run, thread);
  } catch (...) {
    is_abandoned_ = true;
    throw;
  }
}

size_t Load::replies_in_window() const {
  const std::scoped_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  return window_.replies.size();
}

bool Load::has_ended() const {
  const std::scoped_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  return ended_threads_ == thread_count_;
}

Window Load::take_window() {
  const bool is_last = has_ended();
  const std::scoped_lock lock(mutex_);
  const Clock::time_point end = is_last ? last_end_ : Clock::now();
  window_.seconds = seconds_of(end - std::exchange(window_start_, end));
  return std::exchange(window_, {});
}

bool Load::may_send() { return !is_stopping_ && (count_ == 0 || claimed_ < count_); }

void Load::publish(Window& news) {
  const std::scoped_lock lock(mutex_);
  window_.add(news);
  if (!news.replies.empty()) last_end_ = Clock::now();
  news.replies.clear();
  news = {.replies = std::move(news.replies)};
}

void Load::drive(int thread) {
  const std::unique_ptr<Sender> sender = plan_.client.make_sender();
  const int64_t room = (most_in_flight(plan_.arguments, level_) + thread) / thread_count_;
  Schedule schedule(level_.value, plan_.arguments.distribution == "poisson", thread, thread_count_);
  Window news;
  int64_t in_flight = 0;
  Clock::time_point tick;
  Clock::time_point quiet_since;
  while (!is_abandoned_ && (in_flight > 0 || may_send())) {
    const Clock::time_point now = Clock::now();
    if (in_flight == 0 || !news.replies.empty()) quiet_since = now;
    if (now - quiet_since > plan_.timeout) reject("the server gave no reply in {:g} s", seconds_of(plan_.timeout));
    in_flight -= std::ssize(news.replies);
    while (in_flight < room && may_send() && (!level_.is_rate || schedule.next() <= now)) {
      const int64_t number = claimed_++;
      if (count_ > 0 && number >= count_) break;
      if (level_.is_rate) {
        const double lateness = seconds_of(Clock::now() - schedule.next());
        news.late_sends += lateness >= kLateSeconds ? 1 : 0;
        news.worst_lateness = std::max(news.worst_lateness, lateness);
        schedule.advance();
      }
      sender->send(number % plan_.request_kinds);
      ++in_flight;
      ++news.sends;
    }
    publish(news);
    if (tick <= now) tick = now + kTick;
    const bool awaits_time = level_.is_rate && in_flight < room && may_send();
    sender->wait(awaits_time ? std::min(tick, schedule.next()) : tick, news.replies);
  }
}

}  // namespace keelrt::perf
