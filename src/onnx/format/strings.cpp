#include "onnx/format/strings.h"

#include <utility>

#include "base/error.h"

namespace keel::onnx {
namespace {

thread_local RunStrings* innermost = nullptr;

}  // namespace

std::optional<int64_t> StringTable::find(std::string_view text) const {
  if (const auto found = ids_.find(text); found != ids_.end()) return found->second;
  return base_ != nullptr ? base_->find(text) : std::nullopt;
}

int64_t StringTable::intern(std::string_view text) {
  if (const std::optional<int64_t> known = find(text)) return *known;
  const int64_t id = size();
  ids_.emplace(texts_.emplace_back(text), id);
  return id;
}

int64_t StringTable::id_of(std::string_view text) const {
  const std::optional<int64_t> id = find(text);
  ensure(id.has_value(), "a string of the model is not in its table");
  return *id;
}

const std::string& StringTable::text(int64_t id) const {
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
