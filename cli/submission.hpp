// What `run` and `submit` were asked to run.
#pragma once

#include "gpuherd/cli/commands.hpp"
#include "gpuherd/common/jobs/job.hpp"

namespace gpuherd {

// As they were typed.
struct JobOptions {
  std::optional<std::string> file;
  std::optional<std::string> lines;
  std::optional<std::vector<std::string>> command;
  std::optional<std::string> call;
  std::optional<std::string> init;
  std::optional<std::string> kwargs;
  std::optional<std::string> python;
  std::optional<std::string> name;
  std::optional<std::string> gpus;
  std::optional<std::string> memory;
  std::optional<std::string> timeout;
  std::optional<std::string> retries;
  std::optional<std::string> priority;
  std::optional<std::string> folder;
  std::optional<std::string> shell;
  std::vector<std::string> after;
  std::vector<std::string> devices;
  std::vector<std::string> variables;
  bool json = false;
};

JobOptions parse_job_options(CommandLine& line, bool takes_command);

// The options override what a job file says. Prints the warnings that the jobs deserve.
Submission read_submission(const JobOptions& options);

}  // namespace gpuherd
