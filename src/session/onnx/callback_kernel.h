// A caller's callback as the kernel of one node.
#pragma once

#include "onnx/import/callbacks.h"
#include "session/operator_call.h"

namespace keel::session {

// As a node's is written.
std::string_view domain_of(const KeelrtCallback& callback);

// The maker keeps what it needs of the model.
onnx::KernelMaker kernel_maker(const KeelrtCallback& callback, const onnx::Model& model, CallThreads threads);

}  // namespace keel::session
