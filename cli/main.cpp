#include "gpuherd/cli/commands.hpp"

int main(int argc, char** argv) {
  using namespace gpuherd;
  return run_program(
      argc, argv,
      {
          {"devices", "List the devices in PCI order", devices_command},
          {"doctor", "Check this machine and the hosts, and say what to mend"},
          {"hosts", "List, add or remove other machines and Slurm partitions", hosts_command},
          {"run", "Run a job file or a command, and wait for it", run_command},
          {"submit", "Queue a job file or a command, and print the ids", submit_command},
          {"shell", "Open a shell that has a GPU", shell_command},
          {"check", "List the jobs that `submit` would queue, or say what is wrong", check_command},
          {"wait", "Wait for some jobs or for all, and say how they ended", wait_command},
          {"status", "Show devices and jobs, and why a job waits or failed", status_command},
          {"show", "Show all about a job, with each attempt", show_command},
          {"logs", "Print a command's output", logs_command},
          {"results", "List the parameters and results of jobs", results_command},
          {"report", "Write a page with a timeline, results and failures", report_command},
          {"diff", "Show how two jobs differ in code, command and parameters", diff_command},
          {"update", "Change jobs that have not started", update_command},
          {"hold", "Keep jobs from starting", hold_command},
          {"suspend", "Move running jobs off their GPUs", suspend_command},
          {"release", "Let held jobs start, and suspended ones go on", release_command},
          {"cancel", "End jobs that are queued or running", cancel_command},
          {"finish", "End running jobs early, as successes", finish_command},
          {"retry", "Queue jobs again that did not succeed", retry_command},
          {"rerun", "Queue new jobs like these, with the code that they ran", rerun_command},
          {"clean", "Remove finished jobs and their logs", clean_command},
          {"pause", "Stop handing out work; running jobs go on", pause_command},
          {"resume", "Hand out work again", resume_command},
          {"top", "Watch devices and jobs live"},
          {"usage", "List GPU hours by user and job name", usage_command},
          {"trace", "Write a timeline for Perfetto", trace_command},
          {"metrics", "Print the queue's state for Prometheus", metrics_command},
          {"bind", "Under an MPI launcher: give this rank its GPUs and cores"},
          {"cluster", "Under an MPI launcher: work through a job file on all nodes"},
          {"serve", "Run the dispatcher in the foreground", serve_command},
          {"agent", "Run another host's jobs here; `hosts add` starts it"},
          {"arbiter", "Share this machine's GPUs between its users"},
          {"stop", "End the dispatcher; its jobs are kept", stop_command},
      });
}
