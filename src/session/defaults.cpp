#include "session/defaults.h"

#include <algorithm>
#include <cstring>

#include "base/notice.h"
#include "session/session.h"

namespace keel::session {
namespace {

// Each holds its own copy of the weights.
constexpr size_t kMostSessions = 4;

}  // namespace

std::vector<size_t> Defaults::replaced_by(std::span<const KeelrtTensor> inputs) const {
  std::vector<size_t> replaced;
  for (size_t index = 0; index < declared_.size(); ++index) {
    const auto replaces = [&](const KeelrtTensor& input) {
      return input.name != nullptr && std::strcmp(input.name, declared_.all()[index].name) == 0;
    };
    if (std::ranges::any_of(inputs, replaces)) replaced.push_back(index);
  }
  return replaced;
}

std::shared_ptr<Session> Defaults::session_for(std::span<const KeelrtTensor> inputs) {
  std::vector<size_t> replaced = replaced_by(inputs);
  if (replaced.empty()) return nullptr;
  const auto known = [&]() -> std::shared_ptr<Session> {
    const auto found = std::ranges::find_if(sessions_, [&](const auto& each) { return each.first == replaced; });
    return found != sessions_.end() ? found->second : nullptr;
  };
  std::unique_lock lock(mutex_);
  if (std::shared_ptr<Session> session = known()) return session;
  // A fork waits for every lock, so none may be held while compiling, or while the caller is given the notice.
  lock.unlock();
  std::shared_ptr<Session> session = compile(replaced);
  lock.lock();
  if (std::shared_ptr<Session> earlier = known()) return earlier;
  if (sessions_.size() == kMostSessions) sessions_.erase(sessions_.begin());
  sessions_.emplace_back(std::move(replaced), session);
  return session;
}

void Defaults::release_memory() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [replaced, session] : sessions_) session->release_memory();
}

void Defaults::forget_sessions() {
  const std::scoped_lock lock(mutex_);
  sessions_.clear();
}

std::shared_ptr<Session> Defaults::compile(const std::vector<size_t>& replaced) const {
  source_.check_unchanged();
  std::unique_ptr<Source> source = source_.without_defaults(replaced);
  ensure(source != nullptr, "a source lists defaults that it cannot replace");
  auto session = std::make_shared<Session>(std::move(source), options_);
  std::vector<std::string> names;
  names.reserve(replaced.size());
  for (const size_t index : replaced) names.push_back(formatted("\"{}\"", declared_.all()[index].name));
  options_.notify(
      notice_text("this run compiled the model again, because it replaces the default of " + first_few(names),
                  "warm up with the same set of inputs, or leave those out"));
  return session;
}

}  // namespace keel::session
