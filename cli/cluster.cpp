// The program gpuherd-cluster.

#include <csignal>

#include "gpuherd/cli/interrupts.hpp"
#include "gpuherd/cli/program.hpp"
#include "gpuherd/client/output/job_table.hpp"
#include "gpuherd/client/output/json_reports.hpp"
#include "gpuherd/client/output/progress_line.hpp"
#include "gpuherd/cluster/batch.hpp"
#include "gpuherd/cluster/launcher.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"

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

// Whether all has succeeded, apart from jobs that their user cancelled in an earlier run.
bool print_outcome(const std::string& record, bool json) {
  Queue batch = Queue::of_batch(record);
  const JobRanges jobs = batch.select({});
  Summary summary(count_jobs(jobs));
  bool has_succeeded = true;
  bool was_cut_short = false;
  batch.for_each_job(jobs, [&](const JobReport& job) {
    summary.add(job);
    has_succeeded = has_succeeded && (job.state == JobState::succeeded || job.from_earlier_run);
    was_cut_short = was_cut_short || job.state == JobState::queued || job.state == JobState::lost;
  });
  json ? print_jobs_json(batch, jobs) : print(summary.text());
  tell(fmt::format("outcomes and logs are in {}{}", record,
                   was_cut_short ? "; --resume carries on" : ""));
  return has_succeeded;
}

int cluster_command(CommandLine& command_line) {
  std::optional<std::string> file;
  std::optional<std::string> record;
  std::vector<std::string> devices;
  std::vector<std::string> assumed_old;
  bool resume = false;
  bool json = false;
  command_line.file(file, "A job file")
      .flag("--resume", resume, "Run only what has not succeeded, or has changed since")
      .values("--assume-old", "PATTERN", assumed_old,
              "Files whose changes are not to stop --resume")
      .value("--record", "FOLDER", record, "Where outcomes and logs go; FILE.run by default")
      .values("--devices", "all|DEVICE,...", devices, "The devices to use on each node")
      .json(json)
      .footer("  srun gpuherd cluster jobs.json")
      .parse();

  if (!file || file == "-") fail("give one job file, on a file system that all nodes share");
  const std::string folder = path_under(current_folder(), record.value_or(*file + ".run"));
  // Open MPI gives its ranks a terminal, wherever its own output goes.
  if (find_local_rank(Environment::current())) distrust_terminals();

  // Slurm's --signal warns of the time limit with one of these.
  Interrupts interrupts({SIGUSR1, SIGUSR2});
  std::optional<ProgressLine> line(true);
  bool has_succeeded = true;
  take_part_in_batch(
      {*file, folder, resume, assumed_old, tell, progress_reporter(*line), interrupts.fd()},
      split_commas(devices), [&](std::uint64_t other_failures) {
        line.reset();
        has_succeeded = print_outcome(folder, json) && other_failures == 0;
        if (other_failures > 0)
          tell(fmt::format("{} that its jobs had submitted did not succeed",
                           counted(other_failures, "job")));
      });
  if (const int signal = interrupts.take(); signal != 0) return kExitForSignal + signal;
  return has_succeeded ? 0 : kExitJobFailed;
}

}  // namespace
}  // namespace gpuherd

int main(int argc, char** argv) {
  using namespace gpuherd;
  return run_program(argc, argv,
                     {{"cluster", "Work through a job file on all nodes", cluster_command}});
}
