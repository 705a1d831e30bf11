// A feed's values as the library's tensors. Everything here needs the GIL.
#pragma once

#include <cstdint>
#include <vector>

#include "keelrt/values.hpp"
#include "python/engine.h"
#include "python/local_memory.h"

namespace keelrt::python {

// Whether a run follows the work that other libraries have queued on a shared tensor. A queued run does not.
enum class Sharers : std::uint8_t { Await, Ignore };

// Nothing, unless `value` is an array or a DeviceTensor that the session can use as it lies in memory.
std::optional<TensorView> view_for(const Session& session, const char* name, nb::handle value, bool writable,
                                   Sharers sharers);

// Holds the objects behind its views, whatever happens to the feed.
class Inputs {
 public:
  // `feed` is any mapping from names to values.
  Inputs(const Session& session, nb::handle feed, Sharers sharers = Sharers::Await);

  [[nodiscard]] std::span<const TensorView> views() const { return views_; }

 private:
  void add(const Session& session, nb::handle name, nb::handle value);
  std::optional<TensorView> view_of(const Session& session, const char* name, nb::handle value);

  Sharers sharers_;
  LocalMemory memory_;
  std::pmr::vector<TensorView> views_{memory_.resource()};
  std::vector<std::vector<int64_t>> long_shapes_;  // of the arrays that have too many axes for a view
  std::vector<nb::object> held_;
  std::vector<Value> values_;  // those that are not tensors of numbers
};

}  // namespace keelrt::python
