#include "gpuherd/dispatcher/session.hpp"

#include <malloc.h>

#include <algorithm>
#include <ranges>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/version.hpp"
#include "gpuherd/dispatcher/io/log.hpp"
#include "gpuherd/dispatcher/job_lookup.hpp"

namespace gpuherd {
namespace {

constexpr Seconds kProgressPeriod{0.1};

JobRanges tidy(JobRanges jobs) {
  for (JobRange& range : jobs) range.last = std::min(range.last, kAllJobs.last);
  std::erase_if(jobs, [](const JobRange& range) { return range.first > range.last; });
  return merge_ranges(std::move(jobs));
}

}  // namespace

Session::Session(QueueService& service, Fd socket, Hooks hooks)
    : service_(service),
      hooks_(std::move(hooks)),
      link_(service.core.loop, std::move(socket),
            each<Request>(
                [this](Request& request, Channel& channel) { on_request(request, channel); }),
            [this](const std::string& fault) { on_closed(fault); }),
      buffers_([this](const Reply& message) { reply(message); }),
      progress_timer_(service.core.loop) {}

void Session::on_request(Request& request, Channel& channel) {
  if (!greeted_ && !std::holds_alternative<Hello>(request)) fail("the first message must be Hello");
  if (!watched_.empty()) stop_watching();
  std::visit(
      [&](auto& held) {
        if constexpr (requires { this->handle(held, channel); }) {
          this->handle(held, channel);
        } else {
          this->handle(held);
        }
      },
      request);
}

void Session::stop_watching() {
  watched_.clear();
  progress_timer_.cancel();
  if (wait_ != 0) service_.scheduler.end_wait(std::exchange(wait_, 0));
}

void Session::note_wait(const JobRanges& jobs) {
  if (caller_ == JobId{}) return;
  service_.scheduler.end_wait(std::exchange(wait_, 0));
  wait_ = service_.scheduler.begin_wait(caller_, jobs);
}

void Session::on_closed(const std::string& fault) {
  stop_watching();
  if (!fault.empty()) {
    log("closing a client's connection: {}", fault);
    reply(Refused{fault});
    link_.flush();
  }
  service_.buffers.disconnect(buffers_);
  if (attached_ && service_.commands.is_attached(*attached_))
    service_.scheduler.cancel(*attached_, EventLoop::now());
  if (is_owner_) hooks_.stop(Stop::Mode::cancel);
  const auto closed = hooks_.closed;
  closed(*this);
}

void Session::say_last(const Stopped& notice) {
  reply(notice);
  link_.flush();
}

void Session::answer_with(const std::function<Reply()>& answer) {
  service_.settle();
  try {
    reply(answer());
  } catch (const Error& error) {
    reply(Refused{error.what()});
  }
}

void Session::handle(const Hello& request) {
  caller_ = request.caller;
  service_.masks.resolve(
      request.mask, [this, alive = std::weak_ptr(alive_)](const VisibleDevices& visible,
                                                          const std::string& /*problem*/) {
        if (alive.expired()) return;
        greeted_ = true;
        buffers_.introduce(visible, caller_);
        reply(Welcome{kProtocolVersion, version(), getpid(), service_.core.site.notices,
                      service_.pauses.awaits_resume(), service_.core.site.denied_nodes});
      });
}

void Session::handle(Submit& request) {
  const auto submit = std::make_shared<Submit>(std::move(request));
  service_.masks.resolve(submit->submitter.environment,
                         [this, submit, alive = std::weak_ptr(alive_)](
                             const VisibleDevices& visible, const std::string& problem) {
                           if (alive.expired()) return;
                           constexpr std::uint64_t kLargeSubmission = 1000;
                           const bool large = submit->submission.jobs.size() > kLargeSubmission;
                           answer_with([&] {
                             for (const std::string& why : {problem, service_.ledger.problem()}) {
                               if (!why.empty()) throw Error(why);
                             }
                             const JobRange jobs =
                                 service_.admission.submit(std::move(*submit), visible);
                             if (!is_owner_) needed_ = {jobs};
                             return Affected{{jobs}};
                           });
                           if (large) service_.core.loop.post([] { malloc_trim(0); });
                         });
}

void Session::handle(const Attach& request, Channel& channel) {
  std::vector<Fd> streams(3);
  for (Fd& stream : streams) stream = channel.take_descriptor();
  answer_with([&] {
    const JobRecord record = service_.ledger.record(request.job);
    if (!record.foreground || is_finished(record.report.state)) return Affected{};
    attached_ = request.job;
    service_.commands.attach(request.job, std::move(streams));
    service_.admission.release(request.job);
    return Affected{{{request.job, request.job}}};
  });
}

void Session::handle(const Select& request) {
  answer_with([&] {
    if (caller_ == JobId{} || request.scope != Select::Scope::awaitable || !request.names.empty())
      return Affected{select_jobs(service_.store, request)};
    std::vector<JobId> jobs = service_.store.jobs_in(kUnfinishedStates, {kAllJobs});
    service_.scheduler.keep_those_to_wait_for(caller_, jobs);
    // Already now, or two jobs that ask at once would each choose to wait for the other.
    note_wait(to_ranges(jobs));
    return Affected{to_ranges(jobs)};
  });
}

void Session::handle(const SelectPassedOver& request) {
  answer_with([&] { return Affected{select_passed_over(service_.store, request)}; });
}

void Session::handle(WatchJobs& request) {
  needed_ = watched_ = tidy(std::move(request.jobs));
  watched_tally_ = {};
  for (const JobRange& range : watched_) watched_tally_ += service_.ledger.tally(range);
  if (watched_tally_.unfinished() == 0) {
    stop_watching();
    return reply(Progress{watched_tally_});
  }

  try {
    note_wait(watched_);
  } catch (const Error& refusal) {
    watched_.clear();
    return reply(Refused{refusal.what()});
  }
  hooks_.watches(*this);
  if (request.report_progress) progress_timer_.set(kProgressPeriod, [this] { report_progress(); });
}

void Session::report_progress() {
  try {
    reply(service_.reports.progress(watched_, watched_tally_));
  } catch (const Error& error) {
    reply(Progress{watched_tally_, 0, error.what()});
  }
  progress_timer_.set(kProgressPeriod, [this] { report_progress(); });
}

void Session::on_state_changed(JobId job, JobState from, JobState to) {
  if (is_owner_ && is_finished(to)) ended_.push_back(job);
  if (!any_contains(watched_, job)) return;
  --watched_tally_[from];
  ++watched_tally_[to];
  if (watched_tally_.unfinished() > 0) return;
  stop_watching();
  reply(Progress{watched_tally_});
}

void Session::handle(const Own& /*request*/) {
  // Its queue will be removed, which must never cost anybody a job.
  if (service_.store.next_id() != kAllJobs.first)
    fail("only a dispatcher that has had no jobs can be owned");
  is_owner_ = true;
  hooks_.takes_ownership();
  hooks_.watches(*this);
}

void Session::end_turn() {
  if (ended_.empty()) return;
  JobPage page;
  for (const JobId job : std::exchange(ended_, {}))
    page.jobs.push_back(service_.ledger.record(job).report);
  reply(page);
}

void Session::handle(GetJobs& request) {
  answer_with([&] { return service_.reports.page(tidy(std::move(request.jobs))); });
}

void Session::handle(GetOverview& request) {
  request.jobs = tidy(std::move(request.jobs));
  service_.monitor.when_fresh([this, request, alive = std::weak_ptr(alive_)] {
    if (!alive.expired()) answer_with([&] { return service_.reports.overview(request); });
  });
}

void Session::handle(const Cancel& request) {
  answer_with([&] {
    const std::vector<JobId> jobs = service_.store.jobs_in(kUnfinishedStates, tidy(request.jobs));
    // From the last, so that those that wait for earlier ones are cancelled and not skipped.
    for (const JobId job : std::views::reverse(jobs))
      service_.scheduler.cancel(job, EventLoop::now());
    return Affected{to_ranges(jobs)};
  });
}

void Session::handle(const Retry& request) {
  answer_with([&] {
    if (!service_.ledger.problem().empty()) throw Error(service_.ledger.problem());
    return Affected{service_.admission.retry(tidy(request.jobs))};
  });
}

void Session::handle(const Clean& request) {
  answer_with([&] {
    return Affected{service_.history.clean(tidy(request.jobs), hooks_.needed_by_others(*this))};
  });
}

void Session::handle(const SetPaused& request) {
  answer_with([&] {
    service_.pauses.change(request);
    return Affected{};
  });
}

}  // namespace gpuherd
