// HTTP/1.1 requests from bytes, and responses to bytes. Nothing here touches a socket.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tools/kserve/refusal.h"

namespace keelrt::server {

struct HttpRequest {
  std::string method;
  std::string target;
  std::string authorization;
  std::string content_encoding;
  std::optional<size_t> json_bytes;  // the Inference-Header-Content-Length
  bool from_web_page = false;        // it has an Origin
  bool expects_continue = false;
  bool keep_alive = false;
  std::string_view body;
  std::shared_ptr<const void> body_memory;

  // The parts of the path, with escapes decoded.
  [[nodiscard]] std::vector<std::string> path() const;
  // Undoes gzip or deflate.
  void decompress(size_t most_bytes);
};

struct HttpResponse {
  static HttpResponse of(const Refusal& refusal);

  [[nodiscard]] std::string head(bool keep_alive) const;

  int status = 200;
  std::string_view content_type = "application/json";
  std::string body;
  std::vector<std::string> tensors;  // of the binary extension, which follow the body
};

class HttpParser {
 public:
  static constexpr size_t kMostHeaderBytes = size_t{16} << 10;

  explicit HttpParser(size_t most_body_bytes);
  ~HttpParser();

  // Returns how many of the bytes it has used; the rest must come again, with more if it used none. It stops at the end
  // of the header and of the request. After a refusal the connection is of no more use.
  size_t feed(std::string_view bytes);
  // Where the rest of a body of known length belongs; empty if there is none. Bytes that are fed from there are not
  // copied.
  [[nodiscard]] std::span<char> room();
  [[nodiscard]] bool has_header() const;
  [[nodiscard]] bool is_done() const;
  [[nodiscard]] HttpRequest& request();
  void start_next();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace keelrt::server
