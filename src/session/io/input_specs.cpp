#include "session/io/input_specs.h"

#include <map>

namespace keel::session {
namespace {

class SpecWriter {
 public:
  explicit SpecWriter(Range range = {0, kDimLimit}) : range_(range) {}

  Shape& start(const Declaration& input) {
    try {
      if (input.element_type == 0)
        fail(ErrorCode::Unsupported,
             "it must be declared as a tensor, a sequence of tensors, a map, or an optional one of those");
      return specs_.inputs.emplace_back(Type{element_type(input.element_type), {}}).type.shape;
    } catch (const Error& error) {
      throw error.at_node(formatted("input \"{}\"", input.name));
    }
  }

  // Axes share a symbol if they have the same name and the same `group`.
  Dim symbol(std::string_view name, int64_t group) {
    const auto known = named_.find({name, group});
    if (known != named_.end() && !name.empty()) return known->second;
    const SymbolId id = specs_.symbol_count++;
    return named_[{name, group}] =
               Dim(Symbol{id, name.empty() ? formatted("s{}", id) : std::string(name), range_, true});
  }

  // Axes share a symbol only if they have the same size too.
  Dim symbol_of_size(std::string_view name, int64_t size) {
    const Dim dim = symbol(name, size);
    specs_.example.resize(specs_.symbol_count, size);
    return dim;
  }

  InputSpecs finish() { return std::move(specs_); }

 private:
  Range range_;
  InputSpecs specs_;
  std::map<std::pair<std::string_view, int64_t>, Dim> named_;
};

// Some exporters name every dynamic axis so.
std::string_view meaningful(std::string_view name) { return name == "?" || name == "None" || name == "-1" ? "" : name; }

}  // namespace

std::optional<InputSpecs> declared_specs(const Signature& signature) {
  SpecWriter writer;
  bool has_ranks = true;
  std::map<std::string_view, int64_t> branches = signature.branches;
  for (const Declaration& input : signature.inputs) {
    Shape& shape = writer.start(input);
    has_ranks = has_ranks && input.shape;
    if (!input.shape) continue;
    for (const DeclaredDim& dim : *input.shape) {
      const int64_t group = shape.empty() ? 0 : branches[input.name];
      shape.push_back(dim.size >= 0 ? dim.size : writer.symbol(meaningful(dim.name), group));
    }
  }
  return has_ranks ? std::optional(writer.finish()) : std::nullopt;
}

InputSpecs specs_for(const Signature& signature, InputShapes shape_of, bool fixes_all) {
  SpecWriter writer;
  for (size_t index = 0; index < signature.inputs.size(); ++index) {
    const Declaration& input = signature.inputs[index];
    Shape& shape = writer.start(input);
    for (const int64_t size : shape_of(index)) {
      const bool is_declared = input.shape && shape.size() < input.shape->size();
      const DeclaredDim declared = is_declared ? (*input.shape)[shape.size()] : DeclaredDim();
      shape.push_back(
          fixes_all || size <= 1 || declared.size >= 0 ? size : writer.symbol_of_size(meaningful(declared.name), size));
    }
  }
  return writer.finish();
}

InputSpecs batched_specs(const Signature& signature, std::span<const std::vector<int64_t>> shapes, Range range) {
  SpecWriter writer(range);
  const Dim batch = shapes[0][0] >= 0 ? shapes[0][0] : writer.symbol("", 0);
  for (size_t index = 0; index < signature.inputs.size(); ++index) {
    const Declaration& input = signature.inputs[index];
    Shape& shape = writer.start(input) = {batch};
    for (const int64_t size : std::span(shapes[index]).subspan(1)) {
      const std::string_view name = input.shape ? (*input.shape)[shape.size()].name : "";
      shape.push_back(size >= 0 ? size : writer.symbol(meaningful(name), 0));
    }
  }
  return writer.finish();
}

}  // namespace keel::session
