// What a model says about one of its inputs or outputs. Element types have the numbers of KeelrtDType, which are
// ONNX's.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"

namespace keel {

class StringTable;

// The element type of strings. A tensor of them holds their ids; see strings.h.
constexpr int64_t kStringType = 8;

struct DeclaredDim {
  int64_t size = -1;  // -1 if dynamic
  std::string_view name;
  std::string_view denotation;
};

// The kinds of values, and the tensors that stand for each.
enum class Container : std::uint8_t {
  Tensor,
  Sequence,  // all its tensors' elements as one vector, and a table of their shapes
  Map,       // a vector of keys and one of values
  Maps,      // a sequence of maps with the same keys: those, and a row of values for each map
  Other,     // only in declarations: a type that is not supported
  Tuple,     // never in declarations: a sequence whose length is known, as its tensors
  Nothing,   // never in declarations: an input that is left out, or an optional that never has a value
};

// The table of a Sequence has a row for each tensor: its rank, how many elements it has, and its sizes, then ones.
constexpr int64_t kRankColumn = 0;
constexpr int64_t kCountColumn = 1;
constexpr int64_t kFirstSizeColumn = 2;
constexpr int64_t kShapeColumns = kFirstSizeColumn + 12;

// The element type and the shape are those of the innermost tensor.
struct Declaration {
  std::string_view name;
  int64_t element_type = 0;  // 0 if it is not declared
  std::optional<std::vector<DeclaredDim>> shape;
  Container container = Container::Tensor;
  bool is_optional = false;
  int64_t key_type = 0;                      // of a map
  std::shared_ptr<const Declaration> whole;  // the value that this is a part of; see declared_parts.h
};

// Fails with Unsupported, naming the type.
DType element_type(int64_t number);

// As ONNX writes them: "tensor(float)", "optional(seq(tensor(int64)))".
std::string element_type_text(int64_t element_type);
std::string type_text(const Declaration& value);

}  // namespace keel
