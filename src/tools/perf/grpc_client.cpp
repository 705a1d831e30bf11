// The protocol over gRPC. Inference replies are not parsed: their status says whether they succeeded.
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "protocol/grpc_service.pb.h"
#include "tools/kserve/message_json.h"
#include "tools/perf/client.h"

namespace keelrt::perf {
namespace {

using google::protobuf::Message;

constexpr std::string_view kService = "inference.GRPCInferenceService";
// In the order of Call.
constexpr std::array<std::string_view, 8> kMethods{"ServerMetadata",
                                                   "ModelMetadata",
                                                   "ModelConfig",
                                                   "ModelStatistics",
                                                   "SystemSharedMemoryRegister",
                                                   "SystemSharedMemoryUnregister",
                                                   "CudaSharedMemoryRegister",
                                                   "CudaSharedMemoryUnregister"};

struct Exchange {
  std::optional<grpc::ClientContext> context;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
  grpc::ByteBuffer reply;
  grpc::Status status;
  Clock::time_point started;
};

// A connection of its own, and the calls on it.
class Channel {
 public:
  explicit Channel(const Address& address) : address_(address), stub_(connect(address)) {}
  ~Channel() {
    for (const auto& exchange : exchanges_) exchange->context->TryCancel();
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
    }
  }
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  void send(const std::string& path, const grpc::Slice& message) {
    if (idle_.empty()) idle_.push_back(exchanges_.emplace_back(std::make_unique<Exchange>()).get());
    Exchange& exchange = *idle_.back();
    idle_.pop_back();
    exchange.reader.reset();
    grpc::ClientContext& context = exchange.context.emplace();
    for (const auto& [name, value] : address_.headers) context.AddMetadata(name, value);
    exchange.started = Clock::now();
    exchange.reader = stub_.PrepareUnaryCall(&context, path, grpc::ByteBuffer(&message, 1), &queue_);
    exchange.reader->StartCall();
    exchange.reader->Finish(&exchange.reply, &exchange.status, &exchange);
  }

  // A call that succeeded, until the next send; null if the time came first.
  Exchange* wait(Clock::time_point until) {
    using namespace std::chrono_literals;
    void* tag = nullptr;
    bool ok = false;
    // gRPC rounds a wait up to milliseconds, so the last of it is spent in naps.
    const auto poll = [&] {
      const Clock::duration coarse = std::max<Clock::duration>(until - Clock::now() - 2ms, 0ms);
      return coarse == 0ms ? queue_.AsyncNext(&tag, &ok, gpr_time_0(GPR_CLOCK_MONOTONIC))
                           : queue_.AsyncNext(&tag, &ok, std::chrono::system_clock::now() + coarse);
    };
    while (poll() != grpc::CompletionQueue::GOT_EVENT) {
      if (Clock::now() >= until) return nullptr;
      std::this_thread::sleep_for(20us);
    }
    Exchange* exchange = idle_.emplace_back(static_cast<Exchange*>(tag));
    const grpc::Status& status = exchange->status;
    if (status.error_code() == grpc::StatusCode::UNAVAILABLE)
      reject("{} is unavailable over gRPC: {}", address_.authority, status.error_message());
    if (!status.ok()) throw Refused(formatted("the server answered: {}", status.error_message()));
    return exchange;
  }

 private:
  static std::shared_ptr<grpc::Channel> connect(const Address& address) {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    // It is the server that is measured, so nothing may stand between, or send a request twice.
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
    const auto credentials = address.uses_tls ? grpc::SslCredentials({.pem_root_certs = address.authorities})
                                              : grpc::InsecureChannelCredentials();
    return grpc::CreateCustomChannel("dns:///" + address.authority, credentials, arguments);
  }

  const Address& address_;
  grpc::GenericStub stub_;
  grpc::CompletionQueue queue_;
  std::vector<std::unique_ptr<Exchange>> exchanges_;
  std::vector<Exchange*> idle_;
};

class GrpcSender final : public Sender {
 public:
  GrpcSender(const Address& address, std::span<const grpc::Slice> messages) : channel_(address), messages_(messages) {}

  void send(size_t request) override { channel_.send(path_, messages_[request]); }

  void wait(Clock::time_point until, std::vector<Timing>& replies) override {
    if (Exchange* exchange = channel_.wait(until)) {
      replies.push_back({static_cast<float>(seconds_of(Clock::now() - exchange->started))});
      exchange->reply.Clear();
    }
  }

 private:
  Channel channel_;
  std::span<const grpc::Slice> messages_;
  std::string path_ = formatted("/{}/ModelInfer", kService);
};

void share(google::protobuf::Map<std::string, inference::InferParameter>& parameters, const server::SharedPart& part) {
  parameters["shared_memory_region"].set_string_param(part.region);
  parameters["shared_memory_offset"].set_int64_param(static_cast<int64_t>(part.offset));
  parameters["shared_memory_byte_size"].set_int64_param(static_cast<int64_t>(*part.bytes));
}

std::string infer_message(const server::InferRequest& request) {
  inference::ModelInferRequest message;
  message.set_model_name(request.model);
  message.set_model_version(request.version);
  for (const server::Input& input : request.inputs) {
    auto& tensor = *message.add_inputs();
    tensor.set_name(input.name);
    tensor.set_datatype(input.type->name);
    for (const int64_t size : input.shape) tensor.add_shape(size);
    input.shared ? share(*tensor.mutable_parameters(), *input.shared)
                 : message.add_raw_input_contents(input.contents());
  }
  for (const server::WantedOutput& output : request.outputs) {
    auto& tensor = *message.add_outputs();
    tensor.set_name(output.name);
    share(*tensor.mutable_parameters(), *output.shared);
  }
  if (message.ByteSizeLong() > INT32_MAX) reject("a request is over 2 GiB, which gRPC cannot carry");
  return message.SerializeAsString();
}

std::unique_ptr<Message> new_message(const google::protobuf::Descriptor* type) {
  return std::unique_ptr<Message>(google::protobuf::MessageFactory::generated_factory()->GetPrototype(type)->New());
}

class GrpcClient final : public Client {
 public:
  GrpcClient(Address address, Clock::duration timeout) : address_(std::move(address)), timeout_(timeout) {}

  Json call(Call what, const Json& request) override {
    const std::string_view name = kMethods[static_cast<size_t>(what)];
    const auto* method = inference::ServerLiveRequest::descriptor()->file()->service(0)->FindMethodByName(name);
    const std::unique_ptr<Message> question = new_message(method->input_type());
    server::fill_from_json(request, *question);
    Channel channel(address_);
    channel.send(formatted("/{}/{}", kService, name), grpc::Slice(question->SerializeAsString()));
    const Exchange* exchange = channel.wait(Clock::now() + timeout_);
    if (exchange == nullptr) reject("{} gave no reply in {:g} s", address_.authority, seconds_of(timeout_));
    const std::unique_ptr<Message> answer = new_message(method->output_type());
    grpc::Slice bytes;
    if (!exchange->reply.DumpToSingleSlice(&bytes).ok() ||
        !answer->ParseFromArray(bytes.begin(), static_cast<int>(bytes.size()))) {
      throw Refused(formatted("the server's answer to {} is damaged", name));
    }
    const Json json = server::json_of(*answer);
    return what == Call::ModelConfig ? json.value("config", Json::object()) : json;
  }

  void encode(const Workload& workload) override {
    for (const server::InferRequest& request : workload.requests) messages_.emplace_back(infer_message(request));
  }

  [[nodiscard]] std::unique_ptr<Sender> make_sender() const override {
    return std::make_unique<GrpcSender>(address_, messages_);
  }

 private:
  Address address_;
  Clock::duration timeout_;
  std::vector<grpc::Slice> messages_;
};

}  // namespace

std::unique_ptr<Client> make_grpc_client(const Address& address, Clock::duration timeout) {
  return std::make_unique<GrpcClient>(address, timeout);
}

}  // namespace keelrt::perf
