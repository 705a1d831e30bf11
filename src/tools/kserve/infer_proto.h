// Inference over gRPC.
#pragma once

#include <span>

#include "protocol/infer.pb.h"
#include "tools/kserve/inference.h"

namespace keelrt::server {

// The inputs borrow from `message`.
InferRequest read_proto_request(const inference::ModelInferRequest& message);

// Takes the outputs' contents.
void write_proto_response(const InferRequest& request, std::span<Output> outputs,
                          inference::ModelInferResponse& message);

}  // namespace keelrt::server
