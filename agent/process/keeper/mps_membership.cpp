#include "gpuherd/agent/process/keeper/mps_membership.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include <fmt/core.h>

#include "gpuherd/agent/mps/control.hpp"
#include "gpuherd/agent/process/keeper/command.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/common/text/escape.hpp"

namespace gpuherd {

void MpsMembership::join(RunCommand& command, CommandEnded& outcome) {
  const MpsOrder& order = *command.mps;
  const WardenNews news = order.warden.empty()
                              ? WardenNews{order.pipe_folder}
                              : warden_.emplace(order.warden).ask(WardenRequest::Kind::join);
  if (!news.damage.empty() || !news.problem.empty()) leave();
  if (!news.damage.empty()) throw StartFailure("an MPS server is being replaced", EAGAIN);
  if (!news.problem.empty()) {
    const std::string problem = shortened(news.problem, kLongestProblem / 2);
    outcome.warnings.push_back(order.is_own_server
                                   ? without_mps(problem)
                                   : "may have shared an MPS server that could not be watched: " +
                                         problem);
    return;
  }
  pipe_folder_ = news.pipe_folder;
  is_own_server_ = order.is_own_server;
  Environment& variables = command.environment;
  if (warden_) variables.set(kWardenVariable, order.warden);
  variables.set(kMpsPipeVariable, pipe_folder_);

  if (!order.limit) return;
  variables.set(kMpsCapVariable, std::to_string(*order.limit));
  variables.set(kMpsLimitVariable,
                fmt::format("{}={}M", order.card, (*order.limit + kMiB - 1) / kMiB));
}

void MpsMembership::leave() {
  if (warden_) warden_->tell({WardenRequest::Kind::leave});
  warden_.reset();
  pipe_folder_.clear();
  terminated_.clear();
}

void MpsMembership::terminate_clients() {
  using Kind = WardenRequest::Kind;
  if (!is_member()) return;
  const MpsControl control(pipe_folder_);
  const auto tell = [this](WardenRequest request) {
    if (warden_) warden_->tell(request);
  };
  // Another process may have become a client meanwhile.
  for (bool has_found_one = true; has_found_one;) {
    has_found_one = false;
    const std::optional<std::vector<MpsControl::Client>> clients = control.clients();
    if (!clients) return tell({Kind::not_terminated});
    const std::vector<pid_t> own = descendants_of(getpid());
    for (const MpsControl::Client client : *clients) {
      if (std::ranges::count(own, client.pid) == 0 || !terminated_.insert(client.pid).second)
        continue;
      has_found_one = true;
      tell({Kind::terminating, client.pid});
      // A stopped client could not answer the server.
      kill(client.pid, SIGCONT);
      if (!control.terminate(client) && !wait_for_exit(client.pid, std::chrono::seconds(1)))
        tell({Kind::not_terminated});
    }
  }
}

void MpsMembership::judge(CommandEnded& outcome) {
  using Kind = WardenRequest::Kind;
  using Cause = CommandEnded::Cause;
  constexpr int kShellsOffset = 128;
  const bool is_own_end = outcome.cause == Cause::own_accord || outcome.cause == Cause::init_failed;
  if (!warden_ ||
      (!is_own_end && outcome.cause != Cause::cancelled && outcome.cause != Cause::timed_out))
    return;
  const int status = outcome.wait_status;
  const int code = WEXITSTATUS(status) - kShellsOffset;
  Kind question = status == 0 ? Kind::check_success : Kind::check_failure;
  if (is_own_end && (WIFSIGNALED(status) || (code > 0 && code < SIGSYS)))
    question = Kind::check_kill;
  const std::string& damage = warden_->ask(question).damage;
  if (damage.empty()) return;
  outcome.cause = Cause::own_accord;
  outcome.wait_status = status != 0 ? status : W_EXITCODE(1, 0);
  outcome.problem = shortened("shared an MPS server that was damaged: " + damage, kLongestProblem);
  outcome.result.clear();
  outcome.isolation = is_own_server_ ? Isolation::own_context : Isolation::own_card;
}

}  // namespace gpuherd
