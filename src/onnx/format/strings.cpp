#include "onnx/format/strings.h"

#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>
#include <memory_resource>
#include <utility>

#include "base/error.h"

namespace keel::onnx {
namespace {

thread_local RunStrings* innermost = nullptr;

}  // namespace

struct StringTable::Characters {
  std::pmr::monotonic_buffer_resource own;
  std::shared_ptr<const void> of_base;
};

struct StringTable::Ids : boost::unordered_flat_map<std::string_view, int64_t> {};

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

std::optional<int64_t> StringTable::find(std::string_view text) const {
  if (const std::optional<int64_t> id = base_ != nullptr ? base_->find(text) : std::nullopt) return id;
  const auto found = ids_->find(text);
  return found != ids_->end() ? std::optional(found->second) : std::nullopt;
}

int64_t StringTable::intern(std::string_view text) {
  if (const std::optional<int64_t> known = find(text)) return *known;
  char* copy = static_cast<char*>(characters_->own.allocate(text.size() + 1, 1));
  *std::ranges::copy(text, copy).out = '\0';
  const int64_t id = size();
  ids_->emplace(texts_.emplace_back(copy, text.size()), id);
  return id;
}

int64_t StringTable::id_of(std::string_view text) const {
  const std::optional<int64_t> id = find(text);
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

}  // namespace keel::onnx
