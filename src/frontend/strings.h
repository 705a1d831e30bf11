// Strings as numbers. A tensor of strings is an I64 tensor of ids, and equal strings have equal ids wherever the model
// could tell, so moving, comparing and looking up strings is integer work on any device. The empty string's id is 0.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

namespace keel {

class StringTable {
 public:
  // Continues a table that no longer changes, if one is given.
  explicit StringTable(const StringTable* base = nullptr);
  ~StringTable();
  StringTable(const StringTable&) = delete;
  StringTable& operator=(const StringTable&) = delete;

  // For a model that compares strings only with its own. The tables that continue this one then give a new id to each
  // string that this one lacks, which spares them a hash table.
  void allow_repeats_in_runs(bool allows) { allows_repeats_ = allows; }

  // Makes room for that many more strings.
  void expect(int64_t count);
  int64_t intern(std::string_view text);
  // For a string that is in the table.
  [[nodiscard]] int64_t id_of(std::string_view text) const;
  // A null character follows it. It stays where it is for as long as the table or a copy of `characters()` lives.
  [[nodiscard]] std::string_view text(int64_t id) const;
  [[nodiscard]] std::shared_ptr<const void> characters() const { return characters_; }
  [[nodiscard]] int64_t size() const { return first_id_ + std::ssize(texts_); }

 private:
  struct Characters;
  struct Key;
  struct Ids;

  [[nodiscard]] std::optional<int64_t> find(const Key& key) const;
  [[nodiscard]] bool repeats() const { return base_ != nullptr && base_->allows_repeats_; }
  int64_t append(std::string_view text);

  const StringTable* base_ = nullptr;
  int64_t first_id_ = 0;
  size_t longest_ = 0;
  bool allows_repeats_ = false;
  std::shared_ptr<Characters> characters_;
  std::vector<std::string_view> texts_;
  std::unique_ptr<Ids> ids_;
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

}  // namespace keel
