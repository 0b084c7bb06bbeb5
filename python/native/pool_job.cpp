#include "gpuherd/python/native/pool_job.hpp"

#include "gpuherd/common/devices/selection.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/python/native/remote_job.hpp"

namespace gpuherd::python {

namespace {

// A job cannot name devices to avoid, so it names all the others.
JobSpec command_for(const JobOrder& order, Queue& queue) {
  if (order.avoided.empty()) return order.command;
  std::set<std::string> avoided;
  for (const std::string& devices : order.avoided) {
    for (std::string& id : split(devices, ',')) avoided.insert(std::move(id));
  }
  std::vector<Device> devices;
  for (DeviceStatus& status : queue.overview({}, 0).devices) {
    if (status.host.empty()) devices.push_back(std::move(status.device));
  }

  JobSpec command = order.command;
  const std::vector<DeviceIndex> allowed =
      command.devices.empty()
          ? first_choices(devices, find_devices(devices, {"all"}), Purpose::programs)
          : find_devices(devices, command.devices);
  command.devices.clear();
  for (const DeviceIndex device : allowed) {
    if (!avoided.contains(devices[device].id)) command.devices.push_back(devices[device].id);
  }
  if (command.devices.empty()) fail("it has set all of its devices aside");
  return command;
}

}  // namespace

void tell_dispatcher(Blame blame) {
  // It has run on another host.
  if (blame.job == JobId{}) return;
  start_thread([blame = std::move(blame)] {
    try {
      Queue queue(blame.folder);
      queue.never_start_dispatcher();
      queue.blame_devices(blame.job, blame.reason);
    } catch (const Error&) {
      return;
    }
  });
}

namespace {

using Wish = PoolJob::Wish;

// Follows a job of this host's queue.
class LocalJob {
 public:
  LocalJob(const JobOrder& order, std::array<Fd, 3> streams, PoolJob::State& state)
      : order_(&order), streams_(std::move(streams)), state_(state) {}

  JobReport run() {
    constexpr std::chrono::milliseconds kTimeToLookAgain{200};
    Queue queue(order_->folder);
    std::optional<JobId> job;
    while (true) {
      try {
        if (!job && state_.wished() != Wish::run) return {.state = JobState::cancelled};
        if (!job) job = submit(queue);
        if (std::optional<JobReport> end = wait_for_change(queue, *job)) return std::move(*end);
        continue;
      } catch (const Refusal& refusal) {
        if (!refusal.may_pass()) throw;
        note({.obstacle = refusal.what()}, false);
      } catch (const DispatcherStopped&) {
        queue = Queue(order_->folder);
        queue.never_start_dispatcher();
        note({.obstacle = "the dispatcher was stopped; `gpuherd status` starts another"}, false);
      } catch (const Error& error) {
        if (!job) throw;
        note({.obstacle = error.what()}, false);
      }
      pollfd wake{state_.changed.fd(), POLLIN, 0};
      poll_until({&wake, 1}, std::chrono::steady_clock::now() + kTimeToLookAgain);
    }
  }

 private:
  JobId submit(Queue& queue) {
    const JobId job = queue.submit_foreground(command_for(*order_, queue), order_->submitter);
    const std::scoped_lock lock(state_.mutex);
    state_.news.id = job;
    return job;
  }

  std::optional<JobReport> wait_for_change(Queue& queue, JobId job) {
    state_.changed.clear();
    std::unique_lock lock(state_.mutex);
    const Wish wished = state_.wish;
    const bool idle = state_.is_idle;
    lock.unlock();
    if (wished == Wish::abandon) return JobReport{};

    const JobRanges jobs{{job, job}};
    JobReport report = look_up(queue, jobs);
    if (is_finished(report.state)) return report;
    if (wished != Wish::run) queue.cancel(jobs, wished == Wish::withdraw_if_queued);
    const WaitOptions options{
        .on_progress = [&](const Progress& progress) { note(progress, idle); },
        .interrupt = state_.changed.fd(),
        .attach = job,
        .streams = {streams_[0].get(), streams_[1].get(), streams_[2].get()},
        .is_idle = idle};
    return queue.wait(jobs, options) ? std::optional(look_up(queue, jobs)) : std::nullopt;
  }

  // Ids start over when a queue is removed, and another's job must not be cancelled.
  JobReport look_up(Queue& queue, const JobRanges& jobs) {
    const std::vector<JobReport> found = queue.reports(jobs);
    if (!found.empty() && submitted_at_ == 0) submitted_at_ = found[0].submitted_at;
    if (!found.empty() && found[0].submitted_at == submitted_at_) return found[0];
    return {.state = JobState::lost, .reason = "is no longer in the queue"};
  }

  void note(const Progress& progress, bool told_idle) {
    state_.note(progress.asked_to_leave, told_idle, progress.obstacle);
  }

  const JobOrder* order_;
  std::array<Fd, 3> streams_;
  PoolJob::State& state_;
  std::int64_t submitted_at_ = 0;
};

}  // namespace

PoolJob::Wish PoolJob::State::wished() {
  const std::scoped_lock lock(mutex);
  return wish;
}

void PoolJob::State::note(bool is_asked_to_leave, bool counts_as_idle, std::string obstacle) {
  const std::scoped_lock lock(mutex);
  const News before = news;
  news.is_asked_to_leave = news.is_asked_to_leave || is_asked_to_leave;
  news.counts_as_idle = is_idle || counts_as_idle;
  news.obstacle = std::move(obstacle);
  if (before.is_asked_to_leave != news.is_asked_to_leave ||
      before.counts_as_idle != news.counts_as_idle ||
      before.obstacle.empty() != news.obstacle.empty())
    on_news->ring();
}

PoolJob::PoolJob(std::shared_ptr<const JobOrder> order, std::array<Fd, 3> streams,
                 std::shared_ptr<const WakeUp> on_news)
    : order_(std::move(order)) {
  state_->on_news = std::move(on_news);
  start_thread([own = order_, state = state_,
                ends = std::make_shared<std::array<Fd, 3>>(std::move(streams))] {
    JobReport end{.state = JobState::skipped};
    try {
      end = own->host ? RemoteJob(*own, std::move(*ends), *state).run()
                      : LocalJob(*own, std::move(*ends), *state).run();
    } catch (const std::exception& error) {
      end.reason = error.what();
    }
    const std::scoped_lock lock(state->mutex);
    state->news.end = std::move(end);
    state->on_news->ring();
  });
}

PoolJob::News PoolJob::news() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->news;
}

void PoolJob::wish(Wish wish) {
  const std::scoped_lock lock(state_->mutex);
  if (wish <= state_->wish) return;
  state_->wish = wish;
  state_->changed.ring();
}

void PoolJob::set_idle(bool is_idle) {
  const std::scoped_lock lock(state_->mutex);
  if (state_->is_idle == is_idle) return;
  state_->is_idle = is_idle;
  state_->news.counts_as_idle = true;
  state_->changed.ring();
}

}  // namespace gpuherd::python
