// One HTTP connection. Only http_server.cpp includes this, since Asio is slow to compile.
#pragma once

#include <atomic>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/write.hpp>
#include <cstring>

#include "os/serving.h"
#include "tools/server/settings.h"
#include "tools/server/spare_buffers.h"
#include "tools/server/transport/routes.h"

namespace keelrt::server {

namespace asio = boost::asio;
using Socket = asio::basic_stream_socket<asio::ip::tcp, asio::io_context::executor_type>;
using boost::system::error_code;

// What all connections share.
struct HttpShared {
  const Settings& settings;
  Routes& routes;
  std::optional<asio::ssl::context> tls;
  std::atomic<size_t> connections = 0;
  std::atomic<size_t> buffered_bytes = 0;
  std::atomic<bool> is_draining = false;
};

// It is used only on its socket's thread.
class HttpConnection : public std::enable_shared_from_this<HttpConnection> {
 public:
  HttpConnection(HttpShared& shared, Socket socket, bool only_metrics)
      : shared_(shared),
        settings_(shared.settings),
        socket_(std::move(socket)),
        loop_(socket_.get_executor()),
        only_metrics_(only_metrics),
        number_(++shared.connections),
        parser_(settings_.most_request_bytes) {}

  [[nodiscard]] bool is_closed() const { return phase_ == Phase::Closed; }

  void start() {
    error_code ignored;
    socket_.set_option(asio::ip::tcp::no_delay(true), ignored);
    if (!shared_.tls) return resume(&HttpConnection::greet, {}, 0);
    enter(Phase::Handshake, seconds_to_send());
    tls_.emplace(socket_, *shared_.tls);
    tls_->async_handshake(asio::ssl::stream_base::server, then(&HttpConnection::greet));
  }

  // Called a few times a second, which costs less than a timer for each request.
  void watch(Clock::time_point now) {
    if (phase_ == Phase::Idle && shared_.is_draining) return close();
    if (now < deadline_) return;
    if (phase_ == Phase::Working) return look_for_client();
    if (phase_ != Phase::Reading) return close();
    is_too_slow_ = true;
    error_code ignored;
    socket_.cancel(ignored);
  }

 private:
  enum class Phase : std::uint8_t { Handshake, Idle, Reading, Working, Writing, Lingering, Closed };
  static constexpr double kLingerSeconds = 2;
  static constexpr double kUnwatchedSeconds = 0.1;
  // Past the limit, these may each make one GET, so that a busy server still answers its probes.
  static constexpr size_t kSpareConnections = 64;
  static constexpr size_t kBufferBytes = 4 * HttpParser::kMostHeaderBytes;
  // Of one read or write, during which the thread's other connections wait.
  static constexpr size_t kMostPieceBytes = size_t{256} << 10;

  // One type of handler for every operation, so that Asio's templates are compiled once.
  struct Then {
    void operator()(const error_code& error, size_t bytes = 0) const { self->resume(step, error, bytes); }
    std::shared_ptr<HttpConnection> self;
    void (HttpConnection::*step)(size_t);
  };

  Then then(void (HttpConnection::*step)(size_t)) { return {shared_from_this(), step}; }

  void resume(void (HttpConnection::*step)(size_t), const error_code& error, size_t bytes) {
    if (is_closed()) return;
    try {
      if (std::exchange(is_too_slow_, false))
        refuse(Fault::TooSlow, "the request did not arrive within {:g} s", seconds_to_send());
      error ? close() : (this->*step)(bytes);
    } catch (const std::exception&) {
      // What follows in the stream can no longer be told apart from this request.
      stays_open_ = false;
      respond(HttpResponse::of(current_refusal()));
    }
  }

  void enter(Phase phase, double seconds) {
    phase_ = phase;
    deadline_ = Clock::now() + duration_of(seconds);
  }

  [[nodiscard]] bool is_surplus() const { return number_ > settings_.most_connections; }
  [[nodiscard]] double seconds_to_send() const { return is_surplus() ? kLingerSeconds : settings_.transfer_seconds; }

  [[noreturn]] void refuse_surplus() const {
    refuse(Fault::Unavailable, "the server has {} connections, which is its --max-connections",
           settings_.most_connections);
  }

  void greet(size_t /*bytes*/) {
    if (number_ > settings_.most_connections + kSpareConnections) refuse_surplus();
    // A new connection that sends nothing gets no more time than a slow one.
    enter(Phase::Idle, seconds_to_send());
    read();
  }

  void look_for_client() {
    if (keel::os::has_peer_closed(socket_.native_handle())) client_has_gone_ = true;
  }

  void read() {
    const std::span<char> body = parser_.room();
    const bool is_body = held_ == 0 && !body.empty();
    const asio::mutable_buffer room = is_body ? asio::buffer(body.data(), std::min(body.size(), kMostPieceBytes))
                                              : asio::buffer(buffer_.get() + held_, kBufferBytes - held_);
    const Then next = then(is_body ? &HttpConnection::take_body : &HttpConnection::parse);
    tls_ ? tls_->async_read_some(room, next) : socket_.async_read_some(room, next);
  }

  void take_body(size_t arrived) {
    parser_.feed({parser_.room().data(), arrived});
    charge(parser_.request().body.size());
    parser_.is_done() ? handle() : read();
  }

  static size_t large_pieces(const error_code& error, size_t /*written*/) { return error ? 0 : kMostPieceBytes; }

  void write(void (HttpConnection::*step)(size_t)) {
    const std::span<const asio::const_buffer> pieces(pieces_);
    // Asio's default condition writes 64 KiB at a time.
    tls_ ? asio::async_write(*tls_, pieces, large_pieces, then(step))
         : asio::async_write(socket_, pieces, large_pieces, then(step));
  }

  void parse(size_t arrived) {
    if (phase_ == Phase::Idle) enter(Phase::Reading, seconds_to_send());
    std::string_view unread(buffer_.get(), held_ + arrived);
    bool wants_continue = false;
    while (!unread.empty() && !parser_.is_done()) {
      const bool had_header = parser_.has_header();
      const size_t used = parser_.feed(unread);
      if (used == 0) break;
      unread.remove_prefix(used);
      if (had_header || !parser_.has_header()) continue;
      if (is_surplus() && parser_.request().method != "GET") refuse_surplus();
      shared_.routes.screen(parser_.request());
      wants_continue = parser_.request().expects_continue;
    }
    held_ = unread.size();
    std::memmove(buffer_.get(), unread.data(), held_);
    charge(parser_.request().body.size());
    if (parser_.is_done()) return handle();
    if (!wants_continue) return read();
    constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
    pieces_ = {asio::buffer(kContinue)};
    write(&HttpConnection::parse_held);
  }

  void parse_held(size_t /*bytes*/) { parse(0); }

  // Holds this connection's request against the bound on all of them.
  void charge(size_t bytes) {
    if (bytes == charged_) return;
    const bool grows = bytes > charged_;
    const size_t total = shared_.buffered_bytes += bytes - std::exchange(charged_, bytes);
    if (grows && total > settings_.most_buffered_bytes) {
      refuse(Fault::Unavailable,
             "the server holds {} bytes of requests, which is its --max-buffered-bytes; try again later",
             settings_.most_buffered_bytes);
    }
  }

  void handle() {
    HttpRequest& request = parser_.request();
    request.decompress(settings_.most_request_bytes);
    charge(request.body.size());
    enter(Phase::Working, kUnwatchedSeconds);
    stays_open_ = request.keep_alive && !is_surplus();
    // Nothing closes it while it is working, so its loop keeps it alive.
    const auto reply = [this](std::function<HttpResponse()> make) {
      asio::post(loop_, [this, make = std::move(make)] { respond_with(make); });
    };
    try {
      shared_.routes.handle(request, only_metrics_, client_has_gone_, reply);
    } catch (const std::exception&) {
      respond(HttpResponse::of(current_refusal()));
    }
  }

  void respond_with(const std::function<HttpResponse()>& make) {
    try {
      respond(make());
    } catch (const std::exception&) {
      respond(HttpResponse::of(current_refusal()));
    }
  }

  void respond(HttpResponse response) {
    stays_open_ &= !shared_.is_draining;
    response_ = std::move(response);
    head_ = response_.head(stays_open_);
    pieces_ = {asio::buffer(head_)};
    if (parser_.request().method != "HEAD") pieces_.emplace_back(asio::buffer(response_.body));
    for (const std::string& tensor : response_.tensors) pieces_.emplace_back(asio::buffer(tensor));
    parser_.start_next();
    charge(0);
    enter(Phase::Writing, settings_.transfer_seconds);
    write(&HttpConnection::go_on);
  }

  void go_on(size_t /*bytes*/) {
    for (std::string& tensor : response_.tensors) SpareBuffers::of_process().give(std::move(tensor));
    std::exchange(response_, {});  // assigning would keep the body's memory
    if (stays_open_) {
      enter(Phase::Idle, settings_.idle_seconds);
      return held_ > 0 ? parse(0) : read();
    }
    // Closing with bytes unread resets the connection, and the client would lose the response.
    error_code ignored;
    socket_.shutdown(Socket::shutdown_send, ignored);
    enter(Phase::Lingering, kLingerSeconds);
    discard(0);
  }

  void discard(size_t /*bytes*/) {
    socket_.async_read_some(asio::mutable_buffer(buffer_.get(), kBufferBytes), then(&HttpConnection::discard));
  }

  void close() {
    if (std::exchange(phase_, Phase::Closed) == Phase::Closed) return;
    error_code ignored;
    socket_.close(ignored);
    parser_.start_next();
    charge(0);
    --shared_.connections;
  }

  HttpShared& shared_;
  const Settings& settings_;
  Socket socket_;
  const Socket::executor_type loop_;
  std::optional<asio::ssl::stream<Socket&>> tls_;
  bool only_metrics_;
  size_t number_;  // of the connections that were open with it
  Phase phase_ = Phase::Idle;
  Clock::time_point deadline_ = Clock::time_point::max();
  bool is_too_slow_ = false;
  bool stays_open_ = false;
  std::atomic<bool> client_has_gone_ = false;

  std::unique_ptr<char[]> buffer_ = std::make_unique_for_overwrite<char[]>(kBufferBytes);
  size_t held_ = 0;  // the bytes at its start that the parser has not used
  HttpParser parser_;
  size_t charged_ = 0;

  HttpResponse response_;
  std::string head_;
  std::vector<asio::const_buffer> pieces_;
};

}  // namespace keelrt::server
