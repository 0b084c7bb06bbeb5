#include "gpuherd/cluster/remote_agent.hpp"

#include <algorithm>

#include "gpuherd/client/queue.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/hosts/guest_job.hpp"

namespace gpuherd {
namespace {

// A job that waits longer here, as for a card that someone else has filled, is given back.
constexpr std::chrono::seconds kTimeToStart{2};

Connection start_own_dispatcher(const StateFolder& folder, const Lead& lead,
                                const Environment& environment) {
  folder.prepare();
  if (const std::string settings = StateFolder::from_environment().settings();
      file_exists(settings)) {
    replace_file(folder.path() + "/settings.json", read_file(settings, kMiB));
  }
  std::vector<std::string> arguments = lead.devices;
  arguments.emplace_back("--temporary");
  Connection connection = Connection::open(folder, environment, arguments);
  connection.channel.send(Request(Follow{}));
  return connection;
}

}  // namespace

RemoteAgent::RemoteAgent(const StateFolder& folder, const Lead& lead, Submitter submitter)
    : folder_(folder),
      submitter_(std::move(submitter)),
      connection_(start_own_dispatcher(folder, lead, submitter_.environment)) {
  // What a job submits is to run on its node, beside it.
  submitter_.environment.set("GPUHERD_HOME", folder.path());
}

void RemoteAgent::start(Assignment assignment) {
  Submitter submitter = submitter_;
  if (assignment.submitter) {
    submitter.environment =
        as_on_node(std::move(assignment.submitter->environment), submitter_.environment);
    submitter.umask = assignment.submitter->umask;
  }
  connection_.channel.send(
      Request(Submit{random_token(), std::move(submitter), std::move(assignment.submission)}));
  unanswered_.push_back({assignment.job});
}

void RemoteAgent::ask(const Request& request) {
  connection_.channel.send(request);
  unanswered_.emplace_back();
  if (const auto* select = std::get_if<Select>(&request)) unanswered_.back().scope = select->scope;
}

void RemoteAgent::cancel(JobId job) {
  if (std::ranges::count(unanswered_, job, &Question::job) > 0) recalled_.insert(job);
  for (const auto& [local_id, assigned_id] : assigned_ids_) {
    if (assigned_id == job) ask(Cancel{{{local_id, local_id}}});
  }
}

void RemoteAgent::give_back_waiting_jobs() {
  for (; !start_by_.empty() && start_by_.front().first <= Clock::now(); start_by_.pop_front()) {
    const JobId job = start_by_.front().second;
    if (assigned_ids_.contains(job)) ask(Cancel{{{job, job}}, true});
  }
}

void RemoteAgent::ask_for_status() {
  if (Clock::now() < next_status_ || !unanswered_.empty()) return;
  next_status_ = Clock::now() + std::chrono::seconds(1);
  std::vector<JobId> jobs;
  jobs.reserve(assigned_ids_.size());
  for (const auto& [local_id, assigned_id] : assigned_ids_) jobs.push_back(local_id);
  // Its answer is a page like those that come unasked.
  connection_.channel.send(Request(GetJobs{to_ranges(jobs)}));
  ask(GetOverview{});
  if (!offspring_.begin_look()) return;
  // In this order, so that a job which fails meanwhile is not missed.
  ask(Select{.scope = Select::Scope::unfinished});
  ask(Select{.scope = Select::Scope::failed_in_background});
}

void RemoteAgent::tell_of_offspring(const JobRanges& failed, std::vector<AgentMessage>& news) {
  offspring_.add_outstanding(failed);
  for (const JobId parent : offspring_.take_done()) news.emplace_back(OffspringNews{parent, true});
}

void RemoteAgent::take_reports(JobPage& page, std::vector<AgentMessage>& news) {
  for (JobReport& report : page.jobs) {
    const auto assigned = assigned_ids_.find(report.id);
    if (assigned == assigned_ids_.end()) continue;
    report.id = assigned->second;
    if (!is_finished(report.state)) {
      report.name = report.description = report.log = "";
      unfinished_.push_back(std::move(report));
      continue;
    }
    if (report.state != JobState::succeeded) offspring_.forget(assigned->first);
    if (offspring_.on_success(assigned->first, report.id))
      news.emplace_back(OffspringNews{report.id});
    assigned_ids_.erase(assigned);
    if (report.state == JobState::cancelled && report.attempts == 0)
      report.state = JobState::queued;
    news.emplace_back(std::move(report));
  }
}

void RemoteAgent::take_answer(Reply& reply, std::vector<AgentMessage>& news) {
  if (unanswered_.empty() || std::holds_alternative<Stopped>(reply))
    throw Error("this node's dispatcher has stopped");
  const auto [asked, scope] = unanswered_.front();
  unanswered_.pop_front();
  if (scope == Select::Scope::unfinished)
    offspring_.add_outstanding(std::get<Affected>(reply).jobs);
  if (scope == Select::Scope::failed_in_background)
    tell_of_offspring(std::get<Affected>(reply).jobs, news);
  if (auto* overview = std::get_if<Overview>(&reply)) {
    for (DeviceStatus& status : overview->devices) {
      std::erase_if(status.jobs, [&](JobId job) { return !assigned_ids_.contains(job); });
      for (JobId& job : status.jobs) job = assigned_ids_[job];
    }
    news.emplace_back(NodeStatus{std::move(overview->devices), std::exchange(unfinished_, {})});
  }
  if (asked == JobId{}) return;
  if (const auto* accepted = std::get_if<Affected>(&reply)) {
    const JobId local_id = accepted->jobs.at(0).first;
    assigned_ids_[local_id] = asked;
    own_ids_.push_back({local_id, local_id});
    own_ids_ = merge_ranges(std::move(own_ids_));
    start_by_.emplace_back(Clock::now() + kTimeToStart, local_id);
    if (recalled_.erase(asked) > 0) cancel(asked);
  } else {
    news.emplace_back(JobReport{
        .id = asked, .state = JobState::failed, .reason = std::get<Refused>(reply).reason});
  }
}

std::vector<AgentMessage> RemoteAgent::collect() {
  std::vector<AgentMessage> news;
  connection_.channel.fill(Channel::Wait::no);
  while (std::optional<Reply> reply = connection_.channel.next<Reply>()) {
    if (auto* page = std::get_if<JobPage>(&*reply)) {
      take_reports(*page, news);
    } else if (const auto* submitted = std::get_if<SubmittedByJob>(&*reply)) {
      offspring_.add(submitted->parent, submitted->jobs);
    } else {
      take_answer(*reply, news);
    }
  }
  give_back_waiting_jobs();
  ask_for_status();
  return news;
}

std::optional<std::uint64_t> RemoteAgent::await_other_jobs(
    const std::function<void(const std::string&)>& notify, const WaitOptions& options,
    std::vector<AgentMessage>& news) {
  Queue queue(folder_);
  std::uint64_t failures = 0;

  for (JobRanges jobs;
       !(jobs = without(queue.select({}, Select::Scope::awaitable), own_ids_)).empty();) {
    notify(fmt::format("{}: waiting for {} that came from outside the job file", host_name(),
                       counted(count_jobs(jobs), "job")));
    const std::optional<Tally> tally = queue.wait(jobs, options);
    if (!tally) return std::nullopt;
    notify(fmt::format("{}: of those, {}", host_name(), tally->text()));
    queue.for_each_job(jobs, [&](const JobReport& job) {
      if (job.state == JobState::succeeded || job.state == JobState::cancelled) return;
      ++failures;
      notify(fmt::format("{}: {} {}: {}", host_name(), job.name, name_of(job.state), job.reason));
    });
  }
  // What those jobs have submitted in turn has been told meanwhile.
  connection_.channel.fill(Channel::Wait::no);
  while (std::optional<Reply> reply = connection_.channel.next<Reply>()) {
    if (const auto* submitted = std::get_if<SubmittedByJob>(&*reply))
      offspring_.add(submitted->parent, submitted->jobs);
  }
  offspring_.begin_look();
  tell_of_offspring(queue.select({}, Select::Scope::failed_in_background), news);
  return failures;
}

}  // namespace gpuherd
