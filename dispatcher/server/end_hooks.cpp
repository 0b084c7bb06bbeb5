#include "gpuherd/dispatcher/server/end_hooks.hpp"

#include <unistd.h>

#include "gpuherd/common/io/log.hpp"
#include "gpuherd/common/posix/file.hpp"

namespace gpuherd {

EndHooks::EndHooks(const Setup& setup, EventLoop& loop, Store& store, const Reports& reports,
                   Places places)
    : setup_(setup), loop_(loop), store_(store), reports_(reports), places_(std::move(places)) {
  if (!store_.hooks_after(0, 1).empty()) note_needed({kAllJobs.first, store_.next_id()});
}

void EndHooks::note_needed(JobRange jobs) {
  const JobRange before = needed_.value_or(jobs);
  needed_ = {std::min(before.first, jobs.first), std::max(before.last, jobs.last)};
  may_have_due_ = true;
}

void EndHooks::on_change(const JobChange& change) {
  if (change.calls_own_hook) note_needed({change.job, change.job});
  if (change.ended_sweep == JobId{}) return;
  for (const SweepRow& sweep : store_.groups().sweeps_within({change.job, change.job}))
    note_needed(sweep.jobs);
}

JobRanges EndHooks::with_needed(JobRanges jobs) const {
  if (needed_) jobs.push_back(*needed_);
  return merge_ranges(std::move(jobs));
}

void EndHooks::start_due() {
  if (may_have_due_ && running_.size() < kMostHooksAtOnce && !retry_timer_.is_set()) {
    // Only a few in each turn, since each takes a process.
    const std::size_t most = std::min<std::size_t>(kMostHooksAtOnce - running_.size(), 8);
    const std::vector<Store::DueHook> due = store_.hooks_after(last_started_, most);
    may_have_due_ = due.size() == most;
    for (const Store::DueHook& hook : due) {
      if (start(hook)) continue;
      may_have_due_ = true;
      return retry_timer_.set(std::chrono::milliseconds(500), [] {});
    }
    if (may_have_due_) loop_.post([] {});
  }
  if (is_idle()) needed_.reset();
}

EndHookCall EndHooks::call_for(const Store::DueHook& due) const {
  EndHookCall call{.jobs = {due.job, due.job}};
  if (due.of_sweep) {
    for (const SweepRow& sweep : store_.groups().sweeps_within(call.jobs)) {
      call.jobs = sweep.jobs;
      call.hook = sweep.terms.on_end;
    }
    call.name = store_.groups().of(due.job).name;
  } else {
    call.hook = store_.spec(due.job).on_end;
  }
  if (call.jobs.size() == 1) {
    for (JobReport& job : reports_.page({call.jobs}).jobs)
      call.name = call.only_job.emplace(std::move(job)).name;
  }
  call.tally = store_.groups().tally(call.jobs);
  call.log = places_.log_of ? places_.log_of(call.jobs.last)
                            : setup_.folder.end_hook_log_of(call.jobs.last);
  call.most_log_bytes = setup_.settings.log_size;
  call.marker = places_.lasting_marker_of
                    ? places_.lasting_marker_of(call.jobs.last, due.of_sweep)
                    : fmt::format("{}/on_end.{}.started", setup_.folder.logs(), due.id);
  return call;
}

bool EndHooks::start(const Store::DueHook& due) {
  EndHookCall call{.jobs = {due.job, due.job}};
  try {
    call = call_for(due);
    if (places_.lasting_marker_of && file_exists(call.marker)) {
      last_started_ = due.id;
      end(due, call, "");
      return true;
    }
    const auto running = running_.emplace(running_.end(), loop_,
                                          call.start(store_.submission_of(due.job)->submitter));
    running->watch.when_readable([this, due, call, running] {
      end(due, call, judge_end_hook(running->process.reap(), call.log));
      running_.erase(running);
    });
  } catch (const Shortage&) {
    return false;
  } catch (const Error& error) {
    end(due, call, std::string("on_end could not start: ") + error.what());
  }
  last_started_ = due.id;
  return true;
}

void EndHooks::end(const Store::DueHook& due, const EndHookCall& call,
                   const std::string& warning) try {
  if (!warning.empty()) log("{}: {}", call.name, warning);
  store_.end_hook(due.id, call.jobs.last, warning);
  if (!places_.lasting_marker_of) unlink(call.marker.c_str());
  if (places_.on_warning && !warning.empty()) places_.on_warning(call.jobs.last);
} catch (const Error& error) {
  // Its marker stays, and keeps the next dispatcher from running it again.
  log("cannot note the end of an on_end: {}", error.what());
}

}  // namespace gpuherd
