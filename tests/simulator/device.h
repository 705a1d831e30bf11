// A device in host memory that is as strict as a GPU: its addresses fault if the host uses them, fresh memory holds
// NaN, and a recording keeps the addresses that it was made with.
#pragma once

#include <functional>
#include <memory>

#include "plan/device.h"

namespace keel::simulator {

// Fails for an address that is not the device's. Null stays null.
void* host_address(const void* device_address);

// Work that a launch queues, to be done on the CPU's stream.
class Work {
 public:
  virtual ~Work() = default;
  virtual void run(Stream& cpu, std::span<void* const> operands, void* workspace) = 0;
};

// `stream` belongs to a simulated device.
void queue(Stream& stream, const std::shared_ptr<Work>& work, std::span<void* const> operands, void* workspace);

std::shared_ptr<Device> make_device(std::shared_ptr<Device> cpu);

}  // namespace keel::simulator
