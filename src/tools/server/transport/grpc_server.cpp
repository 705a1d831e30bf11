// Every method goes through gRPC's generic service, to which a unary call is a stream of one message each way.
#include "tools/server/transport/grpc_server.h"

#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/proto_utils.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <limits>
#include <set>

#include "tools/kserve/infer_proto.h"
#include "tools/kserve/message_bounds.h"
#include "tools/server/log.h"
#include "tools/server/service.h"

namespace keelrt::server {
namespace {

using google::protobuf::Message;

grpc::Status status_of(const Refusal& refusal) {
  const auto code = [&] {
    switch (refusal.fault()) {
      case Fault::NotFound: return grpc::NOT_FOUND;
      case Fault::Exists: return grpc::ALREADY_EXISTS;
      case Fault::Unauthenticated: return grpc::UNAUTHENTICATED;
      case Fault::Forbidden: return grpc::PERMISSION_DENIED;
      case Fault::TooSlow: return grpc::DEADLINE_EXCEEDED;
      case Fault::TooLarge: return grpc::RESOURCE_EXHAUSTED;
      case Fault::Unsupported: return grpc::UNIMPLEMENTED;
      case Fault::Unavailable:
      case Fault::Expired: return grpc::UNAVAILABLE;
      case Fault::Cancelled: return grpc::CANCELLED;
      case Fault::Internal: return grpc::INTERNAL;
      default: return grpc::INVALID_ARGUMENT;
    }
  };
  return {code(), refusal.what()};
}

void decode(grpc::ByteBuffer& bytes, Message& message) {
  if (bytes.Length() > kMostMessageParts) {
    grpc::ProtoBufferReader reader(&bytes);
    if (reader.status().ok()) check_parts(reader, *message.GetDescriptor());
  }
  if (!grpc::SerializationTraits<Message>::Deserialize(&bytes, &message).ok())
    reject("the request is not a valid {}", std::string_view(message.GetTypeName()));
}

struct Answer {
  void set(const Message& message) {
    bool is_owned = false;
    if (message.ByteSizeLong() > std::numeric_limits<int32_t>::max()) {
      status = status_of({Fault::TooLarge, "the response is larger than the 2 GiB that protobuf allows"});
    } else {
      status = grpc::SerializationTraits<Message>::Serialize(message, &bytes, &is_owned);
    }
  }

  grpc::Status status;
  grpc::ByteBuffer bytes;
  bool is_ready = false;
};

class Exchange;

// What all calls share.
struct GrpcShared {
  explicit GrpcShared(Service& served) : service(served), writers(served.settings.network_threads) {}

  std::vector<std::shared_ptr<Exchange>> open_exchanges() {
    const std::scoped_lock lock(mutex);
    return {exchanges.begin(), exchanges.end()};
  }

  Service& service;
  std::mutex mutex;
  std::set<std::shared_ptr<Exchange>> exchanges;
  std::atomic<size_t> buffered_bytes = 0;
  std::atomic<bool> is_draining = false;
  TaskPool writers;  // so that encoding and sending hold up no model
};

// One call. A stream's responses keep the order of its requests.
class Exchange final : public grpc::ServerGenericBidiReactor, public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(GrpcShared& shared, grpc::GenericCallbackServerContext& context) : shared_(shared), context_(context) {
    constexpr std::string_view kService = "/inference.GRPCInferenceService/";
    method_ = context.method().substr(context.method().starts_with(kService) ? kService.size() : 0);
    is_stream_ = method_ == "ModelStreamInfer";
  }

  void start() {
    const std::scoped_lock lock(mutex_);
    try {
      const auto found = context_.client_metadata().find("authorization");
      const grpc::string_ref header = found != context_.client_metadata().end() ? found->second : "";
      if (!Call::is_open_to_all(method_)) shared_.service.authorise({header.data(), header.size()});
      advance();
    } catch (const Refusal& refusal) {
      finish(status_of(refusal));
    }
  }

  void watch(Clock::time_point now) {
    const std::scoped_lock lock(mutex_);
    if (is_done_) return;
    const double seconds = shared_.service.settings.transfer_seconds;
    const bool is_late = now > waiting_since_ + duration_of(seconds);
    if (is_late && (is_writing_ || is_finished_)) return context_.TryCancel();
    if (is_late && is_reading_ && !is_stream_)
      return finish(status_of({Fault::TooSlow, formatted("the request did not arrive within {:g} s", seconds)}));
    if (shared_.is_draining) advance();
  }

 private:
  static constexpr size_t kMostInFlight = 256;  // on one stream; past that it is not read

  class Inference final : public Job, public std::enable_shared_from_this<Inference> {
   public:
    Inference(std::shared_ptr<Exchange> exchange, Answer& answer, size_t bytes)
        : exchange_(std::move(exchange)), answer_(answer), bytes_(bytes) {}

    void start(grpc::ByteBuffer& received) {
      GrpcShared& shared = exchange_->shared_;
      try {
        const size_t held = shared.buffered_bytes += bytes_;
        if (const size_t most = shared.service.settings.most_buffered_bytes; held > most)
          refuse(Fault::Unavailable, "the server holds {} bytes of requests, which is its --max-buffered-bytes", most);
        decode(received, message_);
        request = read_proto_request(message_);
      } catch (const std::exception&) {
        failure = current_refusal();
        return finish();
      }
      shared.service.infer(shared_from_this());
    }

    void finish() override {
      exchange_->shared_.writers.add([self = shared_from_this()] { self->answer(); });
    }
    [[nodiscard]] bool is_abandoned() const override { return exchange_->is_cancelled_; }

   private:
    void answer() {
      exchange_->shared_.buffered_bytes -= bytes_;
      inference::ModelStreamInferResponse response;
      if (failure) {
        response.set_error_message(failure->what());
        response.mutable_infer_response()->set_id(message_.id());
      } else {
        write_proto_response(request, outputs, *response.mutable_infer_response());
      }
      if (exchange_->is_stream_) {
        answer_.set(response);
      } else if (failure) {
        answer_.status = status_of(*failure);
      } else {
        answer_.set(response.infer_response());
      }
      exchange_->deliver(answer_);
    }

    std::shared_ptr<Exchange> exchange_;
    Answer& answer_;
    size_t bytes_;
    inference::ModelInferRequest message_;
  };

  void OnReadDone(bool has_message) override {
    grpc::ByteBuffer message;
    Answer* answer = nullptr;
    {
      const std::scoped_lock lock(mutex_);
      message.Swap(&received_);
      reads_more_ = has_message && is_stream_;
      if (has_message && !is_finished_) answer = &answers_.emplace_back();
    }
    // The next read starts only after this, so that a stream's requests reach the queue in order.
    if (answer != nullptr) serve(message, *answer);
    const std::scoped_lock lock(mutex_);
    is_reading_ = false;
    advance();
  }

  void serve(grpc::ByteBuffer& message, Answer& answer) {
    if (is_stream_ || method_ == "ModelInfer")
      return std::make_shared<Inference>(shared_from_this(), answer, message.Length())->start(message);
    try {
      const auto call = std::make_shared<Call>(method_);
      decode(message, *call->request);
      shared_.service.perform(call, [self = shared_from_this(), call, &answer] {
        if (call->failure) answer.status = status_of(*call->failure);
        if (!call->failure) answer.set(*call->response);
        self->deliver(answer);
      });
    } catch (const std::exception&) {
      answer.status = status_of(current_refusal());
      deliver(answer);
    }
  }

  void deliver(Answer& answer) {
    const std::scoped_lock lock(mutex_);
    answer.is_ready = true;
    advance();
  }

  void OnWriteDone(bool has_gone_out) override {
    const std::scoped_lock lock(mutex_);
    is_writing_ = false;
    answers_.pop_front();
    if (!has_gone_out) finish(grpc::Status::CANCELLED);
    advance();
  }

  void OnCancel() override {
    const std::scoped_lock lock(mutex_);
    is_cancelled_ = true;
  }

  void OnDone() override {
    std::shared_ptr<Exchange> self;
    {
      const std::scoped_lock lock(mutex_);
      self = shared_from_this();
      is_done_ = true;
    }
    const std::scoped_lock lock(shared_.mutex);
    shared_.exchanges.erase(self);
  }

  // Starts whatever can start. The lock is held in these two.
  void advance() {
    if (is_finished_) return;
    const bool is_cut_short = is_stream_ && shared_.is_draining;
    if (reads_more_ && !is_reading_ && !is_cut_short && answers_.size() < kMostInFlight) {
      is_reading_ = true;
      StartRead(&received_);
    }
    if (is_writing_) return;
    if (answers_.empty()) {
      if (reads_more_ && is_cut_short) finish({grpc::UNAVAILABLE, "the server is shutting down"});
      if (!reads_more_) finish(is_stream_ ? grpc::Status::OK : status_of({Fault::Invalid, "the call has no request"}));
      return;
    }
    Answer& next = answers_.front();
    if (!next.is_ready) return;
    if (!next.status.ok()) return finish(next.status);
    waiting_since_ = Clock::now();
    is_writing_ = is_stream_;
    is_finished_ = !is_stream_;
    is_stream_ ? StartWrite(&next.bytes) : StartWriteAndFinish(&next.bytes, {}, grpc::Status::OK);
  }

  void finish(const grpc::Status& status) {
    waiting_since_ = Clock::now();
    if (!std::exchange(is_finished_, true)) Finish(status);
  }

  GrpcShared& shared_;
  grpc::GenericCallbackServerContext& context_;  // until it is done
  std::string method_;
  bool is_stream_;
  std::atomic<bool> is_cancelled_ = false;

  std::recursive_mutex mutex_;  // gRPC may call back on the thread that calls it
  grpc::ByteBuffer received_;
  std::deque<Answer> answers_;
  Clock::time_point waiting_since_ = Clock::now();  // for the client
  bool reads_more_ = true;
  bool is_reading_ = false;
  bool is_writing_ = false;
  bool is_finished_ = false;
  bool is_done_ = false;
};

std::shared_ptr<grpc::ServerCredentials> credentials_of(const Settings& settings) {
  if (settings.certificate.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({settings.private_key, settings.certificate});
  return grpc::SslServerCredentials(options);
}

}  // namespace

class GrpcServer::Port final : public grpc::CallbackGenericService {
 public:
  explicit Port(Service& service) : shared_(service) {
    const Settings& settings = service.settings;
    const auto milliseconds = [](double seconds) { return static_cast<int>(seconds * 1000); };
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort(settings.grpc.text(settings.grpc.port), credentials_of(settings), &port);
    builder.RegisterCallbackGenericService(this);
    builder.SetMaxReceiveMessageSize(static_cast<int>(settings.most_request_bytes));
    // Otherwise a second server on the same port would silently take half of the requests.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS, static_cast<int>(settings.most_connections));
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 4096);
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, milliseconds(settings.transfer_seconds));
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, milliseconds(settings.idle_seconds));
    server_ = builder.BuildAndStart();
    if (!server_) {
      reject("cannot listen for gRPC on {}: the port is taken, or the address is not this machine's",
             settings.grpc.text(settings.grpc.port));
    }
    server_->GetHealthCheckService()->SetServingStatus(false);
    announce("gRPC on {}", settings.grpc.text(port));
  }

  ~Port() override {
    shared_.is_draining = true;
    for (watch(); !shared_.open_exchanges().empty(); watch())
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    // Clients that keep an idle connection do not always answer its end.
    server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(200));
  }

  void watch() {
    for (const auto& exchange : shared_.open_exchanges()) exchange->watch(Clock::now());
    if (const bool is_ready = shared_.service.is_ready(); is_ready != std::exchange(was_ready_, is_ready))
      server_->GetHealthCheckService()->SetServingStatus(is_ready);
  }

  grpc::ServerGenericBidiReactor* CreateReactor(grpc::GenericCallbackServerContext* context) override {
    const auto exchange = std::make_shared<Exchange>(shared_, *context);
    exchange->start();
    const std::scoped_lock lock(shared_.mutex);
    shared_.exchanges.insert(exchange);
    return exchange.get();
  }

 private:
  GrpcShared shared_;
  bool was_ready_ = false;
  std::unique_ptr<grpc::Server> server_;
};

GrpcServer::GrpcServer(Service& service) : port_(std::make_unique<Port>(service)) {}

GrpcServer::~GrpcServer() = default;

void GrpcServer::watch() { port_->watch(); }

}  // namespace keelrt::server
