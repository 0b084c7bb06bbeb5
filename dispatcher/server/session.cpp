#include "gpuherd/dispatcher/server/session.hpp"

#include <malloc.h>

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/dispatcher/io/log.hpp"

namespace gpuherd {
namespace {

constexpr Seconds kProgressPeriod{0.1};

JobRanges tidy(JobRanges jobs) {
  for (JobRange& range : jobs) range.last = std::min(range.last, kAllJobs.last);
  std::erase_if(jobs, [](const JobRange& range) { return range.first > range.last; });
  return merge_ranges(std::move(jobs));
}

}  // namespace

Session::Session(Dispatcher& dispatcher, EventLoop& loop, Fd socket, std::uint64_t number,
                 Hooks hooks)
    : dispatcher_(dispatcher),
      loop_(loop),
      number_(number),
      peer_(own_peer(socket.get()).value_or(0)),
      hooks_(std::move(hooks)),
      link_(loop, std::move(socket), each<Request>([this](Request& request, Channel& channel) {
              on_request(request, channel);
            }),
            [this](const std::string& fault) { on_closed(fault); }),
      buffers_([this](const Reply& message) { reply(message); }),
      progress_timer_(loop) {}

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
  note_wait({});
}

void Session::note_wait(const JobRanges& jobs) {
  if (caller_ != JobId{}) dispatcher_.note_wait({number_, caller_, jobs});
}

void Session::on_closed(const std::string& fault) {
  stop_watching();
  if (!fault.empty()) {
    log("closing a client's connection: {}", fault);
    reply(Refused{fault});
    link_.flush();
  }
  dispatcher_.buffers().disconnect(buffers_);
  dispatcher_.on_client_left();
  if (attached_) dispatcher_.cancel_if_attached(*attached_);
  if (is_owner_) hooks_.stop(Stop::Mode::cancel);
  const auto closed = hooks_.closed;
  closed(*this);
}

void Session::say_last(const Stopped& notice) {
  reply(notice);
  link_.flush();
}

void Session::answer_with(const std::function<Reply()>& answer) {
  dispatcher_.settle();
  try {
    reply(answer());
  } catch (const Error& error) {
    reply(Refused{error.what()});
  }
}

void Session::handle(const Hello& request) {
  caller_ = request.caller;
  dispatcher_.masks().resolve(
      request.mask, [this, alive = std::weak_ptr(alive_)](const VisibleDevices& visible,
                                                          const std::string& /*problem*/) {
        if (alive.expired()) return;
        greeted_ = true;
        buffers_.introduce(visible, caller_);
        reply(dispatcher_.welcome());
      });
}

void Session::handle(Submit& request) {
  const auto submit = std::make_shared<Submit>(std::move(request));
  dispatcher_.masks().resolve(
      submit->submitter.environment,
      [this, submit, alive = std::weak_ptr(alive_)](const VisibleDevices& visible,
                                                    const std::string& problem) {
        if (alive.expired()) return;
        constexpr std::uint64_t kLargeSubmission = 1000;
        const bool large = submit->submission.jobs.size() > kLargeSubmission;
        answer_with([&] {
          if (!problem.empty()) throw Error(problem);
          const JobRange jobs = dispatcher_.submit(std::move(*submit), visible);
          if (!is_owner_) needed_ = {jobs};
          return Affected{{jobs}};
        });
        if (large) loop_.post([] { malloc_trim(0); });
      });
}

void Session::handle(const Attach& request, Channel& channel) {
  std::vector<Fd> streams(3);
  for (Fd& stream : streams) stream = channel.take_descriptor();
  answer_with([&] {
    if (!dispatcher_.attach(request.job, {std::move(streams), peer_})) return Affected{};
    attached_ = request.job;
    return Affected{{{request.job, request.job}}};
  });
}

void Session::handle(const Select& request) {
  answer_with([&] {
    if (caller_ == JobId{} || request.scope != Select::Scope::awaitable || !request.names.empty())
      return Affected{dispatcher_.select(request)};
    const JobRanges jobs = dispatcher_.queue().awaitable_by(caller_);
    // Already now, or two jobs that ask at once would each choose to wait for the other.
    note_wait(jobs);
    return Affected{jobs};
  });
}

void Session::handle(const SelectPassedOver& request) {
  answer_with([&] { return Affected{dispatcher_.select(request)}; });
}

void Session::handle(WatchJobs& request) {
  needed_ = tidy(std::move(request.jobs));
  try {
    watched_tally_ = dispatcher_.tally_to_wait_for(needed_);
    note_wait(watched_tally_.unfinished() > 0 ? needed_ : JobRanges());
  } catch (const Error& refusal) {
    return reply(Refused{refusal.what()});
  }
  if (watched_tally_.unfinished() == 0) return reply(Progress{watched_tally_});

  watched_ = needed_;
  hooks_.watches(*this);
  if (request.report_progress) progress_timer_.set(kProgressPeriod, [this] { report_progress(); });
}

void Session::report_progress() {
  try {
    reply(dispatcher_.reports().progress(watched_, watched_tally_));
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
  if (dispatcher_.has_had_jobs()) fail("only a dispatcher that has had no jobs can be owned");
  is_owner_ = true;
  hooks_.takes_ownership();
  hooks_.watches(*this);
}

void Session::end_turn() {
  if (ended_.empty()) return;
  for (JobRanges left = to_ranges(std::exchange(ended_, {})); !left.empty();) {
    JobPage page = dispatcher_.reports().page(std::move(left));
    left = std::exchange(page.remaining, {});
    reply(page);
  }
}

void Session::handle(GetJobs& request) {
  answer_with([&] { return dispatcher_.reports().page(tidy(std::move(request.jobs))); });
}

void Session::handle(GetOverview& request) {
  request.jobs = tidy(std::move(request.jobs));
  dispatcher_.when_measured([this, request, alive = std::weak_ptr(alive_)] {
    if (!alive.expired()) answer_with([&] { return dispatcher_.reports().overview(request); });
  });
}

void Session::handle(const Cancel& request) {
  answer_with([&] { return Affected{dispatcher_.cancel(tidy(request.jobs))}; });
}

void Session::handle(const Retry& request) {
  answer_with([&] { return Affected{dispatcher_.retry(tidy(request.jobs))}; });
}

void Session::handle(const Clean& request) {
  answer_with([&] {
    return Affected{dispatcher_.clean(tidy(request.jobs), hooks_.needed_by_others(*this))};
  });
}

void Session::handle(const SetPaused& request) {
  answer_with([&] {
    dispatcher_.set_paused(request);
    return Affected{};
  });
}

}  // namespace gpuherd
