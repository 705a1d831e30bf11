// Takes any bytes as what a client or a repository gives the server; the first byte says which. The only failure
// allowed is a refusal that blames them, and where the network cuts a request must make no difference.
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "protocol/grpc_service.pb.h"
#include "tools/kserve/infer_json.h"
#include "tools/kserve/infer_proto.h"
#include "tools/kserve/message_bounds.h"
#include "tools/kserve/message_json.h"

namespace keelrt::server {
namespace {

constexpr size_t kMostBytes = size_t{1} << 16;

void require(bool condition) {
  if (!condition) std::abort();
}

// Answers each input with itself, as a model would that the request suits.
std::vector<Output> echo(InferRequest& request) {
  std::vector<Output> outputs;
  request.outputs.resize(request.inputs.size());
  for (const Input& input : request.inputs) {
    const size_t count = element_count(input.shape);
    const std::string contents(input.contents());
    if (input.type->is_bytes()) split_elements(contents, count);
    if (!input.type->is_bytes() && contents.size() != count * input.type->size()) reject("it suits no model");
    outputs.push_back({input.type, input.shape, contents, contents.size()});
  }
  return outputs;
}

void take_json(std::string_view body, std::optional<size_t> json_bytes) {
  InferRequest request = read_json_request(body, json_bytes);
  if (request.is_raw) return;
  for (const Input& input : request.inputs) {
    if (input.decoded && !input.type->is_bytes())
      require(input.decoded->size() == element_count(input.shape) * input.type->size());
  }
  std::vector<Output> outputs = echo(request);
  const std::string json = write_json_response(request, outputs).body;
  require(nlohmann::json::accept(json) || json.find("NaN") != std::string::npos ||
          json.find("Infinity") != std::string::npos);
}

// Nothing if the bytes are not a whole request.
std::optional<HttpRequest> parse_http(std::string_view bytes, size_t piece) {
  HttpParser parser(kMostBytes);
  std::string unread;
  try {
    while (!parser.is_done()) {
      const size_t used = unread.empty() ? 0 : parser.feed(unread);
      unread.erase(0, used);
      if (used > 0) continue;
      if (bytes.empty()) return std::nullopt;
      unread += bytes.substr(0, piece);
      bytes.remove_prefix(std::min(piece, bytes.size()));
    }
  } catch (const Refusal&) {
    return std::nullopt;
  }
  return parser.request();
}

void take_http(std::string_view bytes) {
  std::optional<HttpRequest> request = parse_http(bytes, bytes.size());
  const std::optional<HttpRequest> cut = parse_http(bytes, 1 + (bytes.size() % 7));
  require(request.has_value() == cut.has_value());
  if (!request) return;
  require(request->path() == cut->path() && request->body == cut->body && request->json_bytes == cut->json_bytes);
  request->decompress(kMostBytes);
  take_json(request->body, request->json_bytes);
}

void take_grpc(std::string_view bytes) {
  inference::ModelInferRequest message;
  constexpr int kMostParts = 40;
  google::protobuf::io::ArrayInputStream stream(bytes.data(), static_cast<int>(bytes.size()), 7);
  check_parts(stream, *message.GetDescriptor(), kMostParts);
  if (!message.ParseFromString(bytes)) return;
  require(message.inputs_size() + message.outputs_size() + message.raw_input_contents_size() <= kMostParts);
  InferRequest request = read_proto_request(message);
  std::vector<Output> outputs = echo(request);
  inference::ModelInferResponse response;
  write_proto_response(request, outputs, response);
  require(inference::ModelInferResponse().ParseFromString(response.SerializeAsString()));
}

void take_call(std::string_view bytes) {
  inference::CudaSharedMemoryRegisterRequest message;
  fill_from_json(parse_json_object(bytes), message);
}

void take_config(std::string_view bytes) {
  inference::ModelConfig config;
  parse_text_format(bytes, config);
  require(!json_of(config).dump().empty());
}

}  // namespace
}  // namespace keelrt::server

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace keelrt::server;
  if (size == 0) return 0;
  const std::string_view bytes(data + 1, size - 1);
  try {
    if (*data == 'h') take_http(bytes);
    if (*data == 'j') take_json(bytes, std::nullopt);
    if (*data == 'g') take_grpc(bytes);
    if (*data == 'c') take_call(bytes);
    if (*data == 'p') take_config(bytes);
  } catch (const Refusal& refusal) {
    require(nlohmann::json::accept(HttpResponse::of(refusal).body));
  }
  return 0;
}
