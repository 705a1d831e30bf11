// A CUDA graph that is one chain of work, and whose nodes can be given other parameters once it is instantiated.
//
// Nodes are added directly instead of being captured from a stream, because a capture is broken by any other thread
// of the program that synchronises the device.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backends/cuda/device/gpu.h"

namespace keel::cuda {

// The address and the size of each argument of a kernel.
struct KernelArguments {
  std::span<const void* const> addresses;
  std::span<const size_t> sizes;
};

// The context must be current.
class GraphChain {
 public:
  explicit GraphChain(CUcontext context);

  // These append a node, or during a revision replace the next one. `cluster` is the launch's cluster attribute, or
  // null.
  void add_kernel(const Function& function, const CUlaunchConfig& config, const CUlaunchAttribute* cluster,
                  const KernelArguments& arguments);
  void add_copy(void* to, const void* from, int64_t bytes);
  void add_zero_fill(void* memory, int64_t bytes);
  // The nodes since the last call are a part, which can be revised.
  void end_part() { part_ends_.push_back(nodes_.size()); }

  void instantiate();
  // Does now what the first launch would have to.
  void upload(CUstream stream) const;
  void launch(CUstream stream) const;

  void begin_revision(size_t part);
  // False if the nodes that were given could not replace those of the part, one for one.
  [[nodiscard]] bool end_revision();

 private:
  enum class Kind : std::uint8_t { Kernel, Copy, Fill };

  // What a revision cannot change.
  struct Form {
    Kind kind = Kind::Kernel;
    bool waits = false;
    std::array<unsigned, 3> cluster{};

    bool operator==(const Form&) const = default;
  };

  struct Node {
    CUgraphNode handle = nullptr;
    Form form;
    std::vector<char> parameters;  // to compare with, since the driver is slow to set even those that it has
  };

  struct Revision {
    size_t next;
    size_t end;
    bool has_failed;
  };

  template <class Add, class Set>
  void put(const Form& form, const Add& add, const Set& set);
  template <class... Values>
  void describe(const Values&... values);

  CUcontext context_;
  std::shared_ptr<CUgraph_st> graph_;
  std::shared_ptr<CUgraphExec_st> executable_;
  std::vector<Node> nodes_;
  std::vector<size_t> part_ends_;
  std::vector<char> parameters_;  // of the node that is being put
  std::optional<Revision> revision_;
};

}  // namespace keel::cuda
