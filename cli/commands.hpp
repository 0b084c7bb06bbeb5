// The subcommands, a file each. All return the exit status, and throw an Error for a bad call.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace gpuherd {

inline constexpr int kExitJobFailed = 1;
inline constexpr int kExitBadCall = 2;

// As they were typed.
struct JobOptions {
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
};

// Everything that the command line can say; each subcommand has only some of it.
struct Call {
  bool json = false;
  std::vector<std::string> operands;                // files, jobs or devices
  std::optional<std::vector<std::string>> command;  // what follows "--"
  std::optional<std::string> lines;
  JobOptions job;

  bool long_form = false;
  bool follow = false;
  bool failed = false;
  bool all = false;
  bool drain = false;
  bool cancel = false;
  bool replace = false;
  bool resume = false;
  bool plan = false;
  bool no_cpu_bind = false;
  bool keep_visible = false;
  std::optional<std::string> policy;
  std::optional<std::string> ranks;
  std::optional<std::string> topology;
  std::optional<std::string> output;
};

int devices_command(const Call& call);
int check_command(const Call& call);
int run_command(const Call& call);
int submit_command(const Call& call);
int wait_command(const Call& call);
int status_command(const Call& call);
int logs_command(const Call& call);
int cancel_command(const Call& call);
int retry_command(const Call& call);
int clean_command(const Call& call);
int pause_command(const Call& call);
int resume_command(const Call& call);
int trace_command(const Call& call);
int serve_command(const Call& call);
int stop_command(const Call& call);

}  // namespace gpuherd
