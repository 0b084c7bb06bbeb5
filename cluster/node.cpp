#include "gpuherd/cluster/node.hpp"

#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

// On a local disk: what has to last is in the batch's record.
Connection start_own_dispatcher(const Lead& lead, const Environment& environment) {
  const StateFolder folder(
      path_under(environment_variable("TMPDIR").value_or("/tmp"), "gpuherd-" + random_token()));
  folder.prepare();
  if (const std::string settings = StateFolder::from_environment().settings();
      file_exists(settings)) {
    replace_file(folder.path() + "/settings.json", read_file(settings, kMiB));
  }
  Connection connection = Connection::open(folder, environment, lead.devices);
  connection.channel.send(Request(Own{}));
  return connection;
}

}  // namespace

Node::Node(const Lead& lead, Submitter submitter)
    : submitter_(std::move(submitter)),
      connection_(start_own_dispatcher(lead, submitter_.environment)) {}

void Node::start(Assignment assignment) {
  connection_.channel.send(
      Request(Submit{random_token(), submitter_, std::move(assignment.submission)}));
  unanswered_.push_back(assignment.job);
}

std::vector<JobReport> Node::collect() {
  std::vector<JobReport> ended;
  connection_.channel.fill(Channel::Wait::no);
  while (std::optional<Reply> reply = connection_.channel.next<Reply>()) {
    if (auto* page = std::get_if<JobPage>(&*reply)) {
      for (JobReport& report : page->jobs) {
        report.id = assigned_ids_.extract(report.id).mapped();
        ended.push_back(std::move(report));
      }
      continue;
    }
    if (unanswered_.empty() || std::holds_alternative<Stopped>(*reply))
      throw Error("this node's dispatcher has stopped");
    if (const auto* accepted = std::get_if<Affected>(&*reply)) {
      assigned_ids_[accepted->jobs.at(0).first] = unanswered_.front();
    } else {
      ended.push_back({.id = unanswered_.front(),
                       .state = JobState::failed,
                       .reason = std::get<Refused>(*reply).reason});
    }
    unanswered_.pop_front();
  }
  return ended;
}

void Node::close() {
  connection_.channel.send(Request(Stop{Stop::Mode::cancel}));
  wait_for_exit(connection_.welcome.pid, std::chrono::minutes(1));
}

}  // namespace gpuherd
