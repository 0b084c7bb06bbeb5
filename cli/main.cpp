#include "gpuherd/cli/commands.hpp"

int main(int argc, char** argv) {
  using namespace gpuherd;
  return run_program(
      argc, argv,
      {
          {"devices", "List the devices in PCI order", devices_command},
          {"run", "Run a job file or a command, and wait for it", run_command},
          {"submit", "Queue a job file or a command, and print the ids", submit_command},
          {"check", "Validate a job file or a file of lines, and list its jobs", check_command},
          {"wait", "Wait for some jobs, or for all unfinished ones", wait_command},
          {"status", "Show devices and jobs, and why a job waits or failed", status_command},
          {"logs", "Print a command's output", logs_command},
          {"cancel", "End jobs that are queued or running", cancel_command},
          {"retry", "Queue jobs again that did not succeed", retry_command},
          {"clean", "Remove finished jobs and their logs", clean_command},
          {"pause", "Stop handing out work; running jobs go on", pause_command},
          {"resume", "Hand out work again", resume_command},
          {"top", "Watch devices and jobs live"},
          {"trace", "Write a timeline for Perfetto", trace_command},
          {"bind", "Under an MPI launcher: give this rank its GPUs and cores"},
          {"cluster", "Under an MPI launcher: work through a job file on all nodes"},
          {"serve", "Run the dispatcher in the foreground", serve_command},
          {"stop", "End the dispatcher; its jobs are kept", stop_command},
      });
}
