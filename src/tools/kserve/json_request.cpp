// Requests are read as a stream of events, so a tensor's numbers go straight to their binary form.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/unicode.h"
#include "tools/kserve/elements.h"
#include "tools/kserve/infer_json.h"
#include "tools/kserve/message_json.h"

namespace keelrt::server {
namespace {

// Lets the reader see how far the parser has come.
struct Cursor {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  const char& operator*() const { return *at; }
  Cursor& operator++() {
    *reached = at++;
    return *this;
  }
  bool operator==(const Cursor& other) const { return at == other.at; }

  const char* at;
  const char** reached;
};

// What a value is, by where it stands.
enum class Part : std::uint8_t {
  Request,
  Inputs,
  Input,
  Outputs,
  Output,
  Shape,
  Size,
  Data,
  Parameters,
  Parameter,
  Id,
  Name,
  Datatype,
  Other
};

struct Member {
  Part of;
  std::string_view key;
  Part part;
  std::string_view form;
};

constexpr std::array<Member, 11> kMembers{{
    {Part::Request, "id", Part::Id, "a string"},
    {Part::Request, "inputs", Part::Inputs, "an array of objects"},
    {Part::Request, "outputs", Part::Outputs, "an array of objects"},
    {Part::Request, "parameters", Part::Parameters, "an object"},
    {Part::Input, "name", Part::Name, "a string"},
    {Part::Input, "datatype", Part::Datatype, "a string"},
    {Part::Input, "shape", Part::Shape, "an array of whole numbers, 0 or more"},
    {Part::Input, "data", Part::Data, "an array"},
    {Part::Input, "parameters", Part::Parameters, "an object"},
    {Part::Output, "name", Part::Name, "a string"},
    {Part::Output, "parameters", Part::Parameters, "an object"},
}};

// Its public functions are nlohmann's SAX interface.
class Reader {
 public:
  // `types` are those of the inputs, if an earlier reading found data before its datatype.
  explicit Reader(std::vector<const Datatype*> types) : types_(std::move(types)) {}

  InferRequest request;
  bool passed_over_data = false;

  bool null() {
    if (open_.empty() || !is_object(open_.back().part)) return next() == Part::Other || mismatch();
    return true;  // as if the member were absent
  }
  bool boolean(bool value) { return next() == Part::Data ? number(uint64_t{value}) : scalar(value); }
  bool number_integer(int64_t value) { return value == 0 ? number(uint64_t{0}) : number(value); }
  bool number_unsigned(uint64_t value) { return number(value); }
  bool number_float(double value, const std::string& /*text*/) { return number(value); }
  bool binary(nlohmann::json::binary_t& /*value*/) { return mismatch(); }

  bool string(std::string& value) {
    switch (next()) {
      case Part::Id: request.id = value; break;
      case Part::Datatype: input().type = &datatype_named(value); break;
      case Part::Name: (open_.back().part == Part::Input ? input().name : request.outputs.back().name) = value; break;
      case Part::Data:
        if (!takes_element()) break;
        if (!input().type->is_bytes())
          reject("the input \"{}\" is {}, but its data has the string \"{}\"", input().name, input().type->name, value);
        append_element(*input().decoded, value);
        break;
      default: return scalar(std::string_view(value));
    }
    return true;
  }

  bool key(std::string& name) {
    Open& object = open_.back();
    key_ = name;
    member_ =
        std::ranges::find_if(kMembers, [&](const Member& each) { return each.of == object.part && each.key == name; });
    if (member_ == kMembers.end()) return true;
    const int64_t bit = int64_t{1} << (member_ - kMembers.begin());
    if ((object.count & bit) != 0) reject("\"{}\" is given twice", name);
    object.count |= bit;
    return true;
  }

  bool start_object(size_t /*size*/) {
    const Part part = next() == Part::Parameter ? Part::Other : next();
    if (!is_object(part) && part != Part::Other) return mismatch();
    if (part == Part::Output) request.outputs.emplace_back();
    if (part == Part::Input) {
      const size_t index = request.inputs.size();
      request.inputs.push_back({.type = index < types_.size() ? types_[index] : nullptr});
      has_shape_ = false;
      nesting_.clear();
    }
    if (std::max(request.inputs.size(), request.outputs.size()) > kMostTensors)
      reject("the request has more than {} tensors", kMostTensors);
    return enter(part);
  }

  bool end_object() {
    if (open_.back().part == Part::Input) check_input();
    open_.pop_back();
    return true;
  }

  bool start_array(size_t /*size*/) {
    const Part part = next() == Part::Parameter ? Part::Other : next();
    if (part == Part::Shape) {
      has_shape_ = true;
    } else if (part == Part::Data) {
      if (data_depth_++ > 0) ++open_.back().count;
      if (!input().decoded) input().decoded.emplace();
    } else if (part != Part::Inputs && part != Part::Outputs && part != Part::Other) {
      return mismatch();
    }
    return enter(part);
  }

  bool end_array() {
    if (open_.back().part == Part::Data) {
      nesting_.resize(std::max(nesting_.size(), data_depth_), -1);
      int64_t& size = nesting_[--data_depth_];
      if (size >= 0 && size != open_.back().count && input().type != nullptr)
        reject("the data of the input \"{}\" has rows of {} and of {} values", input().name, size, open_.back().count);
      size = open_.back().count;
    }
    open_.pop_back();
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& token, const nlohmann::json::exception& error) {
    if (data_depth_ > 0 && (token.ends_with('N') || token.ends_with('I')))
      reject("JSON has no NaN or Infinity; send such values as binary data");
    reject("{}", cause_of_json_error(error.what()));
  }

 private:
  struct Open {
    Part part;
    const Member* member;  // the innermost one that it is or belongs to
    int64_t count = 0;     // an array's values, or a bit for each member of an object that has been seen
  };

  static bool is_object(Part part) {
    return part == Part::Request || part == Part::Input || part == Part::Output || part == Part::Parameters;
  }

  Input& input() { return request.inputs.back(); }

  [[nodiscard]] Part next() const {
    if (open_.empty()) return Part::Request;
    switch (open_.back().part) {
      case Part::Inputs: return Part::Input;
      case Part::Outputs: return Part::Output;
      case Part::Shape: return Part::Size;
      case Part::Data: return Part::Data;
      case Part::Parameters: return Part::Parameter;
      default: return is_object(open_.back().part) && member_ != kMembers.end() ? member_->part : Part::Other;
    }
  }

  [[nodiscard]] const Member* member() const {
    return open_.empty() || is_object(open_.back().part) ? member_ : open_.back().member;
  }

  bool enter(Part part) {
    constexpr size_t kDeepest = 64;
    if (open_.size() == kDeepest) reject("the JSON is nested more than {} deep", kDeepest);
    open_.push_back({part, member()});
    return true;
  }

  [[noreturn]] bool mismatch() {
    if (open_.empty()) reject("the request must be a JSON object with \"inputs\"");
    if (data_depth_ > 0) reject("the data of the input \"{}\" holds a null or an object", input().name);
    reject("\"{}\" must be {}", member()->key, member()->form);
  }

  bool takes_element() {
    if (data_depth_ == 0) return mismatch();
    ++open_.back().count;
    passed_over_data |= input().type == nullptr;
    return input().type != nullptr;
  }

  template <class Number>
  bool number(Number value) {
    const Part part = next();
    if (part == Part::Data) {
      if (takes_element()) append_number(input(), value);
      return true;
    }
    if (part != Part::Size) return scalar(std::conditional_t<std::is_unsigned_v<Number>, uint64_t, double>(value));
    int64_t size = 0;
    if (!converts(value, size) || size < 0) return mismatch();
    if (input().shape.size() == kMostAxes) reject("a shape has more than {} axes", kMostAxes);
    input().shape.push_back(size);
    return true;
  }

  bool scalar(const Parameter& value) {
    if (next() != Part::Parameter) return next() == Part::Other || mismatch();
    const Part owner = open_[open_.size() - 2].part;
    if (owner == Part::Request) set_parameter(request, key_, value);
    if (owner == Part::Input) set_parameter(input(), key_, value);
    if (owner == Part::Output) set_parameter(request.outputs.back(), key_, value);
    return true;
  }

  void check_input() {
    const Input& given = input();
    if (given.name.empty()) reject("an input has no \"name\"");
    if (given.type == nullptr) reject("the input \"{}\" has no \"datatype\"", given.name);
    if (!has_shape_) reject("the input \"{}\" has no \"shape\"", given.name);
    const size_t count = element_count(given.shape);
    if (!given.decoded || passed_over_data) return;
    // Data may be nested less deeply than the shape, or more, but one that looks like another shape is a mistake.
    if (count > 0 && nesting_.size() > 1 && nesting_.size() == given.shape.size() && nesting_ != given.shape) {
      reject("the input \"{}\" has the shape {}, but its data is nested as {}", given.name, shape_text(given.shape),
             shape_text(nesting_));
    }
    if (given.type->is_bytes()) {
      split_elements(*given.decoded, count);
    } else if (const size_t values = given.decoded->size() / given.type->size(); values != count) {
      reject("the input \"{}\" has {} values, but its shape {} needs {}", given.name, values, shape_text(given.shape),
             count);
    }
  }

  std::vector<const Datatype*> types_;
  std::vector<Open> open_;
  std::string key_;
  const Member* member_ = kMembers.end();
  bool has_shape_ = false;
  size_t data_depth_ = 0;
  Shape nesting_;  // the length of the data's arrays at each depth
};

InferRequest read_json(std::string_view json, std::vector<const Datatype*> types = {}) {
  Reader reader(std::move(types));
  const char* reached = json.data();
  try {
    nlohmann::json::sax_parse(Cursor{json.data(), &reached}, Cursor{json.data() + json.size(), &reached}, &reader,
                              nlohmann::json::input_format_t::json, true, true);
  } catch (const Refusal& refusal) {
    reject("line {} of the request: {}", std::count(json.data(), reached, '\n') + 1, refusal.what());
  }
  if (!reader.passed_over_data) return std::move(reader.request);
  std::vector<const Datatype*> found;
  for (const Input& input : reader.request.inputs) found.push_back(input.type);
  return read_json(json, std::move(found));
}

}  // namespace

InferRequest read_json_request(std::string_view body, std::optional<size_t> json_bytes) {
  if (json_bytes == 0) return {.inputs = {Input{.borrowed = body}}, .is_raw = true, .binary_outputs = true};
  if (body.empty()) reject("the request has no body");
  if (json_bytes > body.size())
    reject("the Inference-Header-Content-Length is {}, but the body has {} bytes", *json_bytes, body.size());
  const std::string_view json = body.substr(0, json_bytes.value_or(body.size()));
  std::string_view rest = body.substr(json.size());
  InferRequest request = read_json(keel::decode_text(json));
  for (Input& input : request.inputs) {
    if (!input.binary_bytes) continue;
    if (*input.binary_bytes > rest.size()) {
      reject("the input \"{}\" has a binary_data_size of {}, but {} bytes are left after the JSON{}", input.name,
             *input.binary_bytes, rest.size(),
             json_bytes ? "" : "; the header Inference-Header-Content-Length is missing");
    }
    input.borrowed = rest.substr(0, *input.binary_bytes);
    rest.remove_prefix(*input.binary_bytes);
  }
  if (!rest.empty()) reject("the body ends with {} bytes that no input's binary_data_size covers", rest.size());
  return request;
}

}  // namespace keelrt::server
