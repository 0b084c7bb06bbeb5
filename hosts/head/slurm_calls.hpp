// Slurm's commands, as gpuherd calls them. Those that run one may block.
#pragma once

#include <map>
#include <optional>

#include "gpuherd/common/posix/tool.hpp"
#include "gpuherd/model/hosts.hpp"

namespace gpuherd {

// From options such as --gres=gpu:4. Nothing if they do not tell.
std::optional<std::uint32_t> gpus_asked_by(const std::vector<std::string>& options);
// Without what would make a new allocation inherit from the one that the user is in.
Environment outside_allocation(Environment environment);

// Throws for one that gpuherd has to set itself.
void check_options(const std::vector<std::string>& options);

struct SlurmJob {
  bool has_started = false;
  std::string reason;  // why it waits
};
// By their ids, from squeue's lines.
std::map<std::string, SlurmJob> parse_jobs(std::string_view answer);

// The calls for one entry of Slurm.
class SlurmCalls {
 public:
  // `folder` is where its allocations keep their state.
  SlurmCalls(HostEntry pool, const std::string& queue, std::string folder);

  // Throws if Slurm would refuse its allocations.
  void check() const;
  // What sbatch prints may have banners in it, so only `list` tells the id.
  void submit() const;
  // Those that have not ended.
  [[nodiscard]] std::map<std::string, SlurmJob> list() const;
  void cancel(const std::string& job) const;

  // For the allocation that the user is in: its nodes, without this one.
  [[nodiscard]] std::vector<std::string> other_nodes() const;
  void hold_node(const HostEntry& allocation) const;

  [[nodiscard]] std::string folder_of(const HostEntry& allocation) const;
  [[nodiscard]] std::vector<std::string> to_agent(const HostEntry& allocation) const;
  // An agent on this machine, which tells what an allocation has left in its folder.
  [[nodiscard]] std::vector<std::string> to_remains(const HostEntry& allocation) const;

 private:
  [[nodiscard]] ToolCall sbatch(const char* option) const;
  [[nodiscard]] std::vector<std::string> step_in(const HostEntry& allocation,
                                                 const char* mode) const;

  HostEntry pool_;
  std::string job_name_;
  std::string folder_;
};

}  // namespace gpuherd
