#include "gpuherd/cluster/node.hpp"

#include <algorithm>

#include "gpuherd/client/queue.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

// A job that waits longer here, as for a card that someone else has filled, goes back to rank 0.
constexpr std::chrono::seconds kTimeToStart{2};

Connection start_own_dispatcher(const StateFolder& folder, const Lead& lead,
                                const Environment& environment) {
  folder.prepare();
  if (const std::string settings = StateFolder::from_environment().settings();
      file_exists(settings)) {
    replace_file(folder.path() + "/settings.json", read_file(settings, kMiB));
  }
  Connection connection = Connection::open(folder, environment, lead.devices);
  connection.channel.send(Request(Follow{}));
  return connection;
}

}  // namespace

Node::Node(const StateFolder& folder, const Lead& lead, Submitter submitter)
    : folder_(folder),
      submitter_(std::move(submitter)),
      connection_(start_own_dispatcher(folder, lead, submitter_.environment)) {}

void Node::start(Assignment assignment) {
  connection_.channel.send(
      Request(Submit{random_token(), submitter_, std::move(assignment.submission)}));
  unanswered_.push_back({assignment.job, assignment.fits_elsewhere});
}

void Node::ask(const Request& request) {
  connection_.channel.send(request);
  unanswered_.emplace_back();
}

void Node::cancel(JobId job) {
  if (std::ranges::count(unanswered_, job, &Asked::job) > 0) recalled_.insert(job);
  for (const auto& [local_id, assigned_id] : assigned_ids_) {
    if (assigned_id == job) ask(Cancel{{{local_id, local_id}}});
  }
}

void Node::give_back_waiting_jobs() {
  for (; !start_by_.empty() && start_by_.front().first <= Clock::now(); start_by_.pop_front()) {
    const JobId job = start_by_.front().second;
    if (assigned_ids_.contains(job)) ask(Cancel{{{job, job}}, true});
  }
}

void Node::ask_for_status() {
  if (Clock::now() < next_status_ || !unanswered_.empty()) return;
  next_status_ = Clock::now() + std::chrono::seconds(1);
  std::vector<JobId> jobs;
  jobs.reserve(assigned_ids_.size());
  for (const auto& [local_id, assigned_id] : assigned_ids_) jobs.push_back(local_id);
  // Its answer is a page like those that come unasked.
  connection_.channel.send(Request(GetJobs{to_ranges(jobs)}));
  ask(GetOverview{});
}

void Node::take_reports(JobPage& page, std::vector<ClusterMessage>& news) {
  for (JobReport& report : page.jobs) {
    const auto assigned = assigned_ids_.find(report.id);
    if (assigned == assigned_ids_.end()) continue;
    report.id = assigned->second;
    if (!is_finished(report.state)) {
      report.name = report.description = report.log = "";
      unfinished_.push_back(std::move(report));
      continue;
    }
    assigned_ids_.erase(assigned);
    if (report.state == JobState::cancelled && report.attempts == 0)
      report.state = JobState::queued;
    news.emplace_back(std::move(report));
  }
}

void Node::take_answer(Reply& reply, std::vector<ClusterMessage>& news) {
  if (unanswered_.empty() || std::holds_alternative<Stopped>(reply))
    throw Error("this node's dispatcher has stopped");
  const Asked asked = unanswered_.front();
  unanswered_.pop_front();
  if (auto* overview = std::get_if<Overview>(&reply)) {
    for (DeviceStatus& status : overview->devices) {
      std::erase_if(status.jobs, [&](JobId job) { return !assigned_ids_.contains(job); });
      for (JobId& job : status.jobs) job = assigned_ids_[job];
    }
    news.emplace_back(NodeStatus{std::move(overview->devices), std::exchange(unfinished_, {})});
  }
  if (asked.job == JobId{}) return;

  if (const auto* accepted = std::get_if<Affected>(&reply)) {
    const JobId local_id = accepted->jobs.at(0).first;
    assigned_ids_[local_id] = asked.job;
    if (asked.fits_elsewhere) start_by_.emplace_back(Clock::now() + kTimeToStart, local_id);
    if (recalled_.erase(asked.job) > 0) cancel(asked.job);
  } else {
    news.emplace_back(JobReport{
        .id = asked.job, .state = JobState::failed, .reason = std::get<Refused>(reply).reason});
  }
}

std::vector<ClusterMessage> Node::collect() {
  std::vector<ClusterMessage> news;
  connection_.channel.fill(Channel::Wait::no);
  while (std::optional<Reply> reply = connection_.channel.next<Reply>()) {
    auto* page = std::get_if<JobPage>(&*reply);
    page != nullptr ? take_reports(*page, news) : take_answer(*reply, news);
  }
  give_back_waiting_jobs();
  ask_for_status();
  return news;
}

bool Node::await_other_jobs(const std::function<void(const std::string&)>& notify,
                            int interrupt) const {
  Queue queue(folder_);
  for (JobRanges jobs; !(jobs = queue.select({}, Select::Scope::unfinished)).empty();) {
    notify(fmt::format("{}: waiting for {} that came from outside the job file", host_name(),
                       counted(count_jobs(jobs), "job")));
    const std::optional<Tally> tally = queue.wait(jobs, {.interrupt = interrupt});
    if (!tally) return false;
    notify(fmt::format("{}: of those, {}", host_name(), tally->text()));
  }
  return true;
}

}  // namespace gpuherd
