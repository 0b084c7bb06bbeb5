#include "gpuherd/dispatcher/server/dispatcher.hpp"

#include <unistd.h>

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/io/log.hpp"
#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/common/version.hpp"
#include "gpuherd/dispatcher/server/job_lookup.hpp"
#include "gpuherd/model/jobs/job_environment.hpp"

namespace gpuherd {
namespace {

constexpr Seconds kCommitRetry{0.5};
constexpr Seconds kRest{0.01};

SchedulerLimits limits_of(const Settings& settings) {
  // Kernel jobs' files must leave most descriptors to everything else.
  const auto open_jobs = std::clamp<std::size_t>(sysconf(_SC_OPEN_MAX) / 32, 1,
                                                 SchedulerLimits{}.jobs_with_open_files);
  return {settings.jobs_per_device,
          allowed_cpu_count(),
          open_jobs,
          SchedulerLimits{}.slice,
          settings.keep_warm,
          {ProcessLimits::current().cpus, host_memory_bytes()},
          true,
          settings.least_run,
          settings.enforce_memory};
}

}  // namespace

Dispatcher::Dispatcher(const Setup& setup, EventLoop& loop,
                       const std::function<void(const JobChange&)>& on_change)
    : setup_(setup),
      loop_(loop),
      store_(setup.folder.database(), setup.settings.fsync),
      jobs_(store_, specs_of(setup.devices), limits_of(setup.settings), setup.boot),
      workers_(setup, loop, jobs_),
      files_(setup, loop, jobs_, workers_),
      commands_(setup, loop, jobs_, grant_handles_,
                [this](const RunningCommand& command) { return monitor_.bytes_of(command); }),
      buffers_(setup, loop, jobs_, workers_),
      monitor_(setup, loop, jobs_, workers_, commands_),
      arbiter_(setup, loop, jobs_, commands_, grant_handles_),
      history_(setup, store_, jobs_),
      pauses_(setup, store_, jobs_),
      masks_(setup, loop),
      admission_(setup, store_, jobs_),
      reports_(setup, store_, jobs_, commands_, workers_, monitor_, pauses_),
      alarm_(loop) {
  jobs_.connect({
      .now = [] { return Moment{EventLoop::now(), microseconds_now()}; },
      .executors = {&files_, &commands_, &buffers_},
      .workers =
          [this](const WorkerEffect& effect) {
            std::visit(Overloaded{[this](const LeaseForm& order) { buffers_.carry_out(order); },
                                  [this](const RecallLease& order) { buffers_.carry_out(order); },
                                  [this](const auto& order) { workers_.carry_out(order); }},
                       effect);
          },
      .on_change =
          [this, on_change](const JobChange& change) {
            history_.on_change(change);
            end_hooks_.on_change(change);
            if (change.status.foreground && is_finished(change.status.state))
              commands_.detach(change.job);
            on_change(change);
          },
      .before_deciding =
          [this] {
            monitor_.refresh();
            arbiter_.refresh();
          },
  });
  setup.started_to_stop ? pauses_.drain() : pauses_.tell_queue();
  commands_.keepers().inherit();
  admission_.recover();
  jobs_.settle();
  commands_.keepers().finish_takeover();
}

void Dispatcher::settle() {
  jobs_.settle();
  arbiter_.publish();
  const std::string& problem = jobs_.ledger().problem();
  if (problem != logged_problem_) {
    logged_problem_ = problem;
    log("{}", problem.empty() ? "the queue can be written again" : problem);
  }
  if (jobs_.ledger().is_clean()) end_hooks_.start_due();
  set_alarm();
}

// A command such as `status` takes several round trips. So while other clients talk, large requests
// rest between slices, and it has to wait for one slice and not for one each time.
void Dispatcher::advance_requests() {
  if (!has_requests_under_way() || EventLoop::now() < std::min(rest_until_, heard_at_ + kRest))
    return;
  jobs_.slices().advance();
  settle();
  rest_until_ = EventLoop::now() + kRest;
}

void Dispatcher::set_alarm() {
  std::optional<Time> next = queue().next_deadline();
  if (!jobs_.ledger().problem().empty())
    next = std::min(next.value_or(Time::max()), EventLoop::now() + kCommitRetry);
  // One that rings too early costs only an empty turn.
  if (!next || (alarm_at_ && *alarm_at_ <= *next)) return;
  alarm_at_ = next;
  alarm_.set(*next - EventLoop::now(), [this] { alarm_at_.reset(); });
}

void Dispatcher::tidy_store(const std::function<JobRanges()>& awaited) {
  // After the replies have left, since nobody needs to wait for it. A large request writes a new
  // page each time, where small ones write the same few, so its checkpoints take longer.
  if (store_.database().logged_pages() > (has_requests_under_way() ? 1000 : 4000)) {
    loop_.post([this] {
      store_.database().checkpoint();
      rest_until_ = EventLoop::now() + kRest;
    });
  }
  try {
    if (jobs_.ledger().is_clean() && history_.is_trim_due()) history_.trim(with_needed(awaited()));
  } catch (const Error& error) {
    log("cannot trim the history: {}", error.what());
  }
  // Another turn, for the next slice.
  if (has_requests_under_way() || (jobs_.ledger().is_clean() && history_.is_trim_due()))
    loop_.post([] {});
}

void Dispatcher::drain(bool cancel) {
  settle();
  pauses_.drain();
  if (!cancel) return;
  for (const JobId job : queue().running()) jobs_.report(Cancelled{queue().work_of(job)});
  buffers_.cancel_all();
}

void Dispatcher::shut_down() {
  workers_.kill_all();
  store_.database().empty_log();
}

Welcome Dispatcher::welcome() const {
  return {kProtocolVersion,        version(),          getpid(), setup_.notices,
          pauses_.awaits_resume(), setup_.denied_nodes};
}

void Dispatcher::refuse_if_store_is_full() const {
  if (!jobs_.ledger().problem().empty()) throw Shortage(jobs_.ledger().problem());
}

Sliced<JobRanges> Dispatcher::submit(std::shared_ptr<Submit> request, VisibleDevices visible) {
  refuse_if_store_is_full();
  const std::uint32_t depth = nesting_depth(request->submitter.environment, setup_.folder);
  const SubmissionRecord origin{request->token, std::move(request->submitter), std::move(visible),
                                depth};
  try {
    const JobRange jobs = co_await admission_.submit(origin, request);
    co_return JobRanges(1, jobs);
  } catch (const Shortage&) {
    throw;
  } catch (const Error& refusal) {
    throw Error(setup_.explain(refusal));
  }
}

Sliced<JobRanges> Dispatcher::attach(JobId job, CommandExecutor::Caller caller, bool is_idle) {
  const JobStatus status = jobs_.ledger().job(job).status;
  if (!status.foreground || is_finished(status.state)) co_return JobRanges();
  caller.owns_pool = std::get<CommandWork>(store_.spec(job).work).gives_way;
  commands_.attach(job, std::move(caller));
  jobs_.report(IdlenessChanged{queue().work_of(job), is_idle});
  co_await admission_.release(job);
  co_return JobRanges(1, {job, job});
}

DeviceCount Dispatcher::count_devices(JobSpec command, const VisibleDevices& visible) const try {
  if (!std::holds_alternative<CommandWork>(command.work)) fail("that is no command");
  command.devices = identities_of(setup_.devices, command.devices);
  const CommandRequest request = admission_.request_of(command, {.visible_devices = visible});
  return {static_cast<std::uint32_t>(request.devices.size())};
} catch (const Error& refusal) {
  throw Error(setup_.explain(refusal));
}

void Dispatcher::cancel_if_attached(JobId job) {
  if (commands_.detach(job)) jobs_.report(Cancelled{queue().work_of(job)});
}

Sliced<JobRanges> Dispatcher::retry(Retry request) {
  refuse_if_store_is_full();
  co_return co_await admission_.retry(request);
}

Sliced<JobRanges> Dispatcher::update(Update request) {
  refuse_if_store_is_full();
  co_return co_await admission_.update(request);
}

Sliced<JobRanges> Dispatcher::set_held(JobRanges jobs, bool held) {
  refuse_if_store_is_full();
  co_return co_await jobs_.set_held(jobs, held);
}

Sliced<JobRanges> Dispatcher::suspend(JobRanges jobs) {
  refuse_if_store_is_full();
  co_return co_await jobs_.suspend(jobs);
}

Sliced<JobRanges> Dispatcher::clean(JobRanges jobs, std::function<JobRanges()> awaited) {
  const JobRanges unfinished = queue().unfinished_within(jobs);
  const JobRanges needed = co_await lookup().needed_with(unfinished);
  const std::function<JobRanges()> spared = [&] { return with_needed(awaited()); };
  const JobRanges removed = co_await history_.clean(without(jobs, needed), spared);
  if (!unfinished.empty()) co_return removed;
  for (const JobRange& range : jobs) {
    co_await jobs_.slices().step();
    store_.failures().drop_trimmed(range);
  }
  co_return removed;
}

Sliced<JobRanges> Dispatcher::awaitable(std::uint64_t client, JobId caller) {
  // The unfinished come first, so that one which fails meanwhile is not missed.
  JobRanges jobs = tidy(caller == JobId{} ? queue().unfinished_within({kAllJobs})
                                          : queue().awaitable_by(caller));
  // Noted now, or two jobs that ask at once would each choose to wait for the other.
  if (caller != JobId{}) note_wait({client, caller, jobs});
  const JobRanges unstored = to_ranges(jobs_.ledger().unstored_failures());
  const JobRanges failed = co_await lookup().unreported(caller, setup_.folder);
  for (const JobRanges* more : {&unstored, &failed})
    std::ranges::copy(*more, std::back_inserter(jobs));
  co_return merge_ranges(std::move(jobs));
}

Sliced<JobRanges> Dispatcher::note_reported(JobRanges jobs, bool and_removed) {
  const std::optional<JobId> gone =
      and_removed ? store_.failures().unreported_and_removed() : std::nullopt;
  if (gone) jobs.push_back({*gone, *gone});
  const std::size_t most = jobs_.slices().size();
  try {
    for (std::size_t done = 0; done < jobs.size(); done += most) {
      const std::span part = std::span(jobs).subspan(done, std::min(most, jobs.size() - done));
      store_.database().transaction([&] {
        for (const JobRange& range : part) store_.failures().note_reported(range);
      });
      co_await jobs_.slices().step(part.size());
    }
  } catch (const Error& error) {
    log("a bare wait will tell of some failures again: {}", error.what());
  }
  co_return gone ? JobRanges(1, {*gone, *gone}) : JobRanges();
}

JobRanges Dispatcher::with_needed(JobRanges jobs) {
  jobs_.take_changes();
  std::ranges::copy(jobs_.queue().sweeps_that_count(), std::back_inserter(jobs));
  return end_hooks_.with_needed(std::move(jobs));
}

JobRanges Dispatcher::tidy(JobRanges jobs) const {
  for (JobRange& range : jobs) range.last = std::min(range.last, kAllJobs.last);
  std::erase_if(jobs, [](const JobRange& range) { return range.first > range.last; });
  return store_.visible(merge_ranges(std::move(jobs)));
}

Tally Dispatcher::tally_to_wait_for(const JobRanges& jobs) {
  jobs_.take_changes();
  Tally tally;
  for (const JobRange& range : jobs) {
    if (range.first >= store_.next_id())
      fail("job {} is not in the queue; its folder may have been removed", range.first.value);
    for (const Removal removal : {Removal::trimmed, Removal::cleaned}) {
      if (const std::string why = lookup().why_removed(range, removal); !why.empty())
        throw Error(why);
    }
    tally += jobs_.ledger().tally(range);
  }
  return tally;
}

void Dispatcher::note_wait(WaitChanged wait) {
  jobs_.report(WaitChanged{wait.client});
  if (wait.jobs.empty()) return;
  if (const std::string why = queue().why_endless(wait.caller, wait.jobs); !why.empty())
    throw Error(why);
  jobs_.report(std::move(wait));
}

}  // namespace gpuherd
