#include "gpuherd/hosts/slurm_allocation.hpp"

#include <array>
#include <ctime>

#include "gpuherd/common/error.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/places.hpp"

namespace gpuherd {
namespace {

// From "[days-][hours:]minutes:seconds".
std::optional<std::chrono::seconds> parse_time_left(std::string_view text) {
  const std::size_t dash = text.find('-');
  const std::optional<std::uint64_t> days =
      dash == std::string_view::npos ? 0 : parse_digits(text.substr(0, dash));
  std::uint64_t seconds = 0;
  for (const std::string& part : split(text.substr(dash + 1), ':')) {
    const std::optional<std::uint64_t> count = parse_digits(part);
    if (!days || !count) return std::nullopt;
    seconds = (60 * seconds) + *count;
  }
  return std::chrono::days(days.value_or(0)) + std::chrono::seconds(seconds);
}

std::optional<std::chrono::seconds> ask_squeue(const std::string& job,
                                               const Environment& environment) try {
  const std::optional<std::string> program = find_program("squeue", environment, "/");
  if (!program) return std::nullopt;
  auto [ours, theirs] = socket_pair();
  const Process squeue = start_child({*program,
                                      {"squeue", "--noheader", "--jobs=" + job, "--format=%L"},
                                      environment,
                                      {kNullDevice, theirs.get(), kNullDevice}});
  theirs.reset();
  if (!wait_for_exit(squeue.pid(), std::chrono::seconds(10))) squeue.signal(SIGKILL);
  if (squeue.reap() != 0) return std::nullopt;
  return parse_time_left(
      split(trim(read_to_end(ours.get(), "the answer of squeue", kMiB)), '\n').front());
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace

std::optional<std::chrono::seconds> time_left_in_allocation(const Environment& environment) {
  const std::optional<std::string> job = environment.get("SLURM_JOB_ID");
  if (!job) return std::nullopt;
  // Slurm sets this from version 23.02 on.
  if (const auto end = parse_digits(environment.get("SLURM_JOB_END_TIME").value_or("")))
    return std::chrono::seconds(static_cast<std::int64_t>(*end) - std::time(nullptr));
  return ask_squeue(*job, environment);
}

Environment with_this_node_alone(Environment environment, std::uint32_t cores) {
  const std::string node = environment.get("SLURMD_NODENAME").value_or(host_name());
  const auto replace = [&](std::initializer_list<const char*> names, const std::string& value) {
    for (const char* name : names) {
      if (environment.get(name)) environment.set(name, value);
    }
  };
  replace({"SLURM_NODELIST", "SLURM_JOB_NODELIST"}, node);
  replace({"SLURM_NNODES", "SLURM_JOB_NUM_NODES"}, "1");
  replace({"SLURM_NODEID"}, "0");
  replace({"SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"}, std::to_string(cores));
  return environment;
}

}  // namespace gpuherd
