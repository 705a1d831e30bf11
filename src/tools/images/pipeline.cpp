#include "tools/images/pipeline.h"

#include <condition_variable>
#include <cstring>
#include <thread>

#include "base/checked.h"
#include "os/path.h"
#include "os/threads.h"
#include "tools/common/stopwatch.h"
#include "tools/common/text.h"

namespace keelrt::tools::images {
namespace {

// A file is read whole.
constexpr int64_t kMostFileBytes = int64_t{1} << 30;

// On a GPU there are three runners, so that one computes while another copies and a third formats its rows.
int runners_for(const Job& job) { return job.is_on_gpu ? 3 : 1; }

struct Batch {
  std::optional<Tensor> pixels;
  std::vector<ImageOutcome> images;
  Rows rows;
  int64_t prepared = 0;
  bool has_rows = false;
};

// Adds the time that it lives to a sum.
class Timed {
 public:
  explicit Timed(double& seconds) : seconds_(seconds) {}
  ~Timed() { seconds_ += watch_.milliseconds() / 1e3; }
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;

 private:
  double& seconds_;
  Stopwatch watch_;
};

bool is_machines_fault(const keel::Error& error, const std::filesystem::path& image) {
  if (error.code() != keel::ErrorCode::NoSuchFile) return error.code() != keel::ErrorCode::InvalidArgument;
  // An unmounted disk leaves no folder, or an empty one.
  std::error_code is_gone;
  return std::filesystem::is_empty(keel::os::system_path(image.parent_path()), is_gone) || is_gone;
}

// Images and batches are counted from where the job resumes.
class Pipeline {
 public:
  Pipeline(const Job& job, Results& results)
      : job_(job),
        results_(results),
        names_(results.remaining()),
        batch_count_(keel::ceil_div(std::ssize(names_), job.batch)),
        // The ring has a batch for each runner and the writer, and enough more that no worker waits for another's slow
        // image.
        ring_(std::min(batch_count_, runners_for(job) + 2 + keel::ceil_div(2 * job.workers, job.batch))) {
    for (Batch& batch : ring_) {
      KeelrtTensor tensor = view_of(nullptr, std::max(job.batch, job.fixed_batch)).raw();
      tensor.data = nullptr;
      detail::check(keelrt_tensor_allocate_pinned(job.engine.raw(), &tensor));
      batch.pixels.emplace(tensor);
      batch.images.resize(job.batch);
    }
  }

  StageTimes run(keel::FunctionRef<void(std::span<const ImageOutcome>)> watch) {
    times_.workers = static_cast<int>(std::clamp<int64_t>(std::ssize(names_), 1, job_.workers));
    times_.runners = runners_for(job_);
    const Stopwatch stopwatch;
    std::vector<std::jthread> threads;
    const auto start = [&](int count, void (Pipeline::*stage)()) {
      while (count-- > 0) threads.emplace_back([this, stage] { guarded([&] { (this->*stage)(); }); });
    };
    guarded([&] {
      start(1, &Pipeline::write);
      start(times_.runners, &Pipeline::infer);
      start(times_.workers, &Pipeline::prepare);
      for (bool has_ended = false; !has_ended;) {
        std::unique_lock lock(mutex_);
        has_ended =
            ended_.wait_for(lock, std::chrono::milliseconds(100), [&] { return failure_ || written_ == batch_count_; });
        const std::vector<ImageOutcome> failed = std::exchange(failed_, {});
        lock.unlock();
        watch(failed);
      }
    });
    threads.clear();
    if (failure_) std::rethrow_exception(failure_);
    times_.whole_job = stopwatch.milliseconds() / 1e3;
    return times_;
  }

 private:
  [[nodiscard]] TensorView view_of(void* pixels, int64_t count) const {
    const Preparation& each = job_.preparation;
    const size_t bytes = pixels != nullptr ? count * each.bytes() : 0;
    return {nullptr, DType::UInt8, {count, each.crop.height, each.crop.width, each.channels}, pixels, bytes};
  }

  Batch& batch_at(int64_t number) { return ring_[number % ring_.size()]; }
  [[nodiscard]] int64_t size_at(int64_t number) const {
    return std::min(job_.batch, std::ssize(names_) - number * job_.batch);
  }
  [[nodiscard]] bool is_in_ring(int64_t number) const { return number < written_ + std::ssize(ring_); }

  // The first failure stops every stage.
  void guarded(keel::FunctionRef<void()> work) {
    try {
      work();
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      if (!failure_) failure_ = std::current_exception();
      for (std::condition_variable* signal : {&freed_, &filled_, &formatted_, &ended_}) signal->notify_all();
    }
  }

  // False if the job has failed.
  bool wait(std::condition_variable& signal, std::unique_lock<std::mutex>& lock, keel::FunctionRef<bool()> is_ready) {
    signal.wait(lock, [&] { return failure_ || is_ready(); });
    return !failure_;
  }

  void prepare_image(int64_t index, Preparer& preparer, std::string& file, StageTimes& times) {
    Batch& batch = batch_at(index / job_.batch);
    ImageOutcome& image = batch.images[index % job_.batch] = {names_[index]};
    auto* pixels = static_cast<uint8_t*>(batch.pixels->data()) + index % job_.batch * job_.preparation.bytes();
    try {
      std::optional<Timed> timed(std::in_place, times.reading);
      keel::os::read_plain_file(job_.folder.root / image.name, kMostFileBytes, file, image.stamp);
      times.bytes_read += static_cast<double>(file.size());
      timed.emplace(times.decoding);
      preparer.decode(file);
      timed.emplace(times.resizing);
      preparer.resize_into(pixels);
      if (job_.preparation.letterboxes) image.placement = preparer.placement();
    } catch (const keel::Error& error) {
      if (is_machines_fault(error, job_.folder.root / image.name)) {
        throw JobStopped(formatted("{}: {}. The job has stopped; once that is mended, run it again to go on",
                                   (job_.folder.root / image.name).string(), error.what()));
      }
      image.error = error.what();
      std::memset(pixels, 0, job_.preparation.bytes());
    }
    preparer.release();
  }

  void prepare() {
    Preparer preparer(job_.preparation, budget_);
    std::string file;
    StageTimes own;
    std::unique_lock lock(mutex_);
    while (next_image_ < std::ssize(names_)) {
      const int64_t index = next_image_++;
      const int64_t number = index / job_.batch;
      if (!wait(freed_, lock, [&] { return is_in_ring(number); })) return;
      lock.unlock();
      prepare_image(index, preparer, file, own);
      lock.lock();
      if (++batch_at(number).prepared == size_at(number)) filled_.notify_all();
    }
    times_.reading += own.reading;
    times_.decoding += own.decoding;
    times_.resizing += own.resizing;
    times_.bytes_read += own.bytes_read;
    times_.preparing_on_cpu += keel::os::thread_cpu_seconds();
  }

  std::vector<Tensor> run_model(const Batch& batch, int64_t images, int64_t count) {
    auto* pixels = static_cast<uint8_t*>(batch.pixels->data());
    // A short batch is filled with copies of an image. Zeros would change a scale or a mean that the model takes over
    // the batch.
    const int64_t bytes = job_.preparation.bytes();
    for (int64_t row = images; row < count; ++row) std::memcpy(pixels + row * bytes, pixels, bytes);
    return job_.engine.run({view_of(pixels, count)}, job_.outputs);
  }

  void infer() {
    std::unique_lock lock(mutex_);
    while (next_batch_ < batch_count_) {
      const int64_t number = next_batch_++;
      const int64_t images = size_at(number);
      const int64_t count = std::max(images, job_.fixed_batch);
      Batch& batch = batch_at(number);
      if (!wait(filled_, lock, [&] { return is_in_ring(number) && batch.prepared == images; })) return;
      if (runs_under_way_++ == 0) running_.emplace(times_.running);
      lock.unlock();
      const std::vector<Tensor> outputs = run_model(batch, images, count);
      lock.lock();
      if (--runs_under_way_ == 0) running_.reset();
      lock.unlock();
      const Stopwatch stopwatch;
      job_.format.fill(batch.rows, std::span(batch.images).first(images), outputs, count);
      lock.lock();
      times_.formatting += stopwatch.milliseconds() / 1e3;
      batch.has_rows = true;
      formatted_.notify_one();
    }
  }

  void write() {
    std::unique_lock lock(mutex_);
    while (written_ < batch_count_) {
      Batch& batch = batch_at(written_);
      const std::span images = std::span(batch.images).first(size_at(written_));
      if (!wait(formatted_, lock, [&] { return batch.has_rows; })) return;
      lock.unlock();
      {
        const Timed timed(times_.writing);
        results_.add(images, batch.rows);
      }
      lock.lock();
      std::ranges::copy_if(images, std::back_inserter(failed_), [](const auto& each) { return !each.error.empty(); });
      batch.prepared = 0;
      batch.has_rows = false;
      ++written_;
      freed_.notify_all();
    }
    ended_.notify_one();
  }

  const Job& job_;
  Results& results_;
  std::span<const std::string_view> names_;
  int64_t batch_count_;
  std::vector<Batch> ring_;
  PixelBudget budget_;

  std::mutex mutex_;
  std::condition_variable freed_, filled_, formatted_, ended_;
  int64_t next_image_ = 0;
  int64_t next_batch_ = 0;
  int64_t written_ = 0;  // batches
  std::vector<ImageOutcome> failed_;
  std::exception_ptr failure_;
  StageTimes times_;
  int runs_under_way_ = 0;
  std::optional<Timed> running_;
};

}  // namespace

StageTimes run_pipeline(const Job& job, Results& results,
                        keel::FunctionRef<void(std::span<const ImageOutcome>)> watch) {
  return Pipeline(job, results).run(watch);
}

}  // namespace keelrt::tools::images
