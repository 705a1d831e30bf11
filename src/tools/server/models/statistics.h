// What a model has done since it was loaded, by Triton's definitions.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string_view>

#include "tools/server/settings.h"

namespace keelrt::server {

// Why a batch stopped growing.
enum class Closing : std::uint8_t { Unbatched, Full, Preferred, Delay, NoneWaiting, OtherShapes, Draining };
constexpr std::array<std::string_view, 7> kClosingNames{"unbatched",    "full",         "preferred_size", "delay",
                                                        "none_waiting", "other_shapes", "draining"};

// Triton's labels for the failures of requests.
enum class Failing : std::uint8_t { Rejected, Cancelled, Backend, Other };
constexpr std::array<std::string_view, 4> kFailingNames{"REJECTED", "CANCELED", "BACKEND", "OTHER"};

struct Tally {
  void add(Clock::duration time) {
    ++count;
    nanoseconds += std::chrono::nanoseconds(time).count();
  }

  uint64_t count = 0;
  uint64_t nanoseconds = 0;
};

// The three steps of one run. Each request of a batch is charged the whole of them.
struct RunTimes {
  Clock::duration input{}, infer{}, output{};
};

struct RunTallies {
  void add(const RunTimes& times) {
    input.add(times.input);
    infer.add(times.infer);
    output.add(times.output);
  }

  Tally input, infer, output;
};

struct Statistics {
  uint64_t last_inference_ms = 0;  // since 1970
  uint64_t rows = 0;
  uint64_t runs = 0;
  uint64_t waiting = 0;
  Tally success, failure, queue;
  RunTallies compute;
  std::map<int64_t, RunTallies> by_batch_size;
  std::array<uint64_t, kClosingNames.size()> closings{};
  std::array<uint64_t, kFailingNames.size()> failings{};
};

}  // namespace keelrt::server
