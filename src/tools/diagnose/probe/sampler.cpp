#include "tools/diagnose/probe/sampler.h"

#include <condition_variable>
#include <mutex>
#include <thread>

#include "tools/diagnose/probe/job_meter.h"
#include "tools/diagnose/probe/recorded.h"

namespace keelrt::diagnose {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kMostSamples = 4096;
// Odd, so that thinning the samples keeps the same share of full ones.
constexpr int kFullEvery = 5;

}  // namespace

class Sampler::Worker {
 public:
  explicit Worker(SamplerOptions options) : options_(std::move(options)), recorded_(recorded<Samples>("samples")) {
    take(true);
    thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  }

  Samples stop() {
    thread_ = {};
    if (failure_) std::rethrow_exception(failure_);
    take(true);
    return recorded_.value_or(std::move(samples_));
  }

 private:
  void run(const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any alarm;
    std::unique_lock lock(mutex);
    try {
      for (int count = 1; !alarm.wait_for(lock, stop, options_.period, [&] { return stop.stop_requested(); });
           ++count) {
        take(count % kFullEvery == 0);
        if (samples_.size() >= kMostSamples) thin();
      }
    } catch (...) {
      failure_ = std::current_exception();
    }
  }

  void take(bool full) {
    Sample sample;
    for (const int index : options_.gpus) sample.gpus.push_back(sample_gpu(index, full));
    std::vector<keel::os::ProcessState> tree = keel::os::read_process_tree(options_.process);
    if (options_.only_descendants && !tree.empty()) tree[0] = {.children_seconds = tree[0].children_seconds};
    sample.job = meter_.add(tree);
    sample.host = keel::os::read_host_counters();
    sample.seconds = std::chrono::duration<double>(Clock::now() - start_).count();
    samples_.push_back(std::move(sample));
    if (options_.on_sample) options_.on_sample(tree);
  }

  void thin() {
    for (size_t kept = 1; 2 * kept < samples_.size(); ++kept) samples_[kept] = std::move(samples_[2 * kept]);
    samples_.resize(samples_.size() / 2);
    options_.period *= 2;
  }

  SamplerOptions options_;
  std::optional<Samples> recorded_;
  Clock::time_point start_ = Clock::now();
  JobMeter meter_;
  Samples samples_;
  std::exception_ptr failure_;
  std::jthread thread_;  // last, so that it ends first
};

Sampler::Sampler(SamplerOptions options) : worker_(std::make_unique<Worker>(std::move(options))) {}
Sampler::~Sampler() = default;
Samples Sampler::stop() { return worker_->stop(); }

}  // namespace keelrt::diagnose
