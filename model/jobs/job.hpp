// What users ask for.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "gpuherd/common/boxed.hpp"
#include "gpuherd/common/devices/api.hpp"
#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/posix/process_limits.hpp"
#include "gpuherd/model/ids.hpp"
#include "gpuherd/model/jobs/argument.hpp"
#include "gpuherd/model/jobs/kernel_source.hpp"
#include "gpuherd/model/jobs/parameter.hpp"
#include "gpuherd/model/jobs/pins.hpp"
#include "gpuherd/model/jobs/steps.hpp"

namespace gpuherd {

struct PathUse {
  std::string path;
  bool is_written = false;

  static auto fields(auto& self) { return std::tie(self.path, self.is_written); }
};

struct KernelWork {
  std::string kernel;  // a built-in kernel's name, or the id of a KernelSource
  std::vector<Argument> arguments;
  std::optional<Api> api;
  std::uint64_t size_hint = 0;  // bytes, where known at submission
  // As in a Launch.
  Geometry geometry;
  bool verify = false;
  std::optional<StepList> steps;
  std::vector<Constant> constants;
  std::vector<PathUse> real_paths;  // of those of its files that are reached through links

  [[nodiscard]] std::vector<std::string> kernels() const { return users_kernels(kernel, steps); }

  static auto fields(auto& self) {
    return std::tie(self.kernel, self.arguments, self.api, self.size_hint, self.geometry,
                    self.verify, self.steps, self.constants, self.real_paths);
  }
};

// A command that is run for another queue goes by that queue's id, attempt and log.
struct BatchIdentity {
  JobId job;
  std::uint32_t attempt = 0;
  std::string log;
  std::string code_store;
  std::string result_file;
  bool follows_others = false;
  bool stamps_files = false;  // see InputStamps
  std::optional<WayBack> way_back;
  std::vector<std::string>
      meeting;                     // the arguments of gpuherd-meet, if it has parts on other hosts
  bool has_learned_claim = false;  // its `memory` is not its user's

  bool operator==(const BatchIdentity&) const = default;
  static auto fields(auto& self) {
    return std::tie(self.job, self.attempt, self.log, self.code_store, self.result_file,
                    self.follows_others, self.stamps_files, self.way_back, self.meeting,
                    self.has_learned_claim);
  }
};

// A Python function, which runs in a process that stays for the next call like it.
struct PythonCall {
  std::string function;       // "module:name" or "file.py:name"
  std::string init;           // the same, or empty
  std::string kwargs = "{}";  // a JSON object on one line

  // What stands on each side of the function's last colon.
  [[nodiscard]] std::string source() const { return function.substr(0, function.rfind(':')); }
  [[nodiscard]] std::string name() const { return function.substr(function.rfind(':') + 1); }

  bool operator==(const PythonCall&) const = default;
  static auto fields(auto& self) { return std::tie(self.function, self.init, self.kwargs); }
};

inline constexpr const char* kDefaultPython = "python3";

// Throws unless `text` has the form of a PythonCall's `function`.
std::string checked_function_name(const std::string& text);

// What a job books beside its devices.
struct HostNeeds {
  std::uint32_t cpus = 0;
  std::uint64_t ram = 0;

  [[nodiscard]] bool any() const { return cpus > 0 || ram > 0; }
  auto operator<=>(const HostNeeds&) const = default;
  static auto fields(auto& self) { return std::tie(self.cpus, self.ram); }
};

struct CommandWork {
  std::vector<std::string> arguments;
  Environment variables;  // on top of the submitter's
  std::string folder;
  std::uint32_t gpus = 1;
  std::optional<std::uint64_t> memory;  // per device; without it the job has its cards alone
  Boxed<BatchIdentity> on_behalf_of;
  // Given if the one argument is a command string: what runs it, or empty for the default.
  std::optional<std::string> shell;
  std::optional<PythonCall> call;  // then the one argument is the interpreter
  // A process of a Python pool. Its client is told when others need its devices, and ends it.
  bool gives_way = false;
  HostNeeds host;
  std::optional<std::chrono::milliseconds> grace;  // from SIGTERM to SIGKILL
  std::string log;                                 // the user's own; see `with_job_id`
  bool learns_memory = false;  // from the jobs of its name; `memory` is then the least claim
  bool preemptible = false;
  bool fills_id = false;  // its words, variables or keyword arguments have the placeholder {id}
  std::optional<bool> snapshot;  // without it, as the setting says
  std::string container;
  std::vector<std::string> mounts;
  // Most stored jobs leave these two to their submission; see `with_pins`.
  Boxed<Code> code;  // as it was submitted
  Boxed<Image> image;
  std::uint32_t nodes = 1;
  bool mps = false;

  [[nodiscard]] bool has_given_claim() const {
    return memory && !(on_behalf_of && on_behalf_of->has_learned_claim);
  }
  [[nodiscard]] bool has_auto_memory() const { return learns_memory || (mps && !memory); }
  [[nodiscard]] bool runs_snapshot() const { return snapshot.value_or(false); }

  void set_text(std::string command, const std::string& shell_to_use);
  // The command string. A cluster record of 0.2.0 has the shell's words before it.
  [[nodiscard]] const std::string& text() const { return arguments.back(); }
  // A program and its arguments. The default shell is spelled /bin/sh here, as in JSON and in
  // fingerprints; `call_for` has what is really executed.
  [[nodiscard]] std::vector<std::string> words() const;
  [[nodiscard]] bool uses_default_shell() const { return shell && shell->empty(); }

  static auto fields(auto& self) {
    return std::tie(self.arguments, self.variables, self.folder, self.gpus, self.memory,
                    self.on_behalf_of, self.shell, self.call, self.gives_way, self.host, self.grace,
                    self.log, self.learns_memory, self.preemptible, self.fills_id, self.snapshot,
                    self.container, self.mounts, self.code, self.image, self.nodes, self.mps);
  }
};

// Jobs by their positions in the same submission, both ends included.
struct Siblings {
  std::uint64_t first = 0;
  std::uint64_t last = 0;
  std::string name;  // if given, only those that have this name or are in a group of this name

  auto operator<=>(const Siblings&) const = default;
  static auto fields(auto& self) { return std::tie(self.first, self.last, self.name); }
};

// A string is an id, a range of ids or a name in the queue. Stored jobs hold only
// JobRanges, and Siblings that have a name and count in ids.
using Dependency = std::variant<Siblings, std::string, JobRange>;

// A job of the same file by its position, as in "#2", and any other by its id or name.
std::string describe(const Dependency& dependency);

// A shell command that runs once a job, or a whole sweep, has ended. It may be empty.
struct EndHook {
  std::string command;
  std::string folder;

  bool operator==(const EndHook&) const = default;
  static auto fields(auto& self) { return std::tie(self.command, self.folder); }
};

struct JobSpec {
  std::string name;
  std::variant<KernelWork, CommandWork> work;
  std::vector<std::string> devices;  // in order of preference; empty for any
  std::vector<Dependency> after;
  std::int32_t priority = 0;
  std::uint32_t retries = 0;
  std::optional<std::chrono::milliseconds> timeout;
  std::vector<Dependency> after_any;  // these may end in any way
  std::vector<Parameter> parameters;
  std::string group;  // stands for all jobs that have it, of any submission
  std::string model;  // a part of the name of the devices that it may use
  EndHook on_end;
  bool held = false;  // at first
  std::vector<std::string> hosts;
  std::optional<std::chrono::milliseconds> give_up_after;

  // True if it names hosts, and this one is not among them.
  [[nodiscard]] bool shuns_local_host() const;

  // Both lists.
  auto dependencies() { return std::array{&after, &after_any}; }
  [[nodiscard]] auto dependencies() const { return std::array{&after, &after_any}; }
  [[nodiscard]] bool has_dependencies() const { return !after.empty() || !after_any.empty(); }

  static auto fields(auto& self) {
    return std::tie(self.name, self.work, self.devices, self.after, self.priority, self.retries,
                    self.timeout, self.after_any, self.parameters, self.group, self.model,
                    self.on_end, self.held, self.hosts, self.give_up_after);
  }
};

// What holds for the jobs of a JobGroup together. A limit of 0 is none.
struct SweepTerms {
  std::uint32_t max_running = 0;
  std::uint32_t max_failures = 0;
  EndHook on_end;

  [[nodiscard]] bool any() const {
    return max_running > 0 || max_failures > 0 || !on_end.command.empty();
  }
  static auto fields(auto& self) {
    return std::tie(self.max_running, self.max_failures, self.on_end);
  }
};

// A run of jobs that share a name and a line of `status`: a sweep, a file of lines, or one job.
struct JobGroup {
  std::string name;
  std::uint64_t size = 1;
  SweepTerms terms;

  static auto fields(auto& self) { return std::tie(self.name, self.size, self.terms); }
};

// What jobs inherit from the process that submitted them.
struct Submitter {
  Environment environment;
  std::uint32_t umask = 022;
  std::optional<ProcessLimits> limits;  // without them, the dispatcher's

  static Submitter this_process();
  static auto fields(auto& self) { return std::tie(self.environment, self.umask, self.limits); }
};

// Accepted all or none.
struct Submission {
  std::vector<JobSpec> jobs;
  std::vector<JobGroup> groups;  // cover `jobs` in order
  std::vector<KernelSource> kernels;
  std::vector<std::string> warnings;  // for whoever wrote it; the dispatcher does not get them

  static auto fields(auto& self) { return std::tie(self.jobs, self.groups, self.kernels); }
};

// For one that was not read from text, whose parser has the same bounds.
void check_timeout(std::optional<std::chrono::milliseconds> timeout);

// This stands for the id, which a job gets only when it is queued. The shell's ${id} is not meant.
inline constexpr std::string_view kIdPlaceholder = "{id}";
bool has_job_id(std::string_view text);
std::string with_job_id(std::string text, JobId job);
void fill_in_job_id(CommandWork& work, JobId job);

// Gives the job the code and the image that it lacks.
JobSpec with_pins(JobSpec job, const Pins& pins);

// Equal for jobs that have the same name, command and folder. It is stored, and so must not change.
std::uint64_t work_key(const JobSpec& job);

// What a job without a name is called. Other users see that, so it has no variable's value in it.
inline constexpr std::size_t kLongestDefaultName = 64;
std::string default_name_of_file(std::string_view path);
std::string default_name_of_text(std::string_view command);
// Throws for a name that would pass for an id.
void refuse_id_as_name(const std::string& name);

// Without the values that a sweep adds to it.
inline std::string_view base_name(std::string_view name) {
  return name.substr(0, name.find('[', 1));
}

// One line that says what the job does.
std::string describe(const JobSpec& job);
inline constexpr std::size_t kLongestDescription = 1000;

}  // namespace gpuherd
