#include "gpuherd/dispatcher/server/dispatcher.hpp"

#include <unistd.h>

#include <algorithm>

#include "gpuherd/code/frozen_copy.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/io/log.hpp"
#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/version.hpp"
#include "gpuherd/dispatcher/server/job_lookup.hpp"
#include "gpuherd/model/jobs/job_environment.hpp"
#include "gpuherd/model/scheduling/matching.hpp"

namespace gpuherd {
namespace {

constexpr Seconds kCommitRetry{0.5};
constexpr Seconds kRest{0.01};

}  // namespace

Dispatcher::Dispatcher(Setup& setup, EventLoop& loop, Surroundings surroundings)
    : setup_(setup),
      loop_(loop),
      store_(setup.folder.database(), setup.settings.fsync && !setup.is_temporary),
      scheduler_({.keep_warm = setup.settings.keep_warm}),
      jobs_(store_, scheduler_,
            {.least_run = setup.settings.least_run,
             .enforces_memory = setup.settings.enforce_memory,
             .boot = setup.boot}),
      agent_(setup, loop, jobs_, scheduler_,
             {.count_jobs =
                  [this] {
                    const std::size_t running = queue().jobs().running().size();
                    return std::pair(running + buffers().count(),
                                     queue().unfinished_jobs() - running);
                  },
              .on_new_devices =
                  [this, tell = surroundings.on_new_devices] {
                    on_new_devices();
                    tell();
                  }}),
      hosts_(setup.folder, setup.settings, loop, jobs_, scheduler_,
             {.local_runner = [this]() -> Runner& { return agent_.runner(kProcessRunner); },
              .request_of = [this](JobId job) -> const ResourceRequest& {
                return queue().jobs().find(job)->terms.request;
              },
              .usual_time = [this](JobId job) { return reports_.usual_time(job); },
              .on_change =
                  [this, tell = surroundings.on_new_devices] {
                    if (!queue().waiting().unplaceable().empty()) on_new_devices();
                    tell();
                  }}),
      local_recorder_(setup, loop, projects_, jobs_,
                      [this]() -> Runner& { return agent_.runner(kProcessRunner); }),
      remote_recorder_(
          setup, loop, projects_, jobs_,
          surroundings.remote_runner ? surroundings.remote_runner
                                     : [this]() -> Runner& { return hosts_.runner(); }),
      reports_(
          store_, jobs_, agent_, hosts_, pauses_,
          surroundings.log_of ? surroundings.log_of
                              : [&setup](JobId job) { return setup.folder.log_of(job); }),
      end_hooks_(setup, loop, store_, reports_, std::move(surroundings.end_hooks)) {
  jobs_.connect({
      .now = [] { return Moment{EventLoop::now(), microseconds_now()}; },
      .runner = [this](NodeId node, RunnerId id) -> Runner& {
        if (node != kLocalNode || id == kGangRunner) return remote_recorder_;
        return id == kProcessRunner ? local_recorder_ : agent_.runner(id);
      },
      .on_change =
          [this, on_change = std::move(surroundings.on_change)](const JobChange& change) {
            history_.on_change(change);
            end_hooks_.on_change(change);
            if (change.status.foreground && is_finished(change.status.state))
              agent_.processes().detach(change.job);
            on_change(change);
          },

      .before_deciding = [this] { agent_.before_deciding(); },
      .after_deciding = [this] { return agent_.after_deciding(); },
      .on_placed =
          [this](AttemptId attempt, JobDescription& job) {
            (setup_.is_head ? remote_recorder_ : local_recorder_).foresee(attempt, job);
          },
      .takes_part = [this](AttemptEnded& ended) { return hosts_.runner().takes_part(ended); },
  });
  if (setup.started_to_stop) pauses_.drain();
  pauses_.tell_scheduler();
  agent_.processes().keepers().inherit();
  admission_.recover();
  jobs_.settle();
  agent_.processes().keepers().finish_takeover();
  hosts_.connect();
  sweep_copies();
}

void Dispatcher::sweep_copies() {
  constexpr std::chrono::seconds kKeptIdle{60};
  sweep_timer_.set(kKeptIdle, [this] { sweep_copies(); });
  if (list_folder(setup_.folder.copies()).empty()) return;
  loop_.in_background(
      [=, copies = setup_.folder.copies()] { FrozenCopy::sweep(copies, kKeptIdle); },
      [](const std::exception_ptr& /*error*/) {});
}

// Not while a request is under way, whose code may not be in the queue yet.
void Dispatcher::prune_code() {
  if (pruned_at_ == store_.revision() || has_requests_under_way() || !jobs_.ledger().is_clean())
    return;
  if (!store_.codes().is_prune_due()) {
    pruned_at_ = store_.revision();
    return;
  }
  projects_.prune([this] { return store_.codes().begin_prune(); },
                  [this] {
                    try {
                      store_.codes().end_prune();
                    } catch (const Error&) {
                      pruned_at_ = store_.revision();
                    }
                  });
}

void Dispatcher::on_new_devices() {
  jobs_.apply(DevicesAdded{});
  pauses_.tell_scheduler();
  jobs_.slices().run(admission_.place_again(), [](Sliced<>& /*work*/) {});
}

bool Dispatcher::is_asked_to_leave(JobId job) const {
  const QueuedJob* found = queue().jobs().find(job);
  const Allocation* allocation = found != nullptr ? scheduler_.find(found->work) : nullptr;
  return allocation != nullptr && allocation->is_revoked;
}

void Dispatcher::blame_devices(const BlameDevices& request) {
  const std::vector<std::string> ids = jobs_.ledger().job(request.job).report().devices;
  for (const DeviceIndex device : devices_with_ids(setup_.devices, ids))
    jobs_.report(DeviceFaulted{kLocalNode, device, shortened(request.reason, kLongestDescription)});
}

void Dispatcher::settle() {
  jobs_.settle();
  agent_.end_turn();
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
  if (store_.database().logged_pages() > (has_requests_under_way() ? 3000 : 4000)) {
    loop_.post([this] {
      store_.database().checkpoint();
      rest_until_ = EventLoop::now() + kRest;
    });
  }
  try {
    if (jobs_.ledger().is_clean() && history_.is_trim_due()) history_.trim(with_needed(awaited()));
    prune_code();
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
  for (const JobId job : queue().jobs().running()) jobs_.apply(Cancelled{job});
  buffers().cancel_all();
}

void Dispatcher::shut_down() {
  agent_.kernels().workers().kill_all();
  store_.database().empty_log();
  FrozenCopy::sweep(setup_.folder.copies(), {});
}

Welcome Dispatcher::welcome() const {
  return {kProtocolVersion,
          version(),
          getpid(),
          setup_.devices.empty() && has_hosts() ? std::vector<std::string>() : setup_.notices,
          pauses_.awaits_resume(),
          setup_.denied_nodes};
}

void Dispatcher::refuse_if_store_is_full() const {
  if (!jobs_.ledger().problem().empty()) throw Shortage(jobs_.ledger().problem());
}

Sliced<JobRanges> Dispatcher::submit(std::shared_ptr<Submit> request, VisibleDevices visible,
                                     Pins pins, Admission::BeforeRelease before_release) {
  refuse_if_store_is_full();
  const std::uint32_t depth = nesting_depth(request->submitter.environment, setup_.folder);
  const SubmissionRecord origin{request->token,     std::move(request->submitter),
                                std::move(visible), depth,
                                std::move(pins),    request->foreground};
  try {
    const JobRange jobs = co_await admission_.submit(origin, request, before_release);
    co_return JobRanges(1, jobs);
  } catch (const Shortage&) {
    throw;
  } catch (const Error& refusal) {
    if (!has_hosts()) throw Error(setup_.explain(refusal));
    fail("{}{}", refusal.what(),
         origin.is_foreground && setup_.devices.empty()
             ? "; with `--hosts all` it runs on another host"
             : "");
  }
}

Sliced<JobRanges> Dispatcher::attach(JobId job, ProcessRunner::Caller caller, bool is_idle) {
  const JobStatus status = jobs_.ledger().job(job).status;
  if (!status.foreground || is_finished(status.state)) co_return JobRanges();
  caller.owns_pool = std::get<CommandWork>(store_.spec(job).work).gives_way;
  agent_.processes().attach(job, std::move(caller));
  if (Allocation* allocation = scheduler_.find(queue().jobs().find(job)->work);
      allocation != nullptr && allocation->preemption == Preemption::by_rank)
    allocation->is_idle = is_idle;
  co_await admission_.release(job);
  co_return JobRanges(1, {job, job});
}

DeviceCount Dispatcher::count_devices(JobSpec command, const VisibleDevices& visible) const try {
  if (!std::holds_alternative<CommandWork>(command.work)) fail("that is no command");
  command.devices = terms_.stable_names(command.devices);
  return {static_cast<std::uint32_t>(terms_.count_devices(command, visible))};
} catch (const Error& refusal) {
  throw Error(setup_.explain(refusal));
}

void Dispatcher::cancel_if_attached(JobId job) {
  if (agent_.processes().detach(job)) jobs_.apply(Cancelled{job});
}

Sliced<JobRanges> Dispatcher::finish(JobRanges jobs) {
  refuse_if_store_is_full();
  co_return co_await jobs_.finish(jobs);
}

Sliced<JobRanges> Dispatcher::retry(Retry request) {
  refuse_if_store_is_full();
  co_return co_await edits_.retry(request);
}

Sliced<JobRanges> Dispatcher::update(Update request) {
  refuse_if_store_is_full();
  co_return co_await edits_.update(request);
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
                                          : queue().nested_waits().awaitable_by(caller));
  // Noted now, or two jobs that ask at once would each choose to wait for the other.
  if (caller != JobId{}) note_wait({client, caller, jobs});
  const JobRanges unstored = to_ranges(jobs_.ledger().unstored_failures());
  const JobRanges failed = co_await lookup().unreported(caller, setup_.folder);
  for (const JobRanges* more : {&unstored, &failed})
    std::ranges::copy(*more, std::back_inserter(jobs));
  co_return merge_ranges(std::move(jobs));
}

Sliced<JobRanges> Dispatcher::offspring(JobId parent) {
  std::vector<JobId> candidates = jobs_.ledger().unstored_failures();
  for (const auto& [work, job] : queue().jobs().all()) {
    if (job.terms.depth > 0) candidates.push_back(job.id);
  }
  co_return co_await lookup().offspring(parent, std::move(candidates), setup_.folder);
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
  std::ranges::copy(queue().waiting().sweeps().that_count(), std::back_inserter(jobs));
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
  jobs_.apply(WaitChanged{wait.client});
  if (wait.jobs.empty()) return;
  if (const std::string why = queue().nested_waits().why_endless(wait.caller, wait.jobs);
      !why.empty())
    throw Error(why);
  jobs_.apply(std::move(wait));
}

}  // namespace gpuherd
