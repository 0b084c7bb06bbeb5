#include "gpuherd/python/native/scaler.hpp"

#include <sys/wait.h>

#include <algorithm>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/model/jobs/command_outcome.hpp"
#include "gpuherd/python/native/pool_hosts.hpp"

namespace gpuherd::python {
namespace {

using namespace std::chrono_literals;

// Queued jobs are withdrawn before a process counts as idle, or it would have to leave for them.
constexpr auto kTimeToWithdraw = 500ms;
constexpr auto kTimeToIdle = 1s;
// A job may be queued for a moment although a device is free.
constexpr auto kTimeToGetDevice = 1s;
// A process that leaves has this long to run its exit handlers.
constexpr auto kTimeToLeave = 30s;
constexpr auto kTimeToObeyCancel = 2s;
// The dispatcher has this long to say how a process ended, since there may be no dispatcher.
constexpr auto kTimeToReport = 2s;

std::string how_it_ended(const std::optional<JobReport>& end) {
  if (!end) return "has ended";
  if (end->state == JobState::cancelled)
    return fmt::format("was cancelled as job {}", end->id.value);
  if (!end->host.empty())
    return fmt::format("was lost with the link to {}: {}", end->host, end->reason);
  if (end->signal) return describe_exit(*end->signal);
  if (end->exit_code) return describe_exit(W_EXITCODE(*end->exit_code, 0));
  return "was lost with its keeper or its queue";
}

}  // namespace

Scaler::Scaler(JobOrder order, PoolOptions& options, CallBook& calls, DeviceHealth& health,
               TurnTimer& timer, PoolNews& news, std::shared_ptr<const WakeUp> wake_up)
    : order_(std::move(order)),
      options_(options),
      calls_(calls),
      health_(health),
      timer_(timer),
      news_(news),
      wake_up_(std::move(wake_up)) {}

void Scaler::advance() {
  for (PoolProcess& process : processes_) advance_stage(process);
  processes_.remove_if([this](PoolProcess& process) { return account_for_end(process); });
  judge_failed_starts();
  for (PoolProcess& process : processes_) {
    if (!process.is_dismissed && process.can_take_batch() &&
        health_.is_set_aside(process.devices()))
      dismiss(process);
  }
}

void Scaler::advance_stage(PoolProcess& process) {
  const PoolJob::News news = process.job().news();
  const bool is_overdue = timer_.is_due(process.kill_at());
  if (is_overdue) process.kill();
  if (news.end || (is_overdue && !process.has_greeted())) {
    PoolProcess::Returns returns;
    process.on_gone(returns, news_.output);
    calls_.accept(process, std::move(returns));
  }
  if (process.has_hit_cap() && !process.is_dismissed) replace_with_larger(process);
  note_end_of_initializer(process);
  move_if_stuck(process, news);
  if (process.stage() == Stage::leaving && timer_.is_due(process.since() + kTimeToLeave))
    process.end_by(timer_.now());
  if (process.has_batch() ||
      (process.stage() != Stage::starting && process.stage() != Stage::ready))
    return;

  if (process.stage() == Stage::starting) {
    process.give({initializer_});
  } else if (news.is_asked_to_leave || process.calls_done() >= options_.most_calls_per_process) {
    dismiss(process);
  } else {
    process.job().set_idle(calls_.waiting().empty() &&
                           timer_.is_due(process.since() + kTimeToIdle));
  }
}

void Scaler::move_if_stuck(PoolProcess& process, const PoolJob::News& news) {
  PoolHosts& hosts = *options_.hosts;
  if (!hosts.are_several() || process.stage() != Stage::queued || process.is_withdrawn ||
      news.obstacle.empty() || !timer_.is_due(process.asked_at() + (2 * kTimeToGetDevice)))
    return;
  hosts.avoid(process.job().host(), 10s);
  if (!hosts.has_room(processes_)) return;
  process.is_withdrawn = true;
  process.job().wish(PoolJob::Wish::withdraw_if_queued);
}

void Scaler::note_end_of_initializer(PoolProcess& process) {
  std::optional<Answer> answer = process.take_initializers_answer();
  if (!answer || process.has_hit_cap()) return;
  if (answer->outcome == Outcome::returned) {
    last_ready_ = timer_.now();
    lacks_of_memory_ = 0;
  } else if (options_.shares_cards && tells_of_full_gpu(answer->value.pickle) &&
             ++lacks_of_memory_ <= kMostLacksOfMemory * options_.most_processes) {
    // The queue starts the next process only once a greedy neighbour has left room for it.
    dismiss(process);
  } else {
    note_failed_start(process, Outcome::raised, std::move(answer->value));
  }
}

bool Scaler::account_for_end(PoolProcess& process) {
  if (process.stage() != Stage::gone) return false;
  const std::optional<JobReport> end = process.job().news().end;
  if (!end && !timer_.is_due(process.since() + kTimeToReport)) return false;
  process.read_output(news_.output);
  std::optional<Call> call = process.take_running_call();
  const bool was_in_call = call && call->id != kInitializer;
  if (process.is_dismissed) {
    if (was_in_call && process.has_hit_cap())
      calls_.accept(process, {.not_begun = {std::move(*call)}});
    return true;
  }

  if (end && end->isolation != Isolation::none) {
    if (was_in_call) calls_.accept(process, {.not_begun = {std::move(*call)}});
    leave_mps(*end);
    return true;
  }
  if (was_in_call) {
    calls_.spend_attempt(process, std::move(*call), Outcome::lost,
                         {"the call's process " + how_it_ended(end)});
  }

  const JobState state = end ? end->state : JobState::lost;
  if (state == JobState::cancelled && process.is_withdrawn && !process.has_greeted()) return true;
  if (const std::string host = process.job().host();
      state == JobState::skipped && (options_.hosts->are_several() || host != kLocalHost)) {
    account_for_refusal(host, *end);
  } else if (state == JobState::skipped || state == JobState::cancelled) {
    // A replacement would be refused too, or undo the user's cancel.
    if (--options_.most_processes == 0) {
      break_down(
          Outcome::lost,
          {state == JobState::skipped ? end->reason : "its last process " + how_it_ended(end)});
    }
  } else if (!was_in_call && process.calls_done() == 0) {
    account_for_early_end(process, end);
  }
  return true;
}

void Scaler::account_for_refusal(const std::string& host, const JobReport& end) {
  const std::string reason = fmt::format("cannot use {}: {}", host, end.reason);
  if (!options_.hosts->avoid(host, 1min) &&
      std::ranges::none_of(
          processes_, [](const PoolProcess& other) { return other.stage() < Stage::leaving; })) {
    break_down(Outcome::lost, {reason});
  } else if (told_refusals_.insert(host).second) {
    news_.notices.push_back(reason);
  }
}

// Where that is too much for a card, the next process gets one alone, and has no cap.
void Scaler::replace_with_larger(PoolProcess& process) {
  auto& work = std::get<CommandWork>(order_.command.work);
  work.learns_memory = true;
  work.memory = std::max(work.memory.value_or(0), 2 * std::min(process.cap(), kMaxArrayBytes));
  dismiss(process);
}

// A call that is at fault then fails in a context of its own.
void Scaler::leave_mps(const JobReport& spoiled) {
  auto& work = std::get<CommandWork>(order_.command.work);
  const bool needs_cards = spoiled.isolation == Isolation::own_card;
  if (work.mps || (needs_cards && (work.memory || work.learns_memory)))
    news_.notices.push_back(
        fmt::format("going on {}, as a process {}",
                    needs_cards ? "with a card for each process" : "without MPS", spoiled.reason));
  work.learns_memory = work.has_auto_memory() && !needs_cards;
  work.mps = false;
  if (needs_cards) work.memory.reset();
}

// For a process that has ended before its first call.
void Scaler::account_for_early_end(PoolProcess& process, const std::optional<JobReport>& end) {
  if (answers_at_early_end_ != calls_.answers_given()) early_ends_ = 0;
  answers_at_early_end_ = calls_.answers_given();
  // These causes come from outside, and may not come again.
  const bool may_pass =
      process.has_been_ready() || !end || end->state == JobState::lost || end->signal == SIGKILL;
  if (may_pass && ++early_ends_ <= options_.most_processes + 1) return;

  const bool has_own_reason = end && end->state == JobState::failed && !process.has_greeted();
  note_failed_start(process, Outcome::lost,
                    {"its processes do not get as far as a call: the last " +
                     (has_own_reason ? end->reason : how_it_ended(end))});
}

void Scaler::note_failed_start(PoolProcess& process, Outcome outcome, Payload cause) {
  process.is_dismissed = true;
  Blame blame =
      process.blame_for("a pool's initializer fails there, and succeeds on other devices");
  if (blame.devices.empty() || process.has_been_ready())
    return break_down(outcome, std::move(cause));
  if (health_.is_set_aside(blame.devices)) return;
  health_.set_aside(blame.devices);
  failed_starts_.push_back({std::move(blame), process.asked_at(), outcome, std::move(cause)});
}

// Only an initializer that has returned since counts, for its files may have changed meanwhile.
void Scaler::judge_failed_starts() {
  for (auto failure = failed_starts_.begin(); failure != failed_starts_.end();) {
    bool is_undecided = last_ready_ < failure->asked_at;
    for (const PoolProcess& process : processes_) {
      if (process.devices() != failure->blame.devices) continue;
      // The initializer has both failed and returned there, so the device is not the cause.
      if (process.stage() == Stage::ready)
        return calls_.break_down(failure->outcome, failure->cause);
      is_undecided = is_undecided || process.stage() == Stage::starting;
    }
    if (is_undecided) {
      ++failure;
    } else {
      // One failure proves too little for the whole queue: the initializer may have wanted a port.
      calls_.tell_of(failure->blame);
      failure = failed_starts_.erase(failure);
    }
  }
}

// A failed initializer is the better reason, as it has narrowed the choice of devices.
void Scaler::break_down(Outcome outcome, Payload cause) {
  if (failed_starts_.empty()) return calls_.break_down(outcome, std::move(cause));
  calls_.break_down(failed_starts_.front().outcome, failed_starts_.front().cause);
}

// While an initializer may fail everywhere, its process is not replaced, and after the second
// failure no more are started.
std::size_t Scaler::most_processes() const {
  if (failed_starts_.empty()) return options_.most_processes;
  return failed_starts_.size() == 1 && options_.most_processes > 0 ? options_.most_processes - 1
                                                                   : 0;
}

void Scaler::resize(bool is_closed) {
  if (calls_.is_terminated()) return end_all();
  const bool has_demand = !calls_.waiting().empty();
  std::size_t wanted = calls_.waiting().size();
  std::size_t present = 0;
  bool seems_idle = false;
  for (PoolProcess& process : processes_) {
    if (process.is_dismissed || (process.stage() == Stage::leaving && process.calls() == 0))
      continue;
    ++present;
    if (process.has_been_ready()) wanted += process.calls();
    // It has been passed over, so the calls that wait want another device.
    if (has_demand && process.can_take_batch()) ++wanted;
    seems_idle = seems_idle || (has_demand && process.job().news().counts_as_idle);
  }
  for (; !seems_idle && present < std::min(wanted, most_processes()); ++present) {
    // Only `max_workers` crowds a host, and not the lack of another.
    if (present > 0 && options_.hosts->is_avoiding() && !options_.hosts->has_room(processes_)) {
      timer_.turn_at(timer_.now() + 1s);
      break;
    }
    order_.host = options_.hosts->choose(processes_);
    order_.avoided = health_.all_set_aside();
    processes_.emplace_back(++processes_started_, std::make_shared<JobOrder>(order_), wake_up_);
  }

  const auto may_serve = [this](PoolProcess& process) {
    return !process.is_dismissed && (process.has_been_ready() || is_coming(process));
  };
  if (has_demand && !failed_starts_.empty() && std::ranges::none_of(processes_, may_serve))
    return break_down(Outcome::lost, {});

  if (has_demand) last_demand_ = timer_.now();
  for (PoolProcess& process : processes_) {
    if (is_closed && wanted == 0 && !process.is_dismissed) {
      dismiss(process);
    } else if (process.stage() == Stage::queued && timer_.is_due(last_demand_ + kTimeToWithdraw)) {
      process.is_withdrawn = true;
      process.job().wish(PoolJob::Wish::withdraw_if_queued);
    }
  }
}

bool Scaler::is_coming(PoolProcess& process) {
  if (process.is_dismissed) return false;
  if (process.stage() != Stage::queued) return process.stage() == Stage::starting;
  return process.job().news().obstacle.empty() ||
         !timer_.is_due(process.asked_at() + kTimeToGetDevice);
}

bool Scaler::may_grow() const {
  std::size_t present = 0;
  for (const PoolProcess& process : processes_) {
    if (process.stage() == Stage::queued) return false;
    if (!process.is_dismissed) ++present;
  }
  return present < most_processes() &&
         (!options_.hosts->is_avoiding() || options_.hosts->has_room(processes_));
}

void Scaler::dismiss(PoolProcess& process) {
  process.is_dismissed = true;
  timer_.turn_again();
  if (process.stage() >= Stage::leaving) return;
  const bool is_ready = process.stage() == Stage::ready;
  process.ask_to_leave();
  // Nobody needs the rest of its initializer.
  if (!is_ready) process.end_by(timer_.now() + kTimeToObeyCancel);
}

void Scaler::end_all() {
  for (PoolProcess& process : processes_) {
    process.is_dismissed = true;
    process.end_by(Clock::now() + kTimeToObeyCancel);
    timer_.turn_at(process.kill_at());
  }
}

}  // namespace gpuherd::python
