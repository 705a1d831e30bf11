#include "tools/server/transport/http_server.h"

#include <boost/asio/steady_timer.hpp>
#include <deque>
#include <thread>

#include "tools/server/log.h"
#include "tools/server/transport/http_connection.h"

namespace keelrt::server {
namespace {

using asio::ip::tcp;

constexpr std::chrono::milliseconds kWatchPeriod{50};

asio::ssl::context tls_context(const Settings& settings) {
  asio::ssl::context context(asio::ssl::context::tls_server);
  SSL_CTX_set_min_proto_version(context.native_handle(), TLS1_2_VERSION);
  // Without this, OpenSSL asks the terminal for an encrypted key's password.
  SSL_CTX_set_default_passwd_cb(context.native_handle(), [](char*, int, int, void*) { return 0; });
  error_code error;
  context.use_certificate_chain(asio::buffer(settings.certificate), error);
  if (error) reject("--tls-cert is not a certificate in PEM form: {}", error.message());
  context.use_private_key(asio::buffer(settings.private_key), asio::ssl::context::pem, error);
  if (error || SSL_CTX_check_private_key(context.native_handle()) != 1)
    reject("--tls-key is not the certificate's key, in PEM form and without a password");
  return context;
}

// A thread and its connections. The thread ends once the server is draining and they have all closed.
class Loop {
 public:
  explicit Loop(HttpShared& shared) : shared_(shared) {}

  asio::io_context context{1};

  void start() {
    watch();
    thread_ = std::jthread([this] { context.run(); });
  }

  void join() { thread_ = {}; }

  // From any thread.
  void adopt(Socket socket, bool only_metrics) {
    asio::post(context,
               [this, connection = std::make_shared<HttpConnection>(shared_, std::move(socket), only_metrics)] {
                 connections_.push_back(connection);
                 connection->start();
               });
  }

 private:
  void watch() {
    const Clock::time_point now = Clock::now();
    for (const auto& connection : connections_) connection->watch(now);
    std::erase_if(connections_, [](const auto& connection) { return connection->is_closed(); });
    if (shared_.is_draining && shared_.connections == 0) return;
    timer_.expires_after(kWatchPeriod);
    timer_.async_wait([this](const error_code& /*error*/) { watch(); });
  }

  HttpShared& shared_;
  asio::steady_timer timer_{context};
  std::vector<std::shared_ptr<HttpConnection>> connections_;
  std::jthread thread_;
};

struct Listener {
  tcp::acceptor acceptor;
  asio::steady_timer pause;
  bool only_metrics;
};

}  // namespace

class HttpServer::Ports {
 public:
  Ports(const Settings& settings, Routes& routes) : shared_{settings, routes} {
    if (!settings.certificate.empty()) shared_.tls = tls_context(settings);
    for (int i = 0; i < settings.network_threads; ++i) loops_.emplace_back(shared_);
    if (settings.http.is_on) listen("HTTP", settings.http, false);
    if (settings.metrics.is_on) listen("Metrics", settings.metrics, true);
    for (Listener& listener : listeners_) accept(listener);
    for (Loop& loop : loops_) loop.start();
  }

  ~Ports() {
    asio::post(loops_.front().context, [this] {
      error_code ignored;
      for (Listener& listener : listeners_) listener.acceptor.close(ignored);
      shared_.is_draining = true;
    });
    for (Loop& loop : loops_) loop.join();
  }

 private:
  void listen(std::string_view what, const Endpoint& where, bool only_metrics) {
    asio::io_context& context = loops_.front().context;
    try {
      const tcp::endpoint wanted(asio::ip::make_address(where.address), where.port);
      listeners_.push_back({tcp::acceptor(context, wanted), asio::steady_timer(context), only_metrics});
    } catch (const boost::system::system_error& error) {
      reject("cannot listen for {} on {}: {}", what, where.text(where.port), error.code().message());
    }
    announce("{} on {}", what, where.text(listeners_.back().acceptor.local_endpoint().port()));
  }

  void accept(Listener& listener) {
    Loop& loop = loops_[accepted_++ % loops_.size()];
    listener.acceptor.async_accept(loop.context, [this, &listener, &loop](const error_code& error, Socket socket) {
      if (!listener.acceptor.is_open()) return;
      if (!error) {
        loop.adopt(std::move(socket), listener.only_metrics);
        return accept(listener);
      }
      // As a rule the process is out of files, until some connection closes.
      listener.pause.expires_after(kWatchPeriod);
      listener.pause.async_wait([this, &listener](const error_code& /*error*/) { accept(listener); });
    });
  }

  HttpShared shared_;
  std::deque<Loop> loops_;
  std::deque<Listener> listeners_;
  size_t accepted_ = 0;
};

HttpServer::HttpServer(const Settings& settings, Routes& routes) : ports_(std::make_unique<Ports>(settings, routes)) {}

HttpServer::~HttpServer() = default;

}  // namespace keelrt::server
