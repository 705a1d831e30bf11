#include "os/child.h"

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <system_error>

namespace keel::os {
namespace {

// Blocks the signals that wait_for() takes, in this thread and in those that it starts.
class HeldSignals {
 public:
  HeldSignals() {
    sigemptyset(&held);
    for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) sigaddset(&held, number);
    pthread_sigmask(SIG_BLOCK, &held, &before);
  }
  ~HeldSignals() {
    // A signal that arrived as the child ended was meant for the child, so it is discarded.
    for (const timespec now{}; sigtimedwait(&held, nullptr, &now) > 0;) {
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;

  sigset_t held{};
  sigset_t before{};
};

int spawn(const std::vector<std::string>& command, ChildOutput output, const sigset_t& mask, pid_t& child) {
  std::vector<char*> arguments;
  for (const std::string& argument : command) arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &mask);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (output == ChildOutput::ToErrors) posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  const int error = posix_spawnp(&child, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  return error;
}

Ending wait_for(pid_t child, const sigset_t& signals) {
  while (true) {
    siginfo_t received{};
    const int number = sigwaitinfo(&signals, &received);
    // The terminal sends Ctrl+C and the like to the whole process group, so the child has had those signals already.
    const bool is_key = received.si_code == SI_KERNEL && (number == SIGINT || number == SIGQUIT);
    if (number > 0 && number != SIGCHLD && !is_key) kill(child, number);
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended != child) continue;
      if (WIFSIGNALED(status)) return {kFirstSignalStatus + WTERMSIG(status), WTERMSIG(status)};
      return {WEXITSTATUS(status)};
    }
  }
}

}  // namespace

Ending run_child(const std::vector<std::string>& command, ChildOutput output, FunctionRef<void()> prepare) {
  std::signal(SIGCHLD, SIG_DFL);  // While it is ignored, a child leaves no status.
  const HeldSignals signals;
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  prepare();
  // A Ctrl+C that came before the child started would never reach it.
  if (sigset_t pending; sigpending(&pending) == 0 && sigismember(&pending, SIGINT) == 1)
    return {kFirstSignalStatus + SIGINT, SIGINT, "interrupted"};
  pid_t child = 0;
  if (const int error = spawn(command, output, signals.before, child); error != 0)
    return {error == ENOENT ? kNotFound : kCannotStart, 0, std::generic_category().message(error)};
  return wait_for(child, signals.held);
}

void end_by_signal(int signal) {
  const rlimit none{};
  setrlimit(RLIMIT_CORE, &none);
  std::signal(signal, SIG_DFL);
  raise(signal);
}

}  // namespace keel::os
