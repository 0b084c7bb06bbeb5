// Pool: when its processes come and go.
#include <sys/wait.h>

#include <algorithm>

#include "gpuherd/python/native/pool.hpp"

namespace gpuherd::python {
namespace {

using namespace std::chrono_literals;

// Its queued jobs go first, or the dispatcher would have an idle process leave for one of them.
constexpr auto kTimeToWithdraw = 500ms;
constexpr auto kTimeToIdle = 1s;
constexpr auto kTidyingPeriod = 1s;
// To run its exit handlers.
constexpr auto kTimeToLeave = 30s;
constexpr auto kTimeToObeyCancel = 2s;
// For the dispatcher to say how a process ended. There may be none.
constexpr auto kTimeToReport = 2s;
constexpr auto kWorthTelling = 5s;

std::string how_it_ended(const std::optional<JobReport>& end) {
  if (!end) return "has ended";
  if (end->state == JobState::cancelled)
    return fmt::format("was cancelled as job {}", end->id.value);
  if (end->signal) return describe_exit(*end->signal);
  if (end->exit_code) return describe_exit(W_EXITCODE(*end->exit_code, 0));
  return "was lost with its keeper or its queue";
}

}  // namespace

void Pool::end_all() {
  is_terminated_ = is_closed_ = true;
  waiting_ = {};
  next_turn_ = now_;
  for (PoolProcess& process : processes_) {
    process.is_dismissed = true;
    process.end_by(Clock::now() + kTimeToObeyCancel);
  }
}

void Pool::advance_stage(PoolProcess& process) {
  const PoolJob::News news = process.job().news();
  const bool is_overdue = is_due(process.kill_at());
  if (is_overdue) process.kill();
  if (news.end || (is_overdue && !process.has_greeted())) {
    Returns returns;
    process.on_gone(returns, news_.output);
    return accept(std::move(returns));
  }
  if (process.stage() == Stage::starting && !process.has_batch()) process.give({initializer_});
  if (process.stage() == Stage::leaving && is_due(process.since() + kTimeToLeave))
    process.end_by(now_);
  if (!process.can_take_batch()) return;

  if (news.is_asked_to_leave || process.calls_done() >= options_.most_calls_per_process) {
    process.is_dismissed = true;
    process.ask_to_leave();
    next_turn_ = now_;
  } else if (waiting_.empty() && is_due(process.since() + kTimeToIdle)) {
    process.job().set_idle(true);
  }
}

bool Pool::account_for_end(PoolProcess& process) {
  if (process.stage() != Stage::gone) return false;
  const std::optional<JobReport> end = process.job().news().end;
  if (!end && !is_due(process.since() + kTimeToReport)) return false;
  process.read_output(news_.output);
  if (process.is_dismissed) return true;

  std::optional<Call> call = process.take_running_call();
  const bool was_in_call = call && call->id != kInitializer;
  if (was_in_call)
    spend_attempt(std::move(*call), Outcome::lost, {"the call's process " + how_it_ended(end)});

  const JobState state = end ? end->state : JobState::lost;
  if (state == JobState::cancelled && process.is_withdrawn && !process.has_greeted()) return true;
  if (state == JobState::skipped || state == JobState::cancelled) {
    // Another would be refused too, or undo what the user has asked for.
    if (--options_.most_processes == 0) {
      break_down(
          Outcome::lost,
          {state == JobState::skipped ? end->reason : "its last process " + how_it_ended(end)});
    }
  } else if (!was_in_call && process.calls_done() == 0) {
    // These causes come from outside, and may not come again.
    const bool may_pass =
        process.has_been_ready() || state == JobState::lost || end->signal == SIGKILL;
    if (!may_pass || ++failed_starts_ > options_.most_processes + 1) {
      const bool has_own_reason = state == JobState::failed && !process.has_greeted();
      break_down(Outcome::lost, {"its processes do not get as far as a call: the last " +
                                 (has_own_reason ? end->reason : how_it_ended(end))});
    }
  }
  return true;
}

void Pool::resize() {
  std::size_t wanted = waiting_.size();
  std::size_t present = 0;
  bool seems_idle = false;
  for (PoolProcess& process : processes_) {
    if (process.is_dismissed || (process.stage() == Stage::leaving && process.calls() == 0))
      continue;
    ++present;
    if (process.stage() >= Stage::ready) wanted += process.calls();
    seems_idle = seems_idle || (!waiting_.empty() && process.job().news().counts_as_idle);
  }
  for (; !seems_idle && present < std::min(wanted, options_.most_processes); ++present)
    processes_.emplace_back(++processes_started_, order_, wake_up_);

  if (!waiting_.empty()) last_demand_ = now_;
  for (PoolProcess& process : processes_) {
    if (is_closed_ && wanted == 0 && !process.is_dismissed) {
      dismiss(process);
    } else if (process.stage() == Stage::queued && is_due(last_demand_ + kTimeToWithdraw)) {
      process.is_withdrawn = true;
      process.job().wish(PoolJob::Wish::withdraw_if_queued);
    }
  }
  tidy();
}

void Pool::dismiss(PoolProcess& process) {
  process.is_dismissed = true;
  next_turn_ = now_;
  if (process.stage() >= Stage::leaving) return;
  const bool is_ready = process.stage() == Stage::ready;
  process.ask_to_leave();
  // Nobody needs the rest of its initializer.
  if (!is_ready) process.end_by(now_ + kTimeToObeyCancel);
}

void Pool::tidy() {
  if (processes_.empty() || !is_due(last_tidied_ + kTidyingPeriod)) return;
  last_tidied_ = now_;
  is_due(now_ + kTidyingPeriod);
  for (PoolProcess& process : processes_) {
    if (process.can_take_batch()) process.send_releases();
  }
  free_spare_memory(kTimeToReuse);
}

void Pool::tell_obstacle() {
  if (waiting_.empty() || std::ranges::any_of(processes_, &PoolProcess::has_greeted)) {
    unserved_since_.reset();
    return;
  }
  if (!unserved_since_) unserved_since_ = now_;
  if (processes_.empty() || has_told_obstacle_ || !is_due(*unserved_since_ + kWorthTelling)) return;
  news_.notice = processes_.front().job().news().obstacle;
  has_told_obstacle_ = !news_.notice.empty();
}

}  // namespace gpuherd::python
