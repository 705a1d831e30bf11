// The nodes of one model that call back into the caller's code, and their kernels. Every plan and piece shares those,
// so a kernel's state does not depend on which of them serves a run.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <string>

#include "frontend/callback.h"
#include "onnx/format/model.h"

namespace keel::onnx {

// `input_types` has 0 for an input that is left out. `outputs` have the types that the model declares, or 0.
using KernelMaker = std::function<std::unique_ptr<CallbackKernel>(
    const NodeProto& node, std::span<const int64_t> input_types, std::vector<CallbackOutput> outputs)>;

// Thread-safe, once every node has been added.
class Callbacks {
 public:
  // What a graph says about one output of a node.
  struct Use {
    Declaration declared;
    bool by_node = false;
    bool by_graph = false;
  };

  void add(const NodeProto& node, std::vector<Use> uses, KernelMaker make);
  [[nodiscard]] const std::vector<Use>& uses_of(const NodeProto& node) const;
  // Makes it at the first request. In a function, `node` has the attributes that it takes from the call.
  std::shared_ptr<const CallbackKernel> kernel_for(const NodeProto& node, const std::vector<int64_t>& input_types);

  // `callbacks` may be null.
  friend bool calls_back(const Callbacks* callbacks, const NodeProto& node);

 private:
  struct Site {
    std::vector<Use> uses;
    KernelMaker make;
    bool takes_arguments = false;
    std::map<std::pair<std::vector<int64_t>, std::string>, std::shared_ptr<const CallbackKernel>> kernels;
  };

  // A node is known by where its op_type lies in the model's bytes, which holds for copies of it too.
  std::map<const char*, Site> sites_;
  std::mutex mutex_;
};

bool calls_back(const Callbacks* callbacks, const NodeProto& node);

// As plans and profiles show it after "host ".
std::string callback_step_name(const NodeProto& node);

}  // namespace keel::onnx
