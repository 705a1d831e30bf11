// The constants that the plans of one model have on a GPU, and their large tables on the CPU. The branches of an If,
// further plans and pieces get the copy that is already there. Thread-safe.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <string_view>
#include <unordered_map>

#include "base/function_ref.h"
#include "plan/device.h"

namespace keel::compiler {

class UploadedWeights {
 public:
  // Device memory in use that holds these bytes, or else what `upload` makes and queues on the stream, which is
  // entered.
  std::shared_ptr<void> share(std::string_view bytes, Stream& stream, FunctionRef<std::shared_ptr<void>()> upload);

 private:
  struct Copy {
    std::weak_ptr<void> memory;
    size_t bytes = 0;
  };

  std::mutex mutex_;
  std::unordered_map<uint64_t, std::deque<Copy>> copies_;  // by a hash of samples; the oldest first
};

}  // namespace keel::compiler
