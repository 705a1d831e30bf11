// Writes the body of one PTX kernel. Asking twice for the same computation gives the same register, which is how the
// points that a thread handles come to share whatever does not vary between them.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/dtype.h"
#include "base/function_ref.h"

namespace keel::cuda {

// A register, an immediate or an address, as PTX spells it.
using Operand = std::string;
using Operands = std::vector<Operand>;

// Registers are untyped bits; instructions give them a type.
enum class Width : std::uint8_t { Predicate, B16, B32, B64 };

// For register types: how one is held, its instruction suffix ("s32"), and the suffix for its bits ("b32").
Width width_of(DType type);
std::string_view suffix_of(DType type);
std::string_view bits_suffix_of(DType type);

class PtxWriter {
 public:
  // Forgets, when it ends, what was computed during its life. Code that may be skipped or repeated needs one.
  class Scope {
   public:
    explicit Scope(PtxWriter& writer) : writer_(writer), start_(writer.keys_.size()) {}
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    PtxWriter& writer_;
    size_t start_;
  };

  explicit PtxWriter(int architecture) : architecture_(architecture) {}

  [[nodiscard]] int architecture() const { return architecture_; }

  Operand fresh(Width width);
  // The result of a pure instruction. No operand may change while the result is remembered.
  Operand compute(Width width, std::string_view opcode, std::initializer_list<Operand> operands);
  // The same, for the instruction `opcode`.TYPE with a result of that type.
  Operand compute(DType type, std::string_view opcode, std::initializer_list<Operand> operands);
  // What `write` returned when it was last given this key.
  Operands once(const std::string& key, FunctionRef<Operands()> write);

  template <class... Args>
  void line(std::format_string<const Args&...> pattern, const Args&... args) {
    code_ += formatted("  {};\n", formatted(pattern, args...));
  }
  void append(std::string_view text) { code_ += text; }

  std::string new_label() { return formatted("L{}", labels_++); }
  void place(const std::string& label) { code_ += label + ":\n"; }

  // The register declarations and the code.
  [[nodiscard]] std::string body() const;

 private:
  int architecture_;
  std::string code_;
  std::array<int, 4> registers_{};
  int labels_ = 0;
  std::unordered_map<std::string, Operands> known_;
  std::vector<std::string> keys_;  // of known_, oldest first
};

}  // namespace keel::cuda
