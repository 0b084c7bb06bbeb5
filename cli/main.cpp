#include "gpuherd/cli/program.hpp"

namespace gpuherd {
namespace {

void declare_jobs(Options& options, Call& call) {
  JobOptions& job = call.job;
  options.file("A job file; - is standard input")
      .value("--lines", "FILE", call.lines, "One shell command per line; - is standard input")
      .value("--name", "NAME", job.name, "What to call the job")
      .value("--gpus", "N", job.gpus, "Devices that a command gets: 1 by default, 0 for none")
      .value("--memory", "SIZE", job.memory, "GPU memory per device; with it, jobs share a card")
      .values("--devices", "DEVICE,...", job.devices, "Devices it may use, in order of preference")
      .values("--after", "JOB,...", job.after, "Jobs that must succeed first")
      .value("--priority", "N", job.priority, "Higher runs first")
      .value("--retries", "N", job.retries, "Extra attempts after a failure")
      .value("--timeout", "TIME", job.timeout, "Limit per attempt, such as 90s or 2h")
      .values("--env", "NAME=VALUE", job.variables, "A variable for the command")
      .value("--cwd", "FOLDER", job.folder, "Where the command runs")
      .value("--shell", "PROGRAM", job.shell,
             "What runs lines and command strings; bash by default")
      .json();
}

void declare_what_to_run(Options& options, Call& call) {
  declare_jobs(options, call);
  options.footer(
      "Give a job file, --lines, or a command after \"--\":\n  gpuherd run --memory 20GiB -- "
      "python train.py");
}

std::vector<Command> commands() {
  const auto some_jobs = [](Options& options, Call& /*call*/) { options.jobs().json(); };
  const auto some_devices = [](Options& options, Call& /*call*/) {
    options.operands("DEVICE", "An id, a UUID or an index; without any, the whole queue").json();
  };
  return {
      {"devices", "List the devices in PCI order", devices_command,
       [](Options& options, Call& call) {
         options.flag("-l,--long", call.long_form, "Show every property").json();
       }},
      {"run", "Run a job file or a command, and wait for it", run_command, declare_what_to_run,
       true},
      {"submit", "Queue a job file or a command, and print the ids", submit_command,
       declare_what_to_run, true},
      {"check", "Validate a job file or a file of lines, and list its jobs", check_command,
       declare_jobs},
      {"wait", "Wait for some jobs, or for all unfinished ones", wait_command, some_jobs},
      {"status", "Show devices and jobs, and why a job waits or failed", status_command,
       [](Options& options, Call& call) {
         options.jobs().flag("--failed", call.failed, "Only the failed and lost jobs").json();
       }},
      {"logs", "Print a command's output", logs_command,
       [](Options& options, Call& call) {
         options.jobs().flag("-f,--follow", call.follow, "Go on until the job ends");
       }},
      {"cancel", "End jobs that are queued or running", cancel_command,
       [](Options& options, Call& call) {
         options.jobs().flag("--all", call.all, "Every unfinished job").json();
       }},
      {"retry", "Queue jobs again that did not succeed", retry_command,
       [](Options& options, Call& call) {
         options.jobs()
             .flag("--failed", call.failed,
                   "Every failed or lost job that was not run in the foreground")
             .json();
       }},
      {"clean", "Remove finished jobs and their logs", clean_command, some_jobs},
      {"pause", "Stop handing out work; running jobs go on", pause_command, some_devices},
      {"resume", "Hand out work again", resume_command, some_devices},

      {"top", "Watch devices and jobs live"},
      {"trace", "Write a timeline for Perfetto", trace_command,
       [](Options& options, Call& call) {
         options.jobs().value("-o,--output", "FILE", call.output,
                              "Where to write it; - is standard output");
       }},
      {"bind", "Under an MPI launcher: give this rank its GPUs and cores"},
      {"cluster", "Under an MPI launcher: work through a job file on all nodes"},
      {"serve", "Run the dispatcher in the foreground", serve_command,
       [](Options& options, Call& call) {
         options.values("--devices", "all|DEVICE,...", call.job.devices, "The devices to use")
             .flag("--replace", call.replace, "Take over from a dispatcher that is running");
       }},
      {"stop", "End the dispatcher; its jobs are kept", stop_command,
       [](Options& options, Call& call) {
         options.flag("--drain", call.drain, "Let running jobs finish first")
             .flag("--cancel", call.cancel, "Cancel running jobs first")
             .json();
       }},
  };
}

}  // namespace
}  // namespace gpuherd

int main(int argc, char** argv) {
  return gpuherd::run_program(argc, argv, gpuherd::commands());
}
