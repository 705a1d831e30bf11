// Inference over HTTP: JSON, followed by the tensors of the binary extension.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "tools/kserve/http_message.h"
#include "tools/kserve/inference.h"

namespace keelrt::server {

// `json_bytes` is the Inference-Header-Content-Length. The inputs borrow from `body`. A refusal names the line.
InferRequest read_json_request(std::string_view body, std::optional<size_t> json_bytes);

// Takes the contents of the binary outputs.
HttpResponse write_json_response(const InferRequest& request, std::span<Output> outputs);

}  // namespace keelrt::server
