// The program gpuherd-cluster.
#include <algorithm>

#include "gpuherd/cli/output/job_table.hpp"
#include "gpuherd/cli/output/json_reports.hpp"
#include "gpuherd/cli/output/progress_line.hpp"
#include "gpuherd/cli/program.hpp"
#include "gpuherd/cluster/batch.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"

namespace gpuherd {
namespace {

using Clock = std::chrono::steady_clock;

// Launchers seldom give rank 0 a terminal, so without one there is a line now and then.
std::function<void(const Tally&)> progress_reporter(ProgressLine& line) {
  const bool animated = is_terminal(stderr);
  const Clock::duration period = std::chrono::milliseconds(animated ? 100 : 10'000);
  return
      [=, &line, next = Clock::now() + period, told = std::string()](const Tally& tally) mutable {
        if (Clock::now() < next) return;
        next = Clock::now() + period;
        if (animated) return line.show({tally});
        if (std::exchange(told, tally.text()) != tally.text()) tell(told);
      };
}

void print_json(const std::vector<ClusterOutcome>& outcomes) {
  JsonWriter json;
  json.object([&] {
    json.key("jobs").list([&] {
      for (const ClusterOutcome& outcome : outcomes) {
        json.object([&] {
          write_job_members(json, outcome.report);
          json.member("host", unless_empty(outcome.host));
          json.member("log", unless_empty(outcome.log));
          json.member("resumed", outcome.from_earlier_run);
        });
      }
    });
  });
  print(json.take());
}

void print_summary(const std::vector<ClusterOutcome>& outcomes) {
  Summary summary(outcomes.size());
  for (const ClusterOutcome& outcome : outcomes) {
    JobReport job = outcome.report;
    for (std::string& device : job.devices) device.insert(0, outcome.host + " ");
    for (Share& share : job.shares) share.device.insert(0, outcome.host + " ");
    if (job.devices.empty() && !outcome.host.empty()) job.devices.push_back(outcome.host);
    if (outcome.from_earlier_run) job.reason = "done in an earlier run";
    summary.add(job);
  }
  print(summary.text());
}

int cluster_command(CommandLine& command_line) {
  std::optional<std::string> file;
  std::optional<std::string> record;
  std::vector<std::string> devices;
  bool resume = false;
  bool json = false;
  command_line.file(file, "A job file")
      .flag("--resume", resume, "Run only what has not succeeded, or has changed since")
      .value("--record", "FOLDER", record, "Where outcomes and logs go; FILE.run by default")
      .values("--devices", "all|DEVICE,...", devices, "The devices to use on each node")
      .json(json)
      .footer("  srun gpuherd cluster jobs.json")
      .parse();

  if (!file || file == "-") fail("give one job file, on a file system that all nodes share");
  const std::string folder = path_under(current_folder(), record.value_or(*file + ".run"));
  std::optional<std::vector<ClusterOutcome>> outcomes;
  {
    ProgressLine line(true);
    outcomes = take_part_in_batch({*file, folder, resume, tell, progress_reporter(line)},
                                  split_commas(devices));
  }
  if (!outcomes) return 0;
  json ? print_json(*outcomes) : print_summary(*outcomes);
  tell("outcomes and logs are in " + folder);
  const auto succeeded = [](const ClusterOutcome& outcome) {
    return outcome.report.state == JobState::succeeded;
  };
  return std::ranges::all_of(*outcomes, succeeded) ? 0 : kExitJobFailed;
}

}  // namespace
}  // namespace gpuherd

int main(int argc, char** argv) {
  using namespace gpuherd;
  return run_program(argc, argv,
                     {{"cluster", "Work through a job file on all nodes", cluster_command}});
}
