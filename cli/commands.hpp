// The subcommands, a file each. All return the exit status, and throw an Error for a bad call.
#pragma once

#include "gpuherd/cli/program.hpp"

namespace gpuherd {

int devices_command(CommandLine& line);
int hosts_command(CommandLine& line);
int check_command(CommandLine& line);
int run_command(CommandLine& line);
int submit_command(CommandLine& line);
int wait_command(CommandLine& line);
int status_command(CommandLine& line);
int show_command(CommandLine& line);
int logs_command(CommandLine& line);
int results_command(CommandLine& line);
int report_command(CommandLine& line);
int metrics_command(CommandLine& line);
int update_command(CommandLine& line);
int hold_command(CommandLine& line);
int release_command(CommandLine& line);
int suspend_command(CommandLine& line);
int shell_command(CommandLine& line);
int usage_command(CommandLine& line);
int cancel_command(CommandLine& line);
int retry_command(CommandLine& line);
int rerun_command(CommandLine& line);
int finish_command(CommandLine& line);
int diff_command(CommandLine& line);
int clean_command(CommandLine& line);
int pause_command(CommandLine& line);
int resume_command(CommandLine& line);
int trace_command(CommandLine& line);
int serve_command(CommandLine& line);
int stop_command(CommandLine& line);

}  // namespace gpuherd
