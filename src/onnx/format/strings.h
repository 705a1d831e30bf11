// Strings as numbers. A tensor of strings is an I64 tensor of ids, and equal strings have equal ids, so moving,
// comparing and looking up strings is integer work on any device. The empty string's id is 0.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

namespace keel::onnx {

class StringTable {
 public:
  StringTable() { intern(""); }
  // Continues a table that no longer changes.
  explicit StringTable(const StringTable* base) : base_(base), first_id_(base->size()) {}
  StringTable(const StringTable&) = delete;
  StringTable& operator=(const StringTable&) = delete;

  int64_t intern(std::string_view text);
  // For a string that is in the table.
  [[nodiscard]] int64_t id_of(std::string_view text) const;
  [[nodiscard]] const std::string& text(int64_t id) const;
  [[nodiscard]] int64_t size() const { return first_id_ + std::ssize(texts_); }

 private:
  [[nodiscard]] std::optional<int64_t> find(std::string_view text) const;

  const StringTable* base_ = nullptr;
  int64_t first_id_ = 0;
  std::deque<std::string> texts_;
  std::unordered_map<std::string_view, int64_t> ids_;
};

// The strings of the run on this thread: the model's own, then those that the run is given or makes. It allocates
// nothing until they are asked for.
class RunStrings {
 public:
  explicit RunStrings(const StringTable& of_model);
  ~RunStrings();
  RunStrings(const RunStrings&) = delete;
  RunStrings& operator=(const RunStrings&) = delete;

  // Those of the innermost RunStrings.
  static StringTable& current();

 private:
  const StringTable& of_model_;
  std::optional<StringTable> table_;
  RunStrings* outer_;
};

}  // namespace keel::onnx
