// What the runtime needs from a back end: memory, an ordered queue of work, and kernels.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/dtype.h"
#include "base/function_ref.h"
#include "shape/dim.h"

namespace keel {

// Launches that were recorded once and can be queued again as one unit: a CUDA graph. Replays that are already
// queued still run if it is destroyed.
class Recording {
 public:
  virtual ~Recording() = default;
  // Queues them on the stream that recorded them.
  virtual void replay() = 0;
};

// A stream that the caller of the API owns.
struct CallersStream {
  void* handle = nullptr;
  uint64_t id = 0;            // unlike a handle, it never names two streams; not set during a capture
  bool is_capturing = false;  // its work goes into a graph of the caller's, and nothing may wait for it
};

// Work queued on a stream runs in order. One thread at a time uses a stream, between enter() and leave(). Nothing
// here allocates, except record() and the first transfer.
class Stream {
 public:
  virtual ~Stream() = default;

  // Prepare the calling thread (the CUDA context, the floating-point mode) and restore it.
  virtual void enter() = 0;
  virtual void leave() noexcept = 0;

  // As enter(), but until leave() launches, replays and copies go to the caller's stream. No transfer may be made.
  virtual void enter_on(const CallersStream& /*stream*/) { enter(); }
  // These ask about, and wait for, the work that was last queued in that way. They need no enter().
  [[nodiscard]] virtual bool has_finished() { return true; }
  virtual void finish() noexcept {}

  // The host memory may be reused as soon as this returns.
  virtual void upload(void* device, const void* host, int64_t bytes) = 0;
  // Waits for the queued work and for the copy.
  virtual void download(void* host, const void* device, int64_t bytes) = 0;
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  virtual void synchronize() = 0;

  // The code of a loop::Check that failed in finished work, or 0. Clears it. Any thread may call this.
  virtual uint32_t take_fault() = 0;

  // Records the launches that `work` queues, without running them. Only for a device that has DeviceInfo::records.
  virtual std::unique_ptr<Recording> record(FunctionRef<void()> work) = 0;
  // The same for `part(0)` to `part(count - 1)`, each of which may be revised later.
  virtual std::unique_ptr<Recording> record_parts(size_t count, FunctionRef<void(size_t)> part) {
    return record([&] {
      for (size_t index = 0; index < count; ++index) part(index);
    });
  }
  // Replaces one part by what `work` queues, in the replays that are queued from now on. Returns false if the two
  // differ in more than sizes and addresses; the recording must then be dropped.
  [[nodiscard]] virtual bool revise(Recording& /*recording*/, size_t /*part*/, FunctionRef<void()> /*work*/) {
    return false;
  }
  // Seconds that the device spends on what `work` queues.
  virtual double time(FunctionRef<void()> work) = 0;
};

// Holds a stream between enter() and leave().
class StreamScope {
 public:
  explicit StreamScope(Stream& stream) : stream_(stream) { stream_.enter(); }
  StreamScope(Stream& stream, const CallersStream& target) : stream_(stream) { stream_.enter_on(target); }
  ~StreamScope() { stream_.leave(); }
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;

 private:
  Stream& stream_;
};

struct DeviceInfo {
  std::string id;       // "cpu" or "cuda:0"
  std::string name;     // the processor, and the threads or compute capability
  std::string kernels;  // the instruction set or tier in use
  bool is_host = true;  // its memory is the host's
  bool records = false;
  int64_t cache_bytes = 0;  // of the last level; 0 if unknown
  bool has_tf32 = false;    // and bf16
};

// The best rates that probe kernels reach on a device.
struct Ceilings {
  double flops_per_second = 0;
  double bytes_per_second = 0;  // read plus written
};

// Thread-safe.
class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual const DeviceInfo& info() const = 0;
  // Uninitialised, aligned to at least 64 bytes, never null. It may outlive the Device object.
  virtual std::shared_ptr<void> allocate(int64_t bytes) = 0;
  // Host memory that the device copies to and from fastest; null if it has no such kind, or none is left.
  virtual std::shared_ptr<void> allocate_pinned(int64_t /*bytes*/) { return nullptr; }
  virtual std::unique_ptr<Stream> make_stream() = 0;
  // Describes the caller's stream to `work`, which may allocate and make streams even while a capture is under way.
  virtual void use_stream(void* handle, FunctionRef<void(const CallersStream&)> work) { work({.handle = handle}); }
  // Takes up to a second or so.
  virtual Ceilings measure_ceilings(Precision precision) = 0;
};

// A kernel with its sizes fixed. Addresses are not fixed: they may change from run to run.
class Launch {
 public:
  virtual ~Launch() = default;

  // The variant that was chosen for these sizes, for profiles.
  [[nodiscard]] virtual std::string name() const = 0;
  // Scratch memory on the device, aligned to 64 bytes. Its contents are undefined at the start of each run.
  [[nodiscard]] virtual int64_t workspace_bytes() const { return 0; }
  // Queues the work and allocates nothing. operations.h gives the order of the operands; an absent one is null.
  // Outputs overlap no input but one that they are tied to, and running twice gives the same result, except for a
  // combining scatter in place. One thread at a time uses a Launch, but for any of several equal steps. Work that is
  // queued must not need it any more.
  virtual void run(Stream& stream, std::span<void* const> operands, void* workspace) = 0;
};

// One operation, ready for every size. Immutable and shared between threads; it outlives its launches.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // Compiles and times nothing. Not called when the operation has no output elements (NonZero always has one).
  [[nodiscard]] virtual std::unique_ptr<Launch> bind(SymbolValues symbols) const = 0;
};

}  // namespace keel
