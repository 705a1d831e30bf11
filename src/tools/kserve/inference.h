// One inference's request and response, whatever the transport.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/dtype.h"
#include "tools/kserve/refusal.h"

namespace keelrt::server {

using Shape = std::vector<int64_t>;

// Each type of the protocol exists once, so addresses may be compared.
struct Datatype {
  std::string_view name;  // on the wire
  int32_t dtype;          // as in KeelrtTensor
  int config_number;      // as in model_config.proto

  // Each element is a 4-byte length and that many bytes.
  [[nodiscard]] bool is_bytes() const { return name == "BYTES"; }
  // These two are not for BYTES.
  [[nodiscard]] keel::DType element() const { return static_cast<keel::DType>(dtype); }
  [[nodiscard]] size_t size() const { return keel::size_of(element()); }
};

std::span<const Datatype> datatypes();
// In any letter case. Fails with the list of names.
const Datatype& datatype_named(std::string_view name);

// Bounds what a request can make the server allocate before it is held against a model.
constexpr size_t kMostTensors = 1024;
constexpr size_t kMostAxes = 12;

// A part of a registered region of shared memory.
struct SharedPart {
  std::string region;
  uint64_t offset = 0;
  std::optional<uint64_t> bytes;
};

struct Input {
  std::string name;
  const Datatype* type = nullptr;
  Shape shape;
  // The elements, in their binary form, are in one of these three.
  std::optional<std::string_view> borrowed;  // from the transport's buffer
  std::optional<std::string> decoded;
  std::optional<SharedPart> shared;
  std::optional<uint64_t> binary_bytes;  // as HTTP declares them

  [[nodiscard]] std::string_view contents() const { return decoded ? *decoded : borrowed.value_or(""); }
};

struct WantedOutput {
  std::string name;
  std::optional<bool> binary;
  uint64_t classes = 0;  // asks for the best few elements, as text
  std::optional<SharedPart> shared;
};

struct InferRequest {
  std::string model;
  std::string version;
  std::string id;
  std::vector<Input> inputs;
  std::vector<WantedOutput> outputs;  // empty for all
  bool is_raw = false;                // its one input has only bytes
  bool binary_outputs = false;
  uint64_t priority = 0;
  uint64_t timeout_microseconds = 0;
};

// One for each of the request's outputs.
struct Output {
  const Datatype* type = nullptr;
  Shape shape;
  std::string contents;  // empty if they went to shared memory
  size_t bytes = 0;
};

// A negative or fractional number is a double.
using Parameter = std::variant<bool, uint64_t, double, std::string_view>;

// Parameters that mean nothing here are passed over, as the protocol asks.
void set_parameter(InferRequest& request, std::string_view key, const Parameter& value);
void set_parameter(Input& input, std::string_view key, const Parameter& value);
void set_parameter(WantedOutput& output, std::string_view key, const Parameter& value);

// Fails for a negative size, too many axes, or a count that overflows.
size_t element_count(std::span<const int64_t> shape);
// "[1,3,224,224]"
std::string shape_text(std::span<const int64_t> shape);

// Between the elements of a BYTES tensor and their binary form.
void append_element(std::string& contents, std::string_view element);
std::vector<std::string_view> split_elements(std::string_view contents, size_t count);

}  // namespace keelrt::server
