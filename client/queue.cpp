#include "gpuherd/client/queue.hpp"

#include <array>

#include "gpuherd/client/batch_link.hpp"
#include "gpuherd/client/connection.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/job_environment.hpp"
#include "gpuherd/model/jobs/result_lines.hpp"

namespace gpuherd {
namespace {

// More than this, and it is the request that makes them die.
constexpr int kMostDispatchersPerCall = 50;

// Such a request may take seconds, and that is no reason to doubt the dispatcher.
bool is_large(const Request& request) {
  constexpr std::uint64_t kManyJobs = 50'000;
  return std::visit(
      [](const auto& held) {
        if constexpr (requires { held.submission; }) return held.submission.jobs.size() > kManyJobs;
        if constexpr (requires { held.host; }) return true;
        if constexpr (requires { held.jobs; }) return count_jobs(held.jobs) > kManyJobs;
        return false;
      },
      request);
}

void add_live_result(JobReport& job) {
  if (job.state == JobState::running && !job.result_file.empty())
    job.result = latest_result_in(job.result_file);
}

void throw_if_bad_news(const Reply& reply) {
  if (const auto* refused = std::get_if<Refused>(&reply))
    throw Refusal(refused->reason, refused->may_pass);
  if (std::holds_alternative<Stopped>(reply)) {
    throw DispatcherStopped(
        "the dispatcher was stopped; unfinished jobs are kept, and `gpuherd wait` carries on with "
        "them");
  }
}

}  // namespace

Queue::Queue(StateFolder folder) : folder_(std::move(folder)) {}
Queue::Queue(Queue&&) noexcept = default;
Queue& Queue::operator=(Queue&&) noexcept = default;
Queue::~Queue() = default;

Queue Queue::of_batch(const std::string& record) {
  Queue queue;
  queue.batch_ = std::make_unique<BatchLink>(record);
  return queue;
}

std::string Queue::record() const {
  return batch_ ? batch_->view().folder().path : "";
}

Connection& Queue::connection() {
  if (connection_) return *connection_;
  std::optional<Connection> opened =
      may_start_ ? Connection::open(folder_) : Connection::open_if_running(folder_);
  if (!opened) throw DispatcherStopped("no dispatcher is running");
  opened->check_version();
  connection_ = std::make_unique<Connection>(std::move(*opened));
  return *connection_;
}

const Welcome& Queue::dispatcher() {
  return batch_ ? batch_->view().pulse().head : connection().welcome;
}

bool Queue::started_dispatcher() {
  return !batch_ && connection().started_it;
}

template <class Answer, class Asked>
Answer Queue::exchange(const Asked& request, const std::vector<int>& descriptors) {
  connection().channel.send<Request>(request, descriptors);

  for (bool has_told = false;;) {
    // Anything else is progress: of this request, or from a wait that was interrupted.
    Reply reply = connection().receive(!is_large(request));
    if (auto* answer = std::get_if<Answer>(&reply)) return std::move(*answer);
    throw_if_bad_news(reply);
    const auto* progress = std::get_if<Progress>(&reply);
    if (progress == nullptr || progress->tally.total() > 0 || has_told) continue;
    has_told = true;
    if (Connection::on_silence != nullptr) Connection::on_silence(progress->obstacle);
  }
}

template <class Answer, class Asked>
Answer Queue::call(Asked asked) {
  const Request request(std::move(asked));
  if (batch_) {
    Reply reply = batch_->answer(request);
    throw_if_bad_news(reply);
    return std::get<Answer>(std::move(reply));
  }
  for (int tries = 0; tries < kMostDispatchersPerCall; ++tries) {
    try {
      return exchange<Answer>(request);
    } catch (const Disconnected&) {
      connection_.reset();
    }
  }
  fail("the dispatcher keeps dying; see {}", folder_.dispatcher_log());
}

JobRange Queue::submit(Submission submission, Submitter submitter) {
  return submit(std::move(submission), std::move(submitter), false);
}

JobRange Queue::submit(Submission submission, Submitter submitter, bool foreground) {
  if (batch_)
    return call<Affected>(
               Submit{random_token(), std::move(submitter), std::move(submission), foreground})
        .jobs.at(0);
  connection().refuse_other_devices();
  submitter.environment = with_submitters_mask(std::move(submitter.environment), folder_);
  return call<Affected>(
             Submit{random_token(), std::move(submitter), std::move(submission), foreground})
      .jobs.at(0);
}

JobId Queue::submit_foreground(JobSpec command, Submitter submitter) {
  Submission submission{.groups = {{command.name, 1}}};
  submission.jobs.push_back(std::move(command));
  return submit(std::move(submission), std::move(submitter), true).first;
}

std::uint32_t Queue::count_devices(JobSpec command) {
  return call<DeviceCount>(CountDevices{std::move(command)}).count;
}

JobRanges Queue::select(const std::vector<std::string>& names, Select::Scope without_names) {
  return call<Affected>(Select{names, without_names}).jobs;
}

bool Queue::has_job(const std::string& name) {
  try {
    return !select({name}).empty();
  } catch (const Refusal&) {
    return false;
  }
}

JobRanges Queue::select_for_removal(const std::vector<std::string>& names) {
  return call<Affected>(Select{.names = names, .for_removal = true}).jobs;
}

JobRanges Queue::earlier_failures(const std::vector<std::string>& names) {
  return call<Affected>(Select{names, Select::Scope::earlier_failures}).jobs;
}

void Queue::blame_devices(JobId job, const std::string& reason) {
  call<Affected>(BlameDevices{job, reason});
}

std::optional<JobId> Queue::take_removed_failure() {
  const JobRanges jobs = batch_ ? JobRanges() : call<Affected>(NoteReported{{}, true}).jobs;
  return jobs.empty() ? std::nullopt : std::optional(jobs[0].first);
}

std::optional<Tally> Queue::wait(const JobRanges& jobs, const WaitOptions& options) {
  if (batch_) return batch_->wait(jobs, options);
  while (true) {
    try {
      const std::optional<Tally> tally = watch(jobs, options);
      if (tally && options.reports_outcome && !options.attach && !options.only_cancelled &&
          (*tally)[JobState::succeeded] < tally->total())
        exchange<Affected>(NoteReported{jobs});
      return tally;
    } catch (const Disconnected&) {
      connection_.reset();
    }
  }
}

std::optional<Tally> Queue::watch(const JobRanges& jobs, const WaitOptions& options) {
  // The answer to either also marks the end of what an earlier wait left in the stream.
  if (options.attach) {
    exchange<Affected>(Attach{*options.attach, options.is_idle, options.is_terminal},
                       options.streams);
  } else {
    exchange<JobPage>(GetJobs{});
  }
  Channel& channel = connection().channel;
  try {
    channel.send(
        Request(WatchJobs{jobs, static_cast<bool>(options.on_progress), options.only_cancelled}));
  } catch (const Disconnected&) {
    // Its last words tell whether it has died or was stopped.
    while (true) throw_if_bad_news(channel.receive<Reply>());
  }

  while (true) {
    while (std::optional<Reply> reply = channel.next<Reply>()) {
      throw_if_bad_news(*reply);

      auto* progress = std::get_if<Progress>(&*reply);
      if (progress == nullptr) continue;

      if (progress->tally.unfinished() == 0) return progress->tally;
      if (options.on_progress) options.on_progress(*progress);
    }
    if (!connection().await_news(static_cast<bool>(options.on_progress), options.interrupt))
      return std::nullopt;
    channel.fill(Channel::Wait::no);
  }
}

void Queue::for_each_job(const JobRanges& jobs,
                         const std::function<void(const JobReport&)>& visit) {
  for (JobRanges remaining = jobs; !remaining.empty();) {
    auto page = call<JobPage>(GetJobs{std::move(remaining)});
    std::ranges::for_each(page.jobs, add_live_result);
    for (const JobReport& report : page.jobs) visit(report);
    remaining = std::move(page.remaining);
  }
}

void Queue::for_each_job_in_detail(
    const JobRanges& jobs, const std::function<void(const JobReport&, const JobDetails&)>& visit) {
  for (JobRanges remaining = jobs; !remaining.empty();) {
    auto page = call<JobPage>(GetJobs{std::move(remaining), true});
    std::ranges::for_each(page.jobs, add_live_result);
    for (std::size_t i = 0; i < page.jobs.size(); ++i) visit(page.jobs[i], page.details.at(i));
    remaining = std::move(page.remaining);
  }
}

std::vector<JobReport> Queue::reports(const JobRanges& jobs) {
  std::vector<JobReport> all;
  for_each_job(jobs, [&](const JobReport& report) { all.push_back(report); });
  return all;
}

Overview Queue::overview(const JobRanges& jobs, std::uint32_t most_groups) {
  auto overview = call<Overview>(GetOverview{jobs, most_groups});
  for (GroupStatus& group : overview.groups) std::ranges::for_each(group.examples, add_live_result);
  return overview;
}

Submitter Queue::submitter_of(JobId job) {
  return call<Submitter>(GetSubmitter{job});
}

JobRanges Queue::finish(const JobRanges& jobs) {
  return call<Affected>(FinishJobs{jobs}).jobs;
}

TileHistory Queue::recent_tiles() {
  return call<TileHistory>(GetTiles{});
}

JobRanges Queue::cancel(const JobRanges& jobs, bool only_queued) {
  return call<Affected>(Cancel{jobs, only_queued}).jobs;
}

JobRanges Queue::retry(const JobRanges& jobs, std::optional<JobEdit> edit, bool to_front) {
  return call<Affected>(Retry{jobs, std::move(edit), to_front}).jobs;
}

JobRanges Queue::update(const JobRanges& jobs, JobEdit edit, bool to_front) {
  return call<Affected>(Update{jobs, std::move(edit), to_front}).jobs;
}

JobRanges Queue::set_held(const JobRanges& jobs, bool held) {
  return call<Affected>(SetHeld{jobs, held}).jobs;
}

JobRanges Queue::suspend(const JobRanges& jobs) {
  return call<Affected>(SuspendJobs{jobs}).jobs;
}

JobRanges Queue::clean(const JobRanges& jobs) {
  return call<Affected>(Clean{jobs}).jobs;
}

void Queue::set_paused(bool paused, const std::vector<std::string>& devices) {
  call<Affected>(SetPaused{paused, devices});
}

HostStatus Queue::add_host(HostEntry host) {
  return call<HostStatus>(AddHost{std::move(host)});
}

void Queue::remove_host(const std::string& name, bool now) {
  call<Affected>(RemoveHost{name, now});
}

std::optional<Tally> Queue::stop(Stop::Mode mode) {
  if (batch_) fail<Refusal>("a cluster's batch ends with its jobs, or with its allocation");
  connection_.reset();
  std::optional<Connection> running = mode == Stop::Mode::leave_running
                                          ? Connection::open_if_running(folder_)
                                          : Connection::open_to_end_commands(folder_);
  if (!running) return std::nullopt;
  Tally left;
  try {
    running->channel.send(Request(Stop{mode}));
    while (true) {
      const auto reply = running->channel.receive<Reply>();
      if (const auto* stopped = std::get_if<Stopped>(&reply)) left = stopped->left;
    }
  } catch (const Disconnected&) {
    wait_for_exit(running->welcome.pid, std::chrono::seconds(5));
  }
  return left;
}

}  // namespace gpuherd
