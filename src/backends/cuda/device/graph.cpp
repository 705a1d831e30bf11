#include "backends/cuda/device/graph.h"

namespace keel::cuda {
namespace {

constexpr std::string_view kAction = "build a CUDA graph";

void append_bytes(std::vector<char>& bytes, const void* address, size_t size) {
  bytes.insert(bytes.end(), static_cast<const char*>(address), static_cast<const char*>(address) + size);
}

}  // namespace

GraphChain::GraphChain(CUcontext context) : context_(context) {
  CUgraph graph = nullptr;
  check(driver().cuGraphCreate(&graph, 0), kAction);
  graph_ = owned(context, graph, driver().cuGraphDestroy);
}

template <class... Values>
void GraphChain::describe(const Values&... values) {
  const std::array<uint64_t, sizeof...(Values)> words{values...};
  parameters_.clear();
  append_bytes(parameters_, words.data(), sizeof(words));
}

template <class Add, class Set>
void GraphChain::put(const Form& form, const Add& add, const Set& set) {
  if (revision_) {
    auto& [next, end, has_failed] = *revision_;
    has_failed = has_failed || next == end || nodes_[next].form != form;
    if (has_failed) return;
    Node& node = nodes_[next++];
    if (node.parameters == parameters_) return;
    node.parameters = parameters_;
    has_failed = set(node.handle) != CUDA_SUCCESS;
    return;
  }
  CUgraphNode node = nullptr;
  add(node);
  if (!nodes_.empty()) {
    const CUgraphEdgeData early_start{.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                      .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    const CUgraphEdgeData* edge = nodes_.back().form.kind == Kind::Kernel && form.waits ? &early_start : nullptr;
    check(driver().cuGraphAddDependencies_v2(graph_.get(), &nodes_.back().handle, &node, edge, 1), kAction);
  }
  nodes_.push_back({node, form, parameters_});
}

void GraphChain::add_kernel(const Function& function, const CUlaunchConfig& config, const CUlaunchAttribute* cluster,
                            const KernelArguments& arguments) {
  const CUDA_KERNEL_NODE_PARAMS kernel{.func = function.handle,
                                       .gridDimX = config.gridDimX,
                                       .gridDimY = config.gridDimY,
                                       .gridDimZ = config.gridDimZ,
                                       .blockDimX = config.blockDimX,
                                       .blockDimY = config.blockDimY,
                                       .blockDimZ = config.blockDimZ,
                                       .sharedMemBytes = config.sharedMemBytes,
                                       .kernelParams = const_cast<void**>(arguments.addresses.data())};
  describe(reinterpret_cast<uintptr_t>(kernel.func), kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ,
           kernel.blockDimX, kernel.blockDimY, kernel.blockDimZ, kernel.sharedMemBytes);
  for (size_t i = 0; i < arguments.sizes.size(); ++i)
    append_bytes(parameters_, arguments.addresses[i], arguments.sizes[i]);
  Form form{.kind = Kind::Kernel, .waits = function.waits};
  if (cluster != nullptr)
    form.cluster = {cluster->value.clusterDim.x, cluster->value.clusterDim.y, cluster->value.clusterDim.z};
  const auto add = [&](CUgraphNode& node) {
    check(driver().cuGraphAddKernelNode(&node, graph_.get(), nullptr, 0, &kernel), kAction);
    if (cluster != nullptr) check(driver().cuGraphKernelNodeSetAttribute(node, cluster->id, &cluster->value), kAction);
  };
  put(form, add,
      [&](CUgraphNode node) { return driver().cuGraphExecKernelNodeSetParams(executable_.get(), node, &kernel); });
}

void GraphChain::add_copy(void* to, const void* from, int64_t bytes) {
  const CUDA_MEMCPY3D copy{.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                           .srcDevice = device_address(from),
                           .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                           .dstDevice = device_address(to),
                           .WidthInBytes = static_cast<size_t>(bytes),
                           .Height = 1,
                           .Depth = 1};
  describe(copy.srcDevice, copy.dstDevice, copy.WidthInBytes);
  put(
      {.kind = Kind::Copy},
      [&](CUgraphNode& node) {
        check(driver().cuGraphAddMemcpyNode(&node, graph_.get(), nullptr, 0, &copy, context_), kAction);
      },
      [&](CUgraphNode node) {
        return driver().cuGraphExecMemcpyNodeSetParams(executable_.get(), node, &copy, context_);
      });
}

void GraphChain::add_zero_fill(void* memory, int64_t bytes) {
  const CUDA_MEMSET_NODE_PARAMS fill{
      .dst = device_address(memory), .value = 0, .elementSize = 1, .width = static_cast<size_t>(bytes), .height = 1};
  describe(fill.dst, fill.width);
  put(
      {.kind = Kind::Fill},
      [&](CUgraphNode& node) {
        check(driver().cuGraphAddMemsetNode(&node, graph_.get(), nullptr, 0, &fill, context_), kAction);
      },
      [&](CUgraphNode node) {
        return driver().cuGraphExecMemsetNodeSetParams(executable_.get(), node, &fill, context_);
      });
}

void GraphChain::instantiate() {
  CUgraphExec executable = nullptr;
  check(driver().cuGraphInstantiateWithFlags(&executable, graph_.get(), 0), kAction);
  executable_ = owned(context_, executable, driver().cuGraphExecDestroy);
  // Only revisions need these.
  if (part_ends_.empty()) {
    graph_ = nullptr;
    nodes_ = std::vector<Node>();
  }
}

void GraphChain::upload(CUstream stream) const { check(driver().cuGraphUpload(executable_.get(), stream), kAction); }

void GraphChain::launch(CUstream stream) const {
  check(driver().cuGraphLaunch(executable_.get(), stream), "launch a CUDA graph");
}

void GraphChain::begin_revision(size_t part) {
  revision_ = {part == 0 ? 0 : part_ends_[part - 1], part_ends_[part], false};
}

bool GraphChain::end_revision() {
  const bool has_replaced = revision_ && !revision_->has_failed && revision_->next == revision_->end;
  revision_.reset();
  return has_replaced;
}

}  // namespace keel::cuda
