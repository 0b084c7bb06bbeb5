#include "gpuherd/dispatcher/server/session.hpp"

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/io/log.hpp"
#include "gpuherd/common/posix/socket.hpp"

namespace gpuherd {
namespace {

constexpr Seconds kProgressPeriod{0.1};

}  // namespace

Session::Session(Dispatcher& dispatcher, EventLoop& loop, Fd socket, std::uint64_t number,
                 Hooks hooks)
    : dispatcher_(dispatcher),
      number_(number),
      peer_(own_peer(socket.get()).value_or(0)),
      hooks_(std::move(hooks)),
      link_(
          loop, std::move(socket), [this](Channel& channel) { return reader_.receive(channel); },
          [this](const std::string& fault) { on_closed(fault); }),
      reader_(loop, link_, std::bind_front(&Session::on_request, this)),
      buffers_{
          .number = number,
          .reply = [this](const Reply& message,
                          std::span<const int> descriptors) { link_.send(message, descriptors); },
          .caller =
              [this] {
                const QueuedJob* job = dispatcher_.queue().jobs().find(caller());
                return job != nullptr ? job->work : AllocationId{};
              }},
      progress_timer_(loop) {
  dispatcher_.on_client_heard();
}

void Session::on_request(const std::shared_ptr<DecodedRequest>& decoded, Channel& channel) {
  if (!greeted_ && !std::holds_alternative<Hello>(decoded->request))
    fail("the first message must be Hello");
  if (greeted_ && !std::holds_alternative<Stop>(decoded->request))
    check_versions(exact_version(), version_, "this client");
  dispatcher_.on_client_heard();
  if (!watched_.empty()) stop_watching();
  std::visit(
      [&]<class Held>(Held& held) {
        if constexpr (std::is_same_v<Held, Submit>) {
          this->submit({decoded, &held}, decoded->flaw);
        } else if constexpr (requires { this->handle(held, channel); }) {
          this->handle(held, channel);
        } else {
          this->handle(held);
        }
      },
      decoded->request);
}

void Session::stop_watching() {
  watched_.clear();
  progress_timer_.cancel();
  note_wait({});
}

JobId Session::caller() const {
  const JobId now = dispatcher_.processes().job_of_keeper(callers_keeper_);
  return now != JobId{} ? now : first_caller_;
}

void Session::note_wait(const JobRanges& jobs) {
  if (first_caller_ != JobId{}) dispatcher_.note_wait({number_, caller(), jobs});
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
  if (!followed_.empty() && cancels_at_close_)
    dispatcher_.run(dispatcher_.cancel(followed_.within({kAllJobs}), false),
                    [](Sliced<JobRanges>& /*work*/) {});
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

void Session::answer_when_done(Sliced<JobRanges> work,
                               const std::function<void(const JobRanges&)>& note) {
  dispatcher_.settle();
  link_.hold();
  dispatcher_.run(std::move(work),
                  [this, note, alive = std::weak_ptr(alive_)](Sliced<JobRanges>& ended) {
                    if (alive.expired()) return;
                    link_.resume();
                    try {
                      const JobRanges jobs = ended.take();
                      if (note) note(jobs);
                      reply(Affected{jobs});
                    } catch (const Shortage& shortage) {
                      reply(Refused{shortage.what(), true});
                    } catch (const Error& error) {
                      reply(Refused{error.what()});
                    }
                  });
}

void Session::handle(const Hello& request) {
  first_caller_ = request.caller;
  callers_keeper_ = dispatcher_.processes().keeper_of(first_caller_);
  mask_ = request.mask;
  version_ = fmt::format("{}+{}", request.version.empty() ? "0.2.0 or older" : request.version,
                         request.protocol);
  resolve_mask([this] {
    greeted_ = true;
    reply(dispatcher_.welcome());
  });
}

void Session::resolve_mask(Callback then) {
  dispatcher_.masks().resolve(mask_,
                              [this, then = std::move(then), alive = std::weak_ptr(alive_)](
                                  const VisibleDevices& visible, const std::string& /*problem*/) {
                                if (alive.expired()) return;
                                buffers_.visible = visible;
                                then();
                              });
}

void Session::submit(const std::shared_ptr<Submit>& request, const std::string& flaw) {
  if (!flaw.empty()) return reply(Refused{flaw});
  link_.hold();
  dispatcher_.second_look().before_refusing([this, request, alive = std::weak_ptr(alive_)] {
    if (!alive.expired()) submit_under_mask(request);
  });
}

void Session::submit_under_mask(const std::shared_ptr<Submit>& request) {
  dispatcher_.masks().resolve(
      request->submitter.environment,
      [this, request, alive = std::weak_ptr(alive_)](const VisibleDevices& visible,
                                                     const std::string& problem) {
        if (alive.expired()) return;
        link_.resume();
        if (!problem.empty()) return reply(Refused{problem});
        with_pins([&] { return dispatcher_.pinner().wanted_by(*request); },
                  [=, this](Pins pins) {
                    answer_when_done(dispatcher_.submit(request, visible, std::move(pins)),
                                     [this](const JobRanges& jobs) { on_accepted(jobs[0]); });
                  });
      });
}

void Session::on_accepted(JobRange jobs) {
  if (follows_) return follow(jobs);
  needed_ = {jobs};
  if (first_caller_ != JobId{}) hooks_.submitted({caller(), jobs});
}

void Session::with_pins(const std::function<Pinner::Wanted()>& find_wanted,
                        std::function<void(Pins)> then) {
  Pinner::Wanted wanted;
  try {
    wanted = find_wanted();
  } catch (const Error& error) {
    return reply(Refused{error.what()});
  }
  link_.hold();
  if (!wanted.frozen.empty() || !wanted.images.empty()) tell_while_pinning(wanted.describe());
  dispatcher_.pinner().pin(std::move(wanted),
                           [this, then = std::move(then), alive = std::weak_ptr(alive_)](
                               Pins pins, const std::string& refusal) {
                             if (alive.expired()) return;
                             progress_timer_.cancel();
                             link_.resume();
                             if (!refusal.empty()) return reply(Refused{refusal});
                             then(std::move(pins));
                           });
}

void Session::tell_while_pinning(const std::string& what) {
  progress_timer_.set(Seconds(2), [=, this] {
    reply(Progress{.obstacle = what});
    tell_while_pinning(what);
  });
}

void Session::handle(const FinishJobs& request) {
  JobRanges jobs = dispatcher_.tidy(request.jobs);
  needed_ = dispatcher_.queue().unfinished_within(jobs);
  answer_when_done(dispatcher_.finish(std::move(jobs)));
}

void Session::handle(const GetSubmitter& request) {
  answer_with([&] { return dispatcher_.store().submission_of(request.job)->submitter; });
}

void Session::follow(JobRange jobs) {
  for (JobId job = jobs.first; job <= jobs.last; ++job) {
    if (dispatcher_.queue().is_unfinished(job)) {
      followed_.insert(job);
    } else {
      ended_.push_back(job);
    }
  }
}

void Session::handle(const Attach& request, Channel& channel) {
  std::vector<Fd> streams(3);
  for (Fd& stream : streams) stream = channel.take_descriptor();
  answer_when_done(dispatcher_.attach(request.job, {std::move(streams), peer_, request.is_terminal},
                                      request.is_idle),
                   [this](const JobRanges& jobs) {
                     if (!jobs.empty()) attached_ = jobs[0].first;
                   });
}

void Session::handle(const Select& request) {
  if (request.scope != Select::Scope::awaitable || !request.names.empty())
    return answer_when_done(dispatcher_.lookup().select(request));
  answer_when_done(dispatcher_.awaitable(number_, caller()),
                   [this](const JobRanges& jobs) { needed_ = jobs; });
}

void Session::handle(const NoteReported& request) {
  answer_when_done(dispatcher_.note_reported(dispatcher_.tidy(request.jobs),
                                             request.and_removed && first_caller_ == JobId{}));
}

void Session::handle(const BlameDevices& request) {
  answer_with([&] {
    dispatcher_.blame_devices(request);
    return Affected{};
  });
}

void Session::handle(WatchJobs& request) {
  needed_ = dispatcher_.tidy(std::move(request.jobs));
  watches_cancels_ = request.only_cancelled;
  const JobRanges jobs = watches_cancels_ ? dispatcher_.queue().cancelled_within(needed_) : needed_;
  try {
    watched_tally_ = dispatcher_.tally_to_wait_for(jobs);
    note_wait(watched_tally_.unfinished() > 0 ? jobs : JobRanges());
  } catch (const Error& refusal) {
    return reply(Refused{refusal.what()});
  }
  if (watched_tally_.unfinished() == 0) return reply(Progress{watched_tally_});

  watched_ = jobs;
  hooks_.watches(*this);
  if (request.report_progress) progress_timer_.set(kProgressPeriod, [this] { report_progress(); });
}

void Session::report_progress() {
  try {
    Progress progress = dispatcher_.reports().progress(watched_, watched_tally_);
    progress.asked_to_leave = attached_ && dispatcher_.is_asked_to_leave(*attached_);
    reply(progress);
  } catch (const Error& error) {
    reply(Progress{watched_tally_, 0, error.what()});
  }
  progress_timer_.set(kProgressPeriod, [this] { report_progress(); });
}

void Session::on_state_changed(JobId job, JobState from, JobState to) {
  if (is_finished(to) && followed_.last_within({job, job})) {
    followed_.erase(job);
    ended_.push_back(job);
  }
  if (!any_contains(watched_, job)) return;
  --watched_tally_[from];
  ++watched_tally_[to];
  if (watches_cancels_ && is_finished(to)) watched_ = without(watched_, {{job, job}});
  if (watched_tally_.unfinished() > 0) return;
  stop_watching();
  reply(Progress{watched_tally_});
}

void Session::on_submitted(const SubmittedByJob& notice) {
  if (follows_) reply(notice);
}

void Session::watch_again() {
  if (!watches_cancels_ || watched_.empty()) return;
  WatchJobs request{needed_, progress_timer_.is_set(), true};
  stop_watching();
  handle(request);
}

void Session::handle(AddHost& request) try {
  dispatcher_.hosts().add(std::move(request.host),
                          [this, alive = std::weak_ptr(alive_)](const HostStatus& status) {
                            if (!alive.expired()) reply(status);
                          });
} catch (const Error& error) {
  reply(Refused{error.what()});
}

void Session::handle(const RemoveHost& request) {
  answer_with([&] {
    dispatcher_.hosts().remove(request.name, request.now);
    return Affected{};
  });
}

void Session::handle(const Follow& request) {
  cancels_at_close_ = request.cancels_at_close;
  follows_ = true;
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
  answer_with([&] {
    return dispatcher_.reports().page(dispatcher_.tidy(std::move(request.jobs)),
                                      request.with_details);
  });
}

void Session::handle(GetOverview& request) {
  request.jobs = dispatcher_.tidy(std::move(request.jobs));
  // Replies must leave in the order of their requests.
  link_.hold();
  dispatcher_.when_measured([this, request, alive = std::weak_ptr(alive_)] {
    if (alive.expired()) return;
    link_.resume();
    answer_with([&] { return dispatcher_.reports().overview(request); });
  });
}

void Session::handle(const Cancel& request) {
  JobRanges jobs = dispatcher_.tidy(request.jobs);
  if (request.only_queued) dispatcher_.settle();
  // So that they are still there when the client goes on to wait for them.
  if (!follows_) needed_ = dispatcher_.queue().unfinished_within(jobs);
  answer_when_done(dispatcher_.cancel(std::move(jobs), request.only_queued));
}

void Session::handle(Retry& request) {
  request.jobs = dispatcher_.tidy(std::move(request.jobs));
  if (!request.edit) return answer_when_done(dispatcher_.retry(std::move(request)));
  with_pins([&] { return dispatcher_.pinner().wanted_by(*request.edit, request.jobs); },
            [this, request](Pins pins) mutable {
              request.edit->pins = std::move(pins);
              answer_when_done(dispatcher_.retry(std::move(request)));
            });
}

void Session::handle(Update& request) {
  request.jobs = dispatcher_.tidy(std::move(request.jobs));
  with_pins([&] { return dispatcher_.pinner().wanted_by(request.edit, request.jobs); },
            [this, request](Pins pins) mutable {
              request.edit.pins = std::move(pins);
              answer_when_done(dispatcher_.update(std::move(request)));
            });
}

void Session::handle(const SetHeld& request) {
  answer_when_done(dispatcher_.set_held(dispatcher_.tidy(request.jobs), request.held));
}

void Session::handle(const Clean& request) {
  answer_when_done(dispatcher_.clean(
      dispatcher_.tidy(request.jobs),
      [needed = hooks_.needed_by_others, asker = this] { return needed(asker); }));
}

void Session::handle(const SetPaused& request) {
  answer_with([&] {
    dispatcher_.set_paused(request);
    return Affected{};
  });
}

}  // namespace gpuherd
