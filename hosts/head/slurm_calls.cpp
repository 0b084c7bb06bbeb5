#include "gpuherd/hosts/head/slurm_calls.hpp"

#include <unistd.h>

#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/helper_programs.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/posix/tool.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/places.hpp"

namespace gpuherd {
namespace {

using Words = std::vector<std::string>;

constexpr std::chrono::minutes kLongestCall{1};

// From "4" or "a100:4".
std::optional<std::uint32_t> count_in(std::string_view text) {
  const std::optional<std::uint64_t> count = parse_digits(text.substr(text.rfind(':') + 1));
  return count ? std::optional(
                     static_cast<std::uint32_t>(std::min<std::uint64_t>(*count, kMaxDevices)))
               : std::nullopt;
}

}  // namespace

std::optional<std::uint32_t> gpus_asked_by(const std::vector<std::string>& options) {
  std::optional<std::uint32_t> gpus;
  for (std::size_t at = 0; at < options.size(); ++at) {
    const std::size_t equals = options[at].find('=');
    const std::string name = options[at].substr(0, equals);
    const std::string next = at + 1 < options.size() ? options[at + 1] : "";
    const std::string value = equals != std::string::npos ? options[at].substr(equals + 1) : next;
    if (is_among(name, {"--gpus", "--gpus-per-node", "-G"})) gpus = count_in(value);
    for (const std::string& resource : name == "--gres" ? split(value, ',') : Words()) {
      if (split(resource, ':').front() == "gpu") gpus = count_in(resource).value_or(1);
    }
  }
  return gpus;
}

Environment outside_allocation(Environment environment) {
  std::erase_if(environment.entries, [](const std::string& entry) {
    return (entry.starts_with("SLURM") && !entry.starts_with("SLURM_CONF") &&
            !entry.starts_with("SLURM_JWT=")) ||
           entry.starts_with("GPUHERD_JOB");
  });
  return with_mask(std::move(environment), {});
}

void check_options(const std::vector<std::string>& options) {
  for (const std::string& option : options) {
    const std::string name =
        option.starts_with("--") ? split(option, '=').front() : option.substr(0, 2);
    if (is_among(name, {"-t", "--time", "-N", "--nodes", "-J", "--job-name", "-a", "--array", "-W",
                        "--wait", "--wrap", "-M", "--clusters", "--test-only"}))
      fail(
          "sbatch cannot be given {}: gpuherd asks this cluster for single nodes, by its own "
          "--time and --max",
          name);
  }
}

std::map<std::string, SlurmJob> parse_jobs(std::string_view answer) {
  std::map<std::string, SlurmJob> jobs;
  for (const std::string& line : split(answer, '\n')) {
    const Words cells = split(trim(line), '|');
    // Slurm gains new states, and any that it still lists may have processes.
    if (cells.size() == 3 && parse_digits(cells[0]))
      jobs[cells[0]] = {!is_among(cells[1], {"PENDING", "CONFIGURING"}),
                        printable(shortened(cells[2], 200))};
  }
  return jobs;
}

SlurmCalls::SlurmCalls(HostEntry pool, const std::string& queue, std::string folder)
    : pool_(std::move(pool)),
      job_name_(fmt::format("gpuherd-{}-{}", pool_.name, queue.substr(0, 8))),
      folder_(std::move(folder)) {
  if (pool_.program.empty()) pool_.program = helper_program("gpuherd-agent");
}

ToolCall SlurmCalls::sbatch(const char* option) const {
  ToolCall call{.words = {"sbatch", "--output=/dev/null", "--chdir=/"},
                .environment = pool_.environment,
                .limit = kLongestCall};
  call.words.insert(call.words.end(), pool_.options.begin(), pool_.options.end());
  call.words.insert(
      call.words.end(),
      {option, "--nodes=1", "--no-requeue", "--job-name=" + job_name_,
       fmt::format("--time={}", std::chrono::ceil<std::chrono::minutes>(pool_.time).count())});
  call.input = fmt::format("#!/bin/sh\nexec {} agent --hold {}/\"$SLURM_JOB_ID\"\n",
                           shell_word(pool_.program), shell_word(folder_));
  return call;
}

void SlurmCalls::check() const {
  check_options(pool_.options);
  const ToolOutput output = try_tool(sbatch("--test-only"));
  // A limit on the number of jobs is a reason to wait.
  if (output.wait_status != 0 && output.complaint.find("MaxSubmit") == std::string::npos)
    throw Error(output.complaint);
}

void SlurmCalls::submit() const {
  run_tool(sbatch("--quiet"));
}

std::map<std::string, SlurmJob> SlurmCalls::list() const {
  ToolCall call{.words = {"squeue", "--noheader", "--all", "--format=%A|%T|%r",
                          fmt::format("--user={}", geteuid())},
                .environment = pool_.environment,
                .limit = kLongestCall};
  std::erase_if(call.environment.entries,
                [](const std::string& entry) { return entry.starts_with("SQUEUE_"); });
  if (pool_.slurm_job.empty()) call.words.push_back("--name=" + job_name_);
  std::map<std::string, SlurmJob> jobs = parse_jobs(run_tool(call));
  if (!pool_.slurm_job.empty())
    std::erase_if(jobs, [&](const auto& job) { return job.first != pool_.slurm_job; });
  return jobs;
}

void SlurmCalls::cancel(const std::string& job) const {
  run_tool({.words = {"scancel", job}, .environment = pool_.environment, .limit = kLongestCall});
}

std::vector<std::string> SlurmCalls::other_nodes() const {
  const std::string list(trim(run_tool(
      {{"squeue", "--noheader", "--format=%N", "--jobs=" + pool_.slurm_job}, pool_.environment})));
  Words nodes =
      split(trim(run_tool({{"scontrol", "show", "hostnames", list}, pool_.environment})), '\n');
  const std::string own =
      environment_variable("SLURMD_NODENAME").value_or(split(host_name(), '.').front());
  std::erase_if(nodes, [&](const std::string& node) { return node.empty() || node == own; });
  return nodes;
}

std::string SlurmCalls::folder_of(const HostEntry& allocation) const {
  return path_under(
      folder_,
      allocation.slurm_job + (allocation.slurm_node.empty() ? "" : "-" + allocation.slurm_node));
}

std::vector<std::string> SlurmCalls::step_in(const HostEntry& allocation, const char* mode) const {
  // Slurm would otherwise pass on only whole lines.
  Words words{"srun",       "--unbuffered",    "--jobid=" + allocation.slurm_job,
              "--overlap",  "--nodes=1",       "--ntasks=1",
              "--mpi=none", "--cpu-bind=none", "--chdir=/",
              "--quiet"};
  if (!allocation.slurm_node.empty()) words.push_back("--nodelist=" + allocation.slurm_node);
  words.insert(words.end(), {pool_.program, "agent", mode, folder_of(allocation)});
  return words;
}

// The step must outlast this dispatcher, and must not be left as its child.
void SlurmCalls::hold_node(const HostEntry& allocation) const {
  Words words = step_in(allocation, "--hold");
  words.insert(words.begin(), {"setsid", "--fork"});
  run_tool({std::move(words), pool_.environment});
}

std::vector<std::string> SlurmCalls::to_agent(const HostEntry& allocation) const {
  return step_in(allocation, "--in");
}

std::vector<std::string> SlurmCalls::to_remains(const HostEntry& allocation) const {
  return {helper_program("gpuherd-agent"), "agent", "--after", folder_of(allocation)};
}

}  // namespace gpuherd
