#pragma once

#include "gpuherd/model/jobs/job.hpp"

namespace gpuherd {

// The terms of a job as its keys, its options or `gpuherd update` give them. What is absent stays
// as it is, and 0 or an empty text takes a term away. The lists of dependencies and the variables
// are added to the job's own.
struct JobEdit {
  // Of commands and calls.
  struct Process {
    std::optional<std::uint32_t> gpus;
    std::optional<std::uint64_t> memory;
    std::optional<std::uint32_t> cpus;
    std::optional<std::uint64_t> ram;
    std::optional<std::chrono::milliseconds> grace;
    Environment variables;
    std::optional<std::string> folder;
    std::optional<std::string> log;
    std::optional<std::string> shell;
    std::optional<std::string> init;
    std::optional<std::string> python;
    bool learns_memory = false;  // counts where `memory` is given
    std::optional<bool> preemptible;

    bool operator==(const Process&) const = default;
    static auto fields(auto& self) {
      return std::tie(self.gpus, self.memory, self.cpus, self.ram, self.grace, self.variables,
                      self.folder, self.log, self.shell, self.init, self.python, self.learns_memory,
                      self.preemptible);
    }
  };

  Process process;
  std::optional<std::vector<std::string>> devices;
  std::optional<std::string> model;
  std::vector<Dependency> after;
  std::vector<Dependency> after_any;
  std::optional<std::int32_t> priority;
  std::optional<std::uint32_t> retries;
  std::optional<std::chrono::milliseconds> timeout;
  std::optional<std::string> group;
  std::optional<std::uint32_t> max_running;
  std::optional<std::uint32_t> max_failures;
  std::optional<EndHook> on_end;
  bool on_end_is_per_job = false;

  void apply_to(JobSpec& job) const;
  // An `on_end` for each job takes the place of the sweep's only if all its jobs are named.
  void apply_to(SweepTerms& sweep, bool names_all = true) const;
  // The names in braces in its texts, other than {id}.
  [[nodiscard]] std::vector<std::string> placeholders() const;
  [[nodiscard]] bool changes_sweeps() const { return max_running || max_failures || on_end; }

  static auto fields(auto& self) {
    return std::tie(self.process, self.devices, self.model, self.after, self.after_any,
                    self.priority, self.retries, self.timeout, self.group, self.max_running,
                    self.max_failures, self.on_end, self.on_end_is_per_job);
  }
};

}  // namespace gpuherd
