// The CPU as a Device, and what its kernels share. A stream does its work at once, on the calling thread and the pool.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "backends/cpu/kernels/table.h"
#include "base/checked.h"
#include "base/thread_pool.h"
#include "os/cpu.h"
#include "plan/device.h"

namespace keel::cpu {

struct AttentionTable;
struct BlockwiseTable;
struct ElementTable;
struct IntegerTable;
struct RecurrentTable;
class WeightPool;

// What a kernel is planned for.
struct Machine {
  const KernelTable* kernels = nullptr;
  const ElementTable* elements = nullptr;
  const IntegerTable* integers = nullptr;
  const BlockwiseTable* blockwise = nullptr;
  const AttentionTable* attention = nullptr;
  const RecurrentTable* recurrent = nullptr;
  int threads = 1;
  bool spins = true;
  int64_t level1_bytes = 0;
  int64_t level2_bytes = 0;
  WeightPool* weights = nullptr;  // only while kernels are made

  // How many threads a job of about that many cycles keeps busy for longer than it takes to reach them.
  [[nodiscard]] int threads_for(double cycles) const;
};

std::shared_ptr<Device> make_device(const Machine& machine, const std::string& instruction_set);

// One run of a launch.
struct Call {
  ThreadTeam& team;
  std::atomic<uint32_t>& fault;
  std::span<void* const> operands;
  std::byte* workspace;

  template <class T>
  [[nodiscard]] T* operand(size_t index) const {
    return static_cast<T*>(operands[index]);
  }
  template <class T>
  [[nodiscard]] T* scratch(int64_t byte_offset) const {
    return reinterpret_cast<T*>(workspace + byte_offset);
  }
};

std::unique_ptr<Launch> launch_of(std::string name, int64_t workspace_bytes, std::function<void(const Call&)> run);
std::unique_ptr<Kernel> kernel_of(std::function<std::unique_ptr<Launch>(SymbolValues)> bind);
// Runs a launch that launch_of() made, as a part of another.
void run_within(const Launch& launch, const Call& call);

// Lays out arrays one after another, each on its own cache lines.
class ScratchLayout {
 public:
  // Returns the array's offset in bytes.
  template <class T>
  int64_t add(int64_t count) {
    const int64_t offset = bytes_;
    bytes_ = checked_add(bytes_, checked_add(checked_mul(count, sizeof(T)), 63) / 64 * 64);
    return offset;
  }
  [[nodiscard]] int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

// Shares items of equal cost between threads, in ranges.
class Split {
 public:
  Split(const Machine& machine, int64_t items, double cycles_per_item);

  [[nodiscard]] int threads() const { return threads_; }
  // Calls `work(first, end, seat)`.
  void run(ThreadTeam& team, FunctionRef<void(int64_t, int64_t, int)> work) const;

 private:
  int64_t items_;
  int threads_;
  int64_t range_;
};

void copy_bytes(const Machine& machine, ThreadTeam& team, void* to, const void* from, int64_t bytes);

// Indices [first, first + count).
struct Interval {
  int64_t first = 0;
  int64_t count = 0;

  [[nodiscard]] int64_t end() const { return first + count; }
};

// The size of the parts when `total` is cut evenly into parts of at most `limit`, rounded up to a multiple of `unit`.
constexpr int64_t even_part(int64_t total, int64_t limit, int64_t unit = 1) {
  return total == 0 ? unit : round_up(ceil_div(total, ceil_div(total, limit)), unit);
}

// Part `index` of [0, total), cut into parts of `size`.
inline Interval part_of(int64_t total, int64_t size, int64_t index) {
  return {index * size, std::min(size, total - (index * size))};
}

// Null stays null.
inline const float* advanced(const float* optional, int64_t count) {
  return optional != nullptr ? optional + count : nullptr;
}

// kZeroBytes of zeros, which stand in for padding.
constexpr int64_t kZeroBytes = 16384;
const std::byte* zeros();

}  // namespace keel::cpu
