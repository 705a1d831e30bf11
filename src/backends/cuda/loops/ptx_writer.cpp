#include "backends/cuda/loops/ptx_writer.h"

namespace keel::cuda {
namespace {

constexpr std::array<std::string_view, 4> kPrefixes{"%p", "%h", "%r", "%d"};
constexpr std::array<std::string_view, 4> kBitTypes{"pred", "b16", "b32", "b64"};

}  // namespace

Width width_of(DType type) {
  if (type == DType::Bool) return Width::Predicate;
  return size_of(type) == 8 ? Width::B64 : Width::B32;
}

std::string_view suffix_of(DType type) {
  switch (type) {
    case DType::Bool: return "pred";
    case DType::I32: return "s32";
    case DType::U32: return "u32";
    case DType::I64: return "s64";
    case DType::U64: return "u64";
    case DType::F32: return "f32";
    case DType::F64: return "f64";
    default: fail(ErrorCode::Internal, "internal error: {} is not a register type", type);
  }
}

std::string_view bits_suffix_of(DType type) { return kBitTypes[static_cast<size_t>(width_of(type))]; }

PtxWriter::Scope::~Scope() {
  for (; writer_.keys_.size() > start_; writer_.keys_.pop_back()) writer_.known_.erase(writer_.keys_.back());
}

Operand PtxWriter::fresh(Width width) {
  const auto kind = static_cast<size_t>(width);
  return formatted("{}{}", kPrefixes[kind], registers_[kind]++);
}

Operand PtxWriter::compute(Width width, std::string_view opcode, std::initializer_list<Operand> operands) {
  const std::string sources = joined(operands, ", ");
  return once(formatted("{} {}", opcode, sources), [&] {
    const Operand result = fresh(width);
    line("{} {}, {}", opcode, result, sources);
    return Operands{result};
  })[0];
}

Operand PtxWriter::compute(DType type, std::string_view opcode, std::initializer_list<Operand> operands) {
  return compute(width_of(type), formatted("{}.{}", opcode, suffix_of(type)), operands);
}

Operands PtxWriter::once(const std::string& key, FunctionRef<Operands()> write) {
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  Operands results = write();
  known_.emplace(key, results);
  keys_.push_back(key);
  return results;
}

std::string PtxWriter::body() const {
  std::string text;
  for (size_t kind = 0; kind < registers_.size(); ++kind) {
    if (registers_[kind] > 0)
      text += formatted("  .reg .{} {}<{}>;\n", kBitTypes[kind], kPrefixes[kind], registers_[kind]);
  }
  return text + code_;
}

}  // namespace keel::cuda
