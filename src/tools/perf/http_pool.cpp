#include "tools/perf/http_pool.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/basic_parser.hpp>

namespace keelrt::perf {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;
using Socket = tcp::socket::rebind_executor<asio::io_context::executor_type>::other;
using Text = boost::beast::string_view;

constexpr size_t kReadBytes = size_t{64} << 10;
constexpr size_t kMostKeptBytes = size_t{16} << 20;

// Stores no header, and no tensor.
class ReplyParser final : public http::basic_parser<false> {
 public:
  explicit ReplyParser(bool keeps_body) : keeps_body_(keeps_body) {
    body_limit(boost::none);
    header_limit(kReadBytes);
    eager(true);
  }

  HttpReply reply;

 private:
  void on_response_impl(int status, Text /*reason*/, int /*version*/, error_code& /*error*/) override {
    reply.status = status;
  }
  size_t on_body_impl(Text piece, error_code& /*error*/) override {
    if ((keeps_body_ || reply.status != kHttpOk) && reply.body.size() < kMostKeptBytes) reply.body.append(piece);
    return piece.size();
  }
  size_t on_chunk_body_impl(uint64_t /*rest*/, Text piece, error_code& error) override {
    return on_body_impl(piece, error);
  }
  void on_request_impl(http::verb, Text, Text, int, error_code&) override {}
  void on_field_impl(http::field, Text, Text, error_code&) override {}
  void on_trailer_field_impl(http::field, Text, Text, error_code&) override {}
  void on_header_impl(error_code&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, error_code&) override {}
  void on_chunk_header_impl(uint64_t, Text, error_code&) override {}
  void on_finish_impl(error_code&) override {}

  bool keeps_body_;
};

}  // namespace

struct HttpPool::State {
  const Address& address;
  bool keeps_bodies;
  std::optional<asio::ssl::context> tls;
  asio::io_context io{1};
  std::vector<tcp::endpoint> endpoints;
  asio::steady_timer timer{io};
  bool is_timer_set = false;
  std::vector<std::unique_ptr<Connection>> connections;
  std::vector<Connection*> idle;
  std::vector<HttpReply> replies;
};

// Its handlers throw, through HttpPool::wait().
class HttpPool::Connection {
 public:
  explicit Connection(State& pool) : pool_(pool), socket_(pool.io) {}

  void send(std::string_view message) {
    message_ = message;
    was_idle_ = socket_.is_open();
    was_idle_ ? begin() : connect(0);
  }

 private:
  [[noreturn]] void fail(std::string_view what, error_code error) const {
    reject("{} {}: {}", what, pool_.address.authority, error.message());
  }

  void close() {
    error_code ignored;
    std::ignore = socket_.close(ignored);
    tls_.reset();
  }

  void connect(size_t endpoint) {
    close();
    socket_.async_connect(pool_.endpoints[endpoint], [this, endpoint](error_code error) {
      if (error && endpoint + 1 < pool_.endpoints.size()) return connect(endpoint + 1);
      if (error) fail("cannot connect to", error);
      socket_.set_option(tcp::no_delay(true));
      pool_.tls ? shake_hands() : begin();
    });
  }

  void shake_hands() {
    tls_.emplace(socket_, *pool_.tls);
    tls_->set_verify_callback(asio::ssl::host_name_verification(pool_.address.host));
    SSL_set_tlsext_host_name(tls_->native_handle(), pool_.address.host.c_str());
    tls_->async_handshake(asio::ssl::stream_base::client, [this](error_code error) {
      if (error) fail("cannot set up TLS with", error);
      begin();
    });
  }

  void begin() {
    parser_.emplace(pool_.keeps_bodies);
    buffer_.clear();
    started_ = Clock::now();
    write(message_);
  }

  void write(std::string_view rest) {
    const auto on_written = [this, rest](error_code error, size_t bytes) {
      if (!error && bytes < rest.size()) return write(rest.substr(bytes));
      // A server that stopped reading may have said why.
      sent_ = Clock::now();
      read();
    };
    tls_ ? tls_->async_write_some(asio::buffer(rest), on_written)
         : socket_.async_write_some(asio::buffer(rest), on_written);
  }

  void read() {
    const auto on_read = [this](error_code error, size_t bytes) { error ? on_closed(error) : parse(bytes); };
    tls_ ? tls_->async_read_some(buffer_.prepare(kReadBytes), on_read)
         : socket_.async_read_some(buffer_.prepare(kReadBytes), on_read);
  }

  void parse(size_t bytes) {
    if (!parser_->got_some()) first_byte_ = Clock::now();
    buffer_.commit(bytes);
    error_code error;
    while (!error && buffer_.size() > 0 && !parser_->is_done()) buffer_.consume(parser_->put(buffer_.data(), error));
    if (error && error != http::error::need_more) fail("there was no HTTP reply (is it gRPC's port?) from", error);
    parser_->is_done() ? finish() : read();
  }

  void on_closed(error_code reason) {
    // A server may close a connection that has been idle.
    if (!parser_->got_some() && std::exchange(was_idle_, false)) return connect(0);
    if (!parser_->is_header_done() || !parser_->need_eof())
      fail("the connection was lost before a whole reply from", reason);
    finish();
  }

  void finish() {
    const Clock::time_point now = Clock::now();
    const auto seconds = [](Clock::duration time) { return static_cast<float>(seconds_of(time)); };
    parser_->reply.timing = {seconds(now - started_), seconds(sent_ - started_), seconds(now - first_byte_)};
    pool_.replies.push_back(std::move(parser_->reply));
    if (!parser_->keep_alive()) close();
    pool_.idle.push_back(this);
  }

  State& pool_;
  Socket socket_;
  std::optional<asio::ssl::stream<Socket&>> tls_;
  boost::beast::flat_buffer buffer_;
  std::optional<ReplyParser> parser_;
  std::string_view message_;
  bool was_idle_ = false;
  Clock::time_point started_, sent_, first_byte_;
};

HttpPool::HttpPool(const Address& address, bool keeps_bodies) : state_(new State{address, keeps_bodies}) {
  error_code error;
  for (const auto& found : tcp::resolver(state_->io).resolve(address.host, address.port, error))
    state_->endpoints.push_back(found.endpoint());
  if (state_->endpoints.empty()) reject("cannot find the host {}: {}", address.host, error.message());
  if (!address.uses_tls) return;
  asio::ssl::context& tls = state_->tls.emplace(asio::ssl::context::tls_client);
  tls.set_verify_mode(asio::ssl::verify_peer);
  address.authorities.empty() ? tls.set_default_verify_paths()
                              : tls.add_certificate_authority(asio::buffer(address.authorities));
}

HttpPool::~HttpPool() = default;

void HttpPool::send(std::string_view message) {
  if (state_->idle.empty())
    state_->idle.push_back(state_->connections.emplace_back(std::make_unique<Connection>(*state_)).get());
  Connection& connection = *state_->idle.back();
  state_->idle.pop_back();
  connection.send(message);
}

std::span<const HttpReply> HttpPool::wait(Clock::time_point until) {
  State& state = *state_;
  state.replies.clear();
  // This uses a timer, since io_context's own timed wait is rounded to milliseconds.
  if (!state.is_timer_set || state.timer.expiry() != until) {
    state.is_timer_set = true;
    state.timer.expires_at(until);
    state.timer.async_wait([&state](error_code error) {
      if (!error) state.is_timer_set = Clock::now() < state.timer.expiry();
    });
  }
  if (state.io.stopped()) state.io.restart();
  while (state.replies.empty() && state.is_timer_set) state.io.run_one();
  return state.replies;
}

}  // namespace keelrt::perf
