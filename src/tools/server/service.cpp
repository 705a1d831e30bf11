#include "tools/server/service.h"

#include <openssl/crypto.h>

#include "base/text.h"
#include "tools/server/log.h"
#include "tools/server/operations.h"

namespace keelrt::server {

Service::Service(const Settings& given)
    : settings(given), repository(given, [this](const std::string& cause) {
        stop("the GPU has failed, and the server is exiting: " + cause);
        if (!has_failed_.exchange(true)) log("error: the GPU has failed: {}", cause);
      }) {}

void Service::authorise(std::string_view authorization) const {
  const std::string& token = settings.token;
  if (token.empty()) return;
  constexpr std::string_view kScheme = "bearer ";
  if (keel::lower_case(authorization.substr(0, kScheme.size())) != kScheme)
    refuse(Fault::Unauthenticated, "this server needs the header \"Authorization: Bearer TOKEN\"");
  authorization.remove_prefix(kScheme.size());
  if (authorization.size() != token.size() || CRYPTO_memcmp(authorization.data(), token.data(), token.size()) != 0)
    refuse(Fault::Unauthenticated, "the bearer token is wrong");
}

void Service::infer(const std::shared_ptr<Job>& job) {
  job->arrived = Clock::now();
  try {
    // A model that takes no more requests has been replaced, or unloaded, or the server is stopping.
    while (true) {
      if (const std::optional<std::string> reason = why_stopping()) throw Refusal(Fault::Unavailable, *reason);
      if (repository.find(job->request.model, job->request.version)->submit(job, regions)) return;
    }
  } catch (const std::exception&) {
    job->failure = current_refusal();
  }
  job->finish();
}

void Service::perform(const std::shared_ptr<Call>& call, const std::function<void()>& done) {
  constexpr size_t kMostWaiting = 256;
  const auto task = [this, call, done] {
    try {
      call->operation.perform(*this, *call->request, *call->response);
    } catch (const std::exception&) {
      call->failure = current_refusal();
    }
    done();
  };
  if (call->operation.waits == Waits::Never) return task();
  TaskPool& tasks = call->operation.waits == Waits::ForLoads ? loads_ : others_;
  if (tasks.backlog() < kMostWaiting) return tasks.add(task);
  call->failure = Refusal(Fault::Unavailable, "too many calls of this kind are waiting; try again later");
  done();
}

bool Service::is_ready() const {
  return has_started && !is_stopping_ && !(settings.strict_readiness && repository.has_failures());
}

std::optional<std::string> Service::why_stopping() const {
  if (!is_stopping_) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  return why_stopping_;
}

void Service::stop(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  if (!is_stopping_) why_stopping_ = reason;
  is_stopping_ = true;
}

}  // namespace keelrt::server
