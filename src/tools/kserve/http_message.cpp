#include "tools/kserve/http_message.h"

#include <zlib.h>

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>
#include <cstring>
#include <ranges>

#include "base/scan.h"
#include "base/text.h"

namespace keelrt::server {
namespace {

namespace beast = boost::beast;
namespace http = beast::http;
using Text = beast::string_view;
using Code = beast::error_code;

int status_of(Fault fault) {
  switch (fault) {
    case Fault::Unauthenticated: return 401;
    case Fault::Forbidden: return 403;
    case Fault::NotFound: return 404;
    case Fault::WrongMethod: return 405;
    case Fault::TooSlow: return 408;
    case Fault::TooLarge: return 413;
    case Fault::Internal: return 500;
    case Fault::Unsupported: return 501;
    case Fault::Unavailable:
    case Fault::Expired: return 503;
    default: return 400;
  }
}

std::string unescaped(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte =
        text[at] == '%' && at + 2 < text.size() ? keel::parse_as<uint8_t>(text.substr(at + 1, 2), 16) : std::nullopt;
    plain += byte ? static_cast<char>(*byte) : text[at];
    at += byte ? 2 : 0;
  }
  return plain;
}

[[noreturn]] void refuse_size(size_t most_bytes) {
  refuse(Fault::TooLarge, "the request is larger than {} bytes, which the server's --max-request-bytes allows",
         most_bytes);
}

// Keeps only the fields that the server reads.
class Collector final : public http::basic_parser<true> {
 public:
  HttpRequest request;

  // Pages that are only reserved take no memory, so a client must still send what it declares.
  std::span<char> room(size_t bytes) {
    if (!body_) request.body_memory = body_ = std::make_shared<beast::flat_buffer>();
    return {static_cast<char*>(body_->prepare(bytes).data()), bytes};
  }

 private:
  void on_request_impl(http::verb /*verb*/, Text method, Text target, int /*version*/, Code& /*code*/) override {
    request.method = method;
    request.target = target;
  }

  void on_field_impl(http::field field, Text name, Text value, Code& /*code*/) override {
    if (field == http::field::authorization) request.authorization = value;
    if (field == http::field::content_encoding) request.content_encoding = keel::lower_case(value);
    if (field == http::field::origin) request.from_web_page = true;
    if (field == http::field::expect) request.expects_continue = beast::iequals(value, "100-continue");
    if (field == http::field::unknown && beast::iequals(name, "Inference-Header-Content-Length")) {
      request.json_bytes = keel::parse_count<size_t>(value);
      if (!request.json_bytes) reject("the Inference-Header-Content-Length must be a number of bytes");
    }
  }

  size_t on_body_impl(Text bytes, Code& /*code*/) override {
    if (bytes.empty()) return 0;
    char* const end = room(content_length_remaining().value_or(bytes.size())).data();
    if (end != bytes.data()) std::memcpy(end, bytes.data(), bytes.size());
    body_->commit(bytes.size());
    request.body = {static_cast<const char*>(body_->data().data()), body_->size()};
    return bytes.size();
  }

  size_t on_chunk_body_impl(uint64_t /*left*/, Text bytes, Code& code) override { return on_body_impl(bytes, code); }
  void on_finish_impl(Code& /*code*/) override {}
  void on_response_impl(int /*status*/, Text /*reason*/, int /*version*/, Code& /*code*/) override {}
  void on_trailer_field_impl(http::field /*field*/, Text /*name*/, Text /*value*/, Code& /*code*/) override {}
  void on_header_impl(Code& /*code*/) override {}
  void on_body_init_impl(const boost::optional<uint64_t>& /*length*/, Code& /*code*/) override {}
  void on_chunk_header_impl(uint64_t /*size*/, Text /*extensions*/, Code& /*code*/) override {}

  std::shared_ptr<beast::flat_buffer> body_;
};

}  // namespace

std::vector<std::string> HttpRequest::path() const {
  std::vector<std::string> parts;
  for (const auto part : std::string_view(target).substr(0, target.find('?')) | std::views::split('/')) {
    if (!part.empty()) parts.push_back(unescaped({part.begin(), part.end()}));
  }
  return parts;
}

void HttpRequest::decompress(size_t most_bytes) {
  if (content_encoding.empty() || content_encoding == "identity") return;
  if (content_encoding != "gzip" && content_encoding != "deflate")
    refuse(Fault::Unsupported, "the Content-Encoding \"{}\" is not supported; use gzip or deflate", content_encoding);
  constexpr int kEitherHeader = MAX_WBITS + 32;
  z_stream stream{};
  if (inflateInit2(&stream, kEitherHeader) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ends(&stream, inflateEnd);
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(body.data()));
  stream.avail_in = static_cast<uInt>(body.size());
  std::string plain;
  int result = Z_OK;
  while (result == Z_OK && stream.total_out <= most_bytes) {
    plain.resize(std::min(most_bytes + 1, (2 * plain.size()) + 4096));
    stream.next_out = reinterpret_cast<Bytef*>(plain.data()) + stream.total_out;
    stream.avail_out = static_cast<uInt>(plain.size() - stream.total_out);
    result = inflate(&stream, Z_NO_FLUSH);
  }
  if (stream.total_out > most_bytes) refuse_size(most_bytes);
  if (result != Z_STREAM_END || stream.avail_in > 0)
    reject("the body is not valid {}: {}", content_encoding,
           stream.msg != nullptr ? stream.msg : "its length is wrong");
  plain.resize(stream.total_out);
  const auto kept = std::make_shared<const std::string>(std::move(plain));
  body = *kept;
  body_memory = kept;
}

HttpResponse HttpResponse::of(const Refusal& refusal) {
  return {.status = status_of(refusal.fault()), .body = formatted("{{\"error\":{}}}", json_string(refusal.what()))};
}

std::string HttpResponse::head(bool keep_alive) const {
  size_t length = body.size();
  for (const std::string& tensor : tensors) length += tensor.size();
  std::string text = "HTTP/1.1 ";
  text.reserve(192);
  text.append(std::to_string(status)).append(" ").append(http::obsolete_reason(static_cast<http::status>(status)));
  text.append("\r\nContent-Type: ").append(tensors.empty() ? content_type : "application/octet-stream");
  text.append("\r\nContent-Length: ").append(std::to_string(length));
  if (!tensors.empty()) text.append("\r\nInference-Header-Content-Length: ").append(std::to_string(body.size()));
  if (status == status_of(Fault::Unauthenticated)) text += "\r\nWWW-Authenticate: Bearer";
  return text += keep_alive ? "\r\nConnection: keep-alive\r\n\r\n" : "\r\nConnection: close\r\n\r\n";
}

struct HttpParser::State {
  size_t most_body_bytes;
  std::optional<Collector> parser;
};

HttpParser::HttpParser(size_t most_body_bytes) : state_(std::make_unique<State>(most_body_bytes)) { start_next(); }

HttpParser::~HttpParser() = default;

void HttpParser::start_next() {
  Collector& parser = state_->parser.emplace();
  parser.header_limit(kMostHeaderBytes);
  parser.body_limit(state_->most_body_bytes);
}

size_t HttpParser::feed(std::string_view bytes) {
  Collector& parser = *state_->parser;
  Code code;
  const size_t used = parser.put(boost::asio::const_buffer(bytes.data(), bytes.size()), code);
  if (code == http::error::body_limit) refuse_size(state_->most_body_bytes);
  // The second case makes sure that the caller's buffer never fills with what cannot be used yet.
  if (code == http::error::header_limit || (code == http::error::need_more && bytes.size() - used > kMostHeaderBytes))
    refuse(Fault::TooLarge, "the request's header is larger than {} bytes", kMostHeaderBytes);
  if (code && code != http::error::need_more) reject("this is not a valid HTTP/1.1 request: {}", code.message());
  if (parser.is_done()) parser.request.keep_alive = parser.keep_alive();
  return used;
}

std::span<char> HttpParser::room() {
  Collector& parser = *state_->parser;
  if (!parser.is_header_done() || parser.is_done()) return {};
  const uint64_t rest = parser.content_length_remaining().value_or(0);
  return rest > 0 ? parser.room(rest) : std::span<char>();
}

bool HttpParser::has_header() const { return state_->parser->is_header_done(); }

bool HttpParser::is_done() const { return state_->parser->is_done(); }

HttpRequest& HttpParser::request() { return state_->parser->request; }

}  // namespace keelrt::server
