#include "gpuherd/cluster/node.hpp"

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

void Node::give_back_waiting_jobs() {
  for (; !start_by_.empty() && start_by_.front().first <= Clock::now(); start_by_.pop_front()) {
    const JobId job = start_by_.front().second;
    if (!assigned_ids_.contains(job)) continue;
    connection_.channel.send(Request(Cancel{{{job, job}}, true}));
    unanswered_.emplace_back();
  }
}

std::vector<JobReport> Node::collect() {
  std::vector<JobReport> ended;
  connection_.channel.fill(Channel::Wait::no);
  while (std::optional<Reply> reply = connection_.channel.next<Reply>()) {
    if (auto* page = std::get_if<JobPage>(&*reply)) {
      for (JobReport& report : page->jobs) {
        const auto assigned = assigned_ids_.extract(report.id);
        if (!assigned) continue;
        report.id = assigned.mapped();
        if (report.state == JobState::cancelled && report.attempts == 0)
          report.state = JobState::queued;
        ended.push_back(std::move(report));
      }
      continue;
    }
    if (unanswered_.empty() || std::holds_alternative<Stopped>(*reply))
      throw Error("this node's dispatcher has stopped");
    const Asked asked = unanswered_.front();
    unanswered_.pop_front();
    if (asked.job == JobId{}) continue;
    if (const auto* accepted = std::get_if<Affected>(&*reply)) {
      const JobId local_id = accepted->jobs.at(0).first;
      assigned_ids_[local_id] = asked.job;
      if (asked.fits_elsewhere) start_by_.emplace_back(Clock::now() + kTimeToStart, local_id);
    } else {
      ended.push_back(
          {.id = asked.job, .state = JobState::failed, .reason = std::get<Refused>(*reply).reason});
    }
  }
  give_back_waiting_jobs();
  return ended;
}

void Node::await_other_jobs(const std::function<void(const std::string&)>& notify) const {
  Queue queue(folder_);
  for (JobRanges jobs; !(jobs = queue.select({}, Select::Scope::unfinished)).empty();) {
    notify(fmt::format("{}: waiting for {} that came from outside the job file", host_name(),
                       counted(count_jobs(jobs), "job")));
    notify(fmt::format("{}: of those, {}", host_name(), queue.wait(jobs).value_or(Tally{}).text()));
  }
}

}  // namespace gpuherd
