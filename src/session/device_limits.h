// What a device can do at best, and what it costs to make it do nothing.
#pragma once

#include <memory>

#include "keelrt/explain.h"
#include "session/session.h"

namespace keel::session {

// The least work that the session's device can be given: a kernel that stores one number.
class EmptyKernel {
 public:
  explicit EmptyKernel(const Session& session);

  void launch(Stream& stream);

 private:
  std::unique_ptr<Kernel> kernel_;
  std::unique_ptr<Launch> launch_;
  std::shared_ptr<void> output_;
  std::shared_ptr<void> workspace_;
};

KeelrtDeviceLimits measure_limits(const Session& session);

}  // namespace keel::session
