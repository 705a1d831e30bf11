#include "backends/cuda/device/graph.h"

namespace keel::cuda {
namespace {

constexpr std::string_view kAction = "build a CUDA graph";

}  // namespace

GraphBuilder::GraphBuilder(CUcontext context) : context_(context) {
  CUgraph graph = nullptr;
  check(driver().cuGraphCreate(&graph, 0), kAction);
  graph_ = owned(context, graph, driver().cuGraphDestroy);
}

void GraphBuilder::add_kernel(const Function& function, const CUlaunchConfig& config, const CUlaunchAttribute* cluster,
                              void** arguments) {
  const CUDA_KERNEL_NODE_PARAMS parameters{.func = function.handle,
                                           .gridDimX = config.gridDimX,
                                           .gridDimY = config.gridDimY,
                                           .gridDimZ = config.gridDimZ,
                                           .blockDimX = config.blockDimX,
                                           .blockDimY = config.blockDimY,
                                           .blockDimZ = config.blockDimZ,
                                           .sharedMemBytes = config.sharedMemBytes,
                                           .kernelParams = arguments};
  CUgraphNode node = nullptr;
  check(driver().cuGraphAddKernelNode(&node, graph_.get(), nullptr, 0, &parameters), kAction);
  if (cluster != nullptr) check(driver().cuGraphKernelNodeSetAttribute(node, cluster->id, &cluster->value), kAction);
  append(node, true, function.waits);
}

void GraphBuilder::add_copy(void* to, const void* from, int64_t bytes) {
  const CUDA_MEMCPY3D copy{.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                           .srcDevice = device_address(from),
                           .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                           .dstDevice = device_address(to),
                           .WidthInBytes = static_cast<size_t>(bytes),
                           .Height = 1,
                           .Depth = 1};
  CUgraphNode node = nullptr;
  check(driver().cuGraphAddMemcpyNode(&node, graph_.get(), nullptr, 0, &copy, context_), kAction);
  append(node, false, false);
}

void GraphBuilder::add_zero_fill(void* memory, int64_t bytes) {
  const CUDA_MEMSET_NODE_PARAMS fill{
      .dst = device_address(memory), .value = 0, .elementSize = 1, .width = static_cast<size_t>(bytes), .height = 1};
  CUgraphNode node = nullptr;
  check(driver().cuGraphAddMemsetNode(&node, graph_.get(), nullptr, 0, &fill, context_), kAction);
  append(node, false, false);
}

std::shared_ptr<CUgraphExec_st> GraphBuilder::instantiate() const {
  CUgraphExec executable = nullptr;
  check(driver().cuGraphInstantiateWithFlags(&executable, graph_.get(), 0), kAction);
  return owned(context_, executable, driver().cuGraphExecDestroy);
}

void GraphBuilder::append(CUgraphNode node, bool is_kernel, bool waits) {
  if (last_ != nullptr) {
    const CUgraphEdgeData early_start{.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                      .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    const CUgraphEdgeData* edge = last_is_kernel_ && waits ? &early_start : nullptr;
    check(driver().cuGraphAddDependencies_v2(graph_.get(), &last_, &node, edge, 1), kAction);
  }
  last_ = node;
  last_is_kernel_ = is_kernel;
}

}  // namespace keel::cuda
