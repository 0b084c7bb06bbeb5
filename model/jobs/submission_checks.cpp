#include "gpuherd/model/jobs/submission_checks.hpp"

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/shell/shell_text.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/hosts.hpp"
#include "gpuherd/model/jobs/ordering.hpp"

namespace gpuherd {
namespace {

void check_command(const CommandWork& command, bool foreground) {
  if (command.arguments.empty()) fail("a command needs a program");
  if (command.gives_way && !foreground) fail("only a command in the foreground can give way");
  if (command.grace && (command.grace->count() < 0 || *command.grace > kMaxDuration))
    fail("a grace lasts from zero to ten years");
  if (command.nodes < 1 || command.nodes > (foreground || command.call ? 1 : kMaxNodesOfJob))
    fail("only a command that is queued can run on several hosts, and on at most {}",
         kMaxNodesOfJob);
  if (command.nodes > 1 && (command.preemptible || command.learns_memory || command.memory))
    fail(
        R"(a job on several hosts has its cards alone: it cannot be "preemptible", or have "memory")");
  if (command.mps && (command.nodes > 1 || command.gpus > 1))
    fail(R"(a job with "mps" has one GPU)");
  if (!command.call) return;
  const PythonCall& call = *command.call;
  checked_function_name(call.function);
  if (!call.init.empty()) checked_function_name(call.init);
  if (!call.kwargs.starts_with('{') || call.kwargs.find('\n') != std::string::npos)
    fail("the keyword arguments of a call must be a JSON object on one line");
}

}  // namespace

void refuse_mask(const std::string& variable) {
  fail(
      "gpuherd sets {} to the cards that it has booked for the job; take that out, and choose "
      "cards with --devices or \"devices\", or none with --gpus 0",
      variable);
}

void refuse_bare_dictionary(const std::string& text) {
  if (text.find('{') == std::string::npos) return;
  if (const std::string word = ShellText(text).dictionary(); !word.empty())
    fail("bash would make several words of {0}; put it in quotes, as in '{0}'",
         shortened(word, 100));
}

void check_job(const JobSpec& job, bool foreground) {
  if (const auto* command = std::get_if<CommandWork>(&job.work))
    check_command(*command, foreground);
  if (std::max(job.name.size(), job.group.size()) > kMaxNameBytes)
    fail("a name has at most {} bytes", kMaxNameBytes);
  check_timeout(job.timeout);
  check_timeout(job.give_up_after);
  if (foreground && std::ranges::count(job.hosts, kLocalHost) < std::ssize(job.hosts))
    fail("a job in the foreground runs on this host");
  if (job.retries > kMaxRetries) fail("a job has at most {} retries", kMaxRetries);
}

void check_shape(const Submit& request) {
  const Submission& submission = request.submission;
  const std::size_t count = submission.jobs.size();
  if (count == 0 || count > kMaxJobsPerFile)
    fail("a submission has 1 to {} jobs", with_commas(kMaxJobsPerFile));
  std::uint64_t covered = 0;
  for (const JobGroup& group : submission.groups)
    covered += group.size > 0 && group.size <= count ? group.size : count + 1;
  if (covered != count) fail("the groups of a submission must cover its jobs");

  for (const JobGroup& group : submission.groups) refuse_id_as_name(group.name);
  for (const JobSpec& job : submission.jobs) {
    check_job(job, request.foreground);
    refuse_id_as_name(job.name);
    const auto* command = std::get_if<CommandWork>(&job.work);
    if (request.foreground && (command == nullptr || command->call || count > 1))
      fail("only one command can run in the foreground");
    for (const std::vector<Dependency>* list : job.dependencies()) {
      for (const Dependency& dependency : *list) {
        const auto* siblings = std::get_if<Siblings>(&dependency);
        if (siblings != nullptr && (siblings->first > siblings->last || siblings->last >= count))
          fail("a job waits for one that is not in its submission");
      }
    }
  }
  if (!Ordering(submission).cycle().empty()) fail("the jobs wait for each other in a cycle");
}

}  // namespace gpuherd
