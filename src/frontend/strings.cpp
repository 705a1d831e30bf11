#include "frontend/strings.h"

#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>
#include <memory_resource>
#include <utility>

#include "base/error.h"

namespace keel {
namespace {

thread_local RunStrings* innermost = nullptr;

}  // namespace

struct StringTable::Characters {
  std::pmr::monotonic_buffer_resource own;
  std::shared_ptr<const void> of_base;
};

// A string is hashed once, however many tables are searched and however often they grow.
struct StringTable::Key {
  struct Hash {
    using is_avalanching = std::true_type;  // NOLINT(readability-identifier-naming): Boost looks for this name.
    size_t operator()(const Key& key) const { return key.hash; }
  };

  explicit Key(std::string_view characters) : hash(boost::hash<std::string_view>()(characters)), text(characters) {}
  bool operator==(const Key&) const = default;

  size_t hash;
  std::string_view text;
};

struct StringTable::Ids : boost::unordered_flat_map<Key, int64_t, Key::Hash> {};

StringTable::StringTable(const StringTable* base)
    : base_(base), characters_(std::make_shared<Characters>()), ids_(std::make_unique<Ids>()) {
  if (base == nullptr) {
    intern("");
  } else {
    first_id_ = base->size();
    characters_->of_base = base->characters_;
  }
}

StringTable::~StringTable() = default;

std::optional<int64_t> StringTable::find(const Key& key) const {
  if (const std::optional<int64_t> id = base_ != nullptr ? base_->find(key) : std::nullopt) return id;
  const auto found = ids_->find(key);
  return found != ids_->end() ? std::optional(found->second) : std::nullopt;
}

void StringTable::expect(int64_t count) {
  if (repeats()) return;
  // Many strings may be alike, so more room than this waits until it is needed.
  constexpr int64_t kMostAhead = 1 << 14;
  const size_t total = texts_.size() + std::min(count, kMostAhead);
  if (total > ids_->max_load()) ids_->reserve(total);
}

int64_t StringTable::append(std::string_view text) {
  char* copy = static_cast<char*>(characters_->own.allocate(text.size() + 1, 1));
  *std::ranges::copy(text, copy).out = '\0';
  texts_.emplace_back(copy, text.size());
  return size() - 1;
}

int64_t StringTable::intern(std::string_view text) {
  if (repeats()) {
    const std::optional<int64_t> known = text.size() <= base_->longest_ ? base_->find(Key(text)) : std::nullopt;
    return known ? *known : append(text);
  }
  Key key(text);
  if (const std::optional<int64_t> known = find(key)) return *known;
  const int64_t id = append(text);
  key.text = texts_.back();
  longest_ = std::max(longest_, text.size());
  ids_->emplace(key, id);
  return id;
}

int64_t StringTable::id_of(std::string_view text) const {
  const std::optional<int64_t> id = find(Key(text));
  ensure(id.has_value(), "a string of the model is not in its table");
  return *id;
}

std::string_view StringTable::text(int64_t id) const {
  if (id < 0 || id >= size()) fail(ErrorCode::InvalidArgument, "a number is used where a string is expected");
  return id < first_id_ ? base_->text(id) : texts_[id - first_id_];
}

RunStrings::RunStrings(const StringTable& of_model) : of_model_(of_model), outer_(std::exchange(innermost, this)) {}

RunStrings::~RunStrings() { innermost = outer_; }

StringTable& RunStrings::current() {
  if (innermost == nullptr) fail(ErrorCode::Unsupported, "operators on text work only in an ordinary run");
  if (!innermost->table_) innermost->table_.emplace(&innermost->of_model_);
  return *innermost->table_;
}

}  // namespace keel
