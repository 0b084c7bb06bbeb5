#include "gpuherd/model/jobs/job_keys.hpp"

#include <algorithm>
#include <unordered_map>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/model/jobs/key_members.hpp"

namespace gpuherd {
namespace {

using key_members::edit_member;
using key_members::held_in;
using key_members::member;

constexpr JobSorts kEverySort{.commands = true, .calls = true, .steps = true, .kernels = true};
constexpr JobSorts kProcesses{.commands = true, .calls = true};

KeyValue get_shell(const JobSpec& job, const SweepTerms& /*sweep*/) {
  const auto& work = std::get<CommandWork>(job.work);
  return work.uses_default_shell() ? std::string("bash") : work.shell.value_or("");
}

// A list of words is run as it is, and so gets no shell.
void set_shell(JobSpec& job, const KeyValue& value) {
  auto& work = std::get<CommandWork>(job.work);
  if (work.shell) work.set_text(work.text(), held_in<std::string>(value));
}

KeyValue get_python(const JobSpec& job, const SweepTerms& /*sweep*/) {
  return std::get<CommandWork>(job.work).arguments.at(0);
}

void set_python(JobSpec& job, const KeyValue& value) {
  std::get<CommandWork>(job.work).arguments = {
      key_members::is_null(value) ? kDefaultPython : held_in<std::string>(value)};
}

void set_memory(JobSpec& job, const KeyValue& value) {
  auto& work = std::get<CommandWork>(job.work);
  work.learns_memory = value == KeyValue(std::string("auto"));
  const std::uint64_t bytes = work.learns_memory ? 0 : held_in<std::uint64_t>(value);
  work.memory = bytes > 0 ? std::optional(bytes) : std::nullopt;
}

KeyValue get_snapshot(const JobSpec& job, const SweepTerms& /*sweep*/) {
  return std::get<CommandWork>(job.work).runs_snapshot();
}

void set_end_hook(JobEdit& edit, const KeyValue& value) {
  edit.on_end = held_in<EndHook>(value);
  edit.on_end_is_per_job = has_job_id(edit.on_end->command);
}

}  // namespace

// Every list of keys that a user sees has this order.
const std::vector<JobKey>& job_keys() {
  namespace types = key_types;
  using UnsetBy = JobKey::UnsetBy;
  static const std::vector<JobKey> keys{
      {.name = "name",
       .type = types::word(),
       .applies_to = kEverySort,
       .option = "NAME",
       .help = "What to call the job",
       .details = "Jobs may share a name. The default is that of the program, function or kernel"},

      // Commands and calls.
      {.name = "command",
       .type = types::custom(),
       .applies_to = {.commands = true},
       .help = "A list is executed as it is; a string goes to a shell",
       .details = "See [running commands](running-commands.md)"},
      {.name = "shell",
       .type = types::text(),
       .applies_to = {.commands = true},
       .member = {get_shell, set_shell},
       .unset_by = UnsetBy::null,
       .option = "PROGRAM",
       .summary = "",
       .help = "What runs lines and command strings; bash by default",
       .details = "It may have options, as in `bash -eo pipefail`"},
      {.name = "call",
       .type = types::function(),
       .applies_to = {.calls = true},
       .option = "FILE.py:FUNCTION",
       .help = "A Python function, run in a warm process",
       .details = "It may also be `module:function`; see [calls](calls.md)"},
      {.name = "kwargs",
       .type = types::custom(),
       .applies_to = {.calls = true},
       .option = "JSON",
       .help = "The call's keyword arguments",
       .details = "A sweep's values are added to them"},
      {.name = "init",
       .type = types::function(),
       .applies_to = {.calls = true},
       .member = member<&PythonCall::init>(),
       .unset_by = UnsetBy::null,
       .option = "FILE.py:FUNCTION",
       .summary = "",
       .help = "What a call's process runs once, at its start"},
      {.name = "python",
       .type = types::program(),
       .applies_to = {.calls = true},
       .member = {get_python, set_python},
       .unset_by = UnsetBy::null,
       .option = "PROGRAM",
       .summary = "",
       .help = "A call's interpreter; python3 by default"},
      {.name = "env",
       .type = types::variables(),
       .applies_to = kProcesses,
       .member = member<&CommandWork::variables>(),
       .unset_by = UnsetBy::nothing,
       .option = "NAME=VALUE",
       .summary = "",
       .is_for_pools = true,
       .help = "Variables on top of the submitter's"},
      {.name = "cwd",
       .type = types::path(),
       .applies_to = kProcesses,
       .member = member<&CommandWork::folder>(),
       .unset_by = UnsetBy::nothing,
       .option = "FOLDER",
       .summary = "",
       .help = "The folder to run in",
       .details = "In a job file, the default is the file's folder"},
      {.name = "gpus",
       .type = types::integer(0, kMaxDevices),
       .applies_to = kProcesses,
       .member = member<&CommandWork::gpus>(),
       .unset_by = UnsetBy::null,
       .option = "N",
       .summary = "{value} GPU{s}",
       .is_for_pools = true,
       .help = "Devices that it gets: 1 by default, 0 for none",
       .details = "It gets them all at once. Jobs with 0 run one per core"},
      {.name = "memory",
       .type = types::gpu_memory(),
       .applies_to = kProcesses,
       .member = {member<&CommandWork::memory>().get, set_memory},
       .option = "SIZE",
       .summary = "{value}",
       .is_for_pools = true,
       .help = "GPU memory per device, or auto; with it, jobs share a card",
       .details = "Without it, the job has its cards alone. `20GiB` and `20G` are binary, and "
                  "`20GB` is decimal. "
                  "[`auto`](packing.md#memory-without-guessing) learns it from the jobs of the "
                  "same name"},
      {.name = "mps",
       .type = types::flag(),
       .applies_to = kProcesses,
       .member = member<&CommandWork::mps>(),
       .unset_by = UnsetBy::null,
       .option = "",
       .summary = "{key}",
       .is_for_pools = true,
       .help = "Share its card through NVIDIA's MPS, and not in turns",
       .details = "Without `memory`, that is `auto`. See [MPS](packing.md#mps)"},
      {.name = "preemptible",
       .type = types::flag(),
       .applies_to = kProcesses,
       .member = member<&CommandWork::preemptible>(),
       .unset_by = UnsetBy::null,
       .option = "",
       .summary = "{key}",
       .help = "It may be suspended for work that outranks it",
       .details = "See [preemptible jobs](suspending.md#preemptible-jobs)"},
      {.name = "cpus",
       .type = types::integer(0, kMaxCpus),
       .applies_to = kProcesses,
       .member = member<&CommandWork::host, &HostNeeds::cpus>(),
       .option = "N",
       .summary = "{value} CPU{s}",
       .is_for_pools = true,
       .help = "Cores of its own, next to its card"},
      {.name = "ram",
       .type = types::ram(),
       .applies_to = kProcesses,
       .member = member<&CommandWork::host, &HostNeeds::ram>(),
       .option = "SIZE",
       .summary = "{value} of RAM",
       .is_for_pools = true,
       .help = "Host memory to book, such as 32GiB"},
      {.name = "grace",
       .type = types::duration(),
       .applies_to = kProcesses,
       .member = member<&CommandWork::grace>(),
       .option = "TIME",
       .is_for_pools = true,
       .help = "From SIGTERM to SIGKILL, when it is ended",
       .details = "The default is the `kill_grace` [setting](settings.md)"},
      {.name = "log",
       .type = types::log_file(),
       .applies_to = kProcesses,
       .member = member<&CommandWork::log>(),
       .option = "FILE",
       .summary = "",
       .help = "Where the output goes; {id} is the job's id",
       .details = "See [logs in your project](experiments.md#logs-in-your-project)"},

      {.name = "snapshot",
       .type = types::flag(),
       .applies_to = kProcesses,
       .member = {get_snapshot, member<&CommandWork::snapshot>().set},
       .unset_by = UnsetBy::null,
       .option = "",
       .summary = "{key}",
       .help = "Run the project's code as it is now, from a frozen copy",
       .details = "See [snapshots](repeating.md#snapshots)"},
      {.name = "container",
       .type = types::image(),
       .applies_to = kProcesses,
       .member = member<&CommandWork::container>(),
       .option = "IMAGE",
       .summary = "in {value}",
       .help = "Run in this image, with Apptainer, Podman or Docker",
       .details = "See [containers](containers.md)"},
      {.name = "mounts",
       .type = types::paths(),
       .applies_to = kProcesses,
       .member = member<&CommandWork::mounts>(),
       .option = "PATH,...",
       .help = "More folders that its container gets, at their own paths"},

      {.name = "nodes",
       .type = types::integer(1, kMaxNodesOfJob),
       .applies_to = {.commands = true},
       .member = member<&CommandWork::nodes>(),
       .unset_by = UnsetBy::null,
       .option = "N",
       .summary = "on {value} host{s}",
       .help = "Run it on so many hosts at once, each with its `gpus`",
       .details = "See [one job on several hosts](hosts.md#one-job-on-several-hosts)"},

      // Where and when any job runs.
      {.name = "hosts",
       .type = types::hosts(),
       .applies_to = kEverySort,
       .member = member<&JobSpec::hosts>(),
       .option = "NAME,...",
       .summary = "on {value}",
       .is_for_pools = true,
       .help = "Hosts it may use; local is this one",
       .details = "See [more machines](hosts.md)"},
      {.name = "give_up_after",
       .type = types::duration(),
       .applies_to = kEverySort,
       .member = member<&JobSpec::give_up_after>(),
       .option = "TIME",
       .help = "Run it elsewhere once its host has been unreachable so long",
       .details = "The default is to wait"},
      {.name = "devices",
       .type = types::devices(),
       .applies_to = kEverySort,
       .member = edit_member<&JobSpec::devices, &JobEdit::devices>(),
       .option = "DEVICE,...",
       .summary = "on {value}",
       .is_for_pools = true,
       .help = "Devices it may use, in order of preference",
       .details = "Each is an id, a UUID or an index"},
      {.name = "model",
       .type = types::word(),
       .applies_to = kEverySort,
       .member = member<&JobSpec::model>(),
       .option = "TEXT",
       .is_for_pools = true,
       .help = "Only cards with this in their name, such as A100"},
      {.name = "after",
       .type = types::words(),
       .applies_to = kEverySort,
       .member = edit_member<&JobSpec::after, &JobEdit::after>(),
       .unset_by = UnsetBy::nothing,
       .option = "JOB,...",
       .help = "Jobs that must succeed first",
       .details =
           "Otherwise it is `skipped`. Give names from the file, or names and ids from the queue"},
      {.name = "after_any",
       .type = types::words(),
       .applies_to = kEverySort,
       .member = edit_member<&JobSpec::after_any, &JobEdit::after_any>(),
       .unset_by = UnsetBy::nothing,
       .option = "JOB,...",
       .summary = "after any end of {value}",
       .help = "Jobs that must end first, in any way"},
      {.name = "priority",
       .type = types::integer(INT32_MIN, INT32_MAX),
       .applies_to = kEverySort,
       .member = edit_member<&JobSpec::priority, &JobEdit::priority>(),
       .unset_by = UnsetBy::null,
       .option = "N",
       .is_for_pools = true,
       .help = "Higher runs first; 0 by default"},
      {.name = "retries",
       .type = types::integer(0, kMaxRetries),
       .applies_to = kEverySort,
       .member = edit_member<&JobSpec::retries, &JobEdit::retries>(),
       .unset_by = UnsetBy::null,
       .option = "N",
       .is_for_pools = true,
       .help = "Extra attempts after a failure"},
      {.name = "timeout",
       .type = types::duration(),
       .applies_to = kEverySort,
       .member = edit_member<&JobSpec::timeout, &JobEdit::timeout>(),
       .option = "TIME",
       .is_for_pools = true,
       .help = "Limit per attempt, such as 90s or 2h",
       .details = "`1h30m`, `01:30:00` and plain seconds work too. A kernel's clock starts with "
                  "its first tile"},
      {.name = "group",
       .type = types::group(),
       .applies_to = kEverySort,
       .member = member<&JobSpec::group>(),
       .option = "NAME",
       .is_for_pools = true,
       .help = "A name that gathers jobs over many submissions"},
      {.name = "held",
       .type = types::flag(),
       .applies_to = kEverySort,
       .option = "",
       .help = "Start nothing until `gpuherd release`"},

      // Sweeps.
      {.name = "sweep",
       .type = types::custom(),
       .applies_to = kEverySort,
       .option = "NAME=A,B",
       .help = "A job for each value of {NAME}; in an option, 1..5 is a range",
       .details = "See [sweeps](sweeps.md)"},
      {.name = "each",
       .type = types::custom(),
       .applies_to = kEverySort,
       .option = "TABLE",
       .help = "A job for each row of a CSV, TSV or JSON Lines file",
       .details = "In a job file, it may also be a list of objects"},
      {.name = "glob",
       .type = types::custom(),
       .applies_to = kEverySort,
       .option = "NAME=PATTERN",
       .help = "A job for each path that matches"},
      {.name = "max_running",
       .type = types::integer(1, kMaxJobsPerFile),
       .applies_to = kEverySort,
       .member = edit_member<&SweepTerms::max_running, &JobEdit::max_running>(),
       .option = "N",
       .help = "At most so many of the sweep at once"},
      {.name = "max_failures",
       .type = types::integer(1, kMaxJobsPerFile),
       .applies_to = kEverySort,
       .member = edit_member<&SweepTerms::max_failures, &JobEdit::max_failures>(),
       .option = "N",
       .help = "Cancel the rest of the sweep after so many failures"},
      {.name = "on_end",
       .type = types::end_hook(),
       .applies_to = kEverySort,
       .member = {.get = member<&JobSpec::on_end>().get, .set_in_edit = set_end_hook},
       .option = "COMMAND",
       .summary = "",
       .help = "Run after the sweep; with {id} or a value, after each job",
       .details = "See [a command at the end](experiments.md#a-command-at-the-end)"},

      // Kernels and steps.
      {.name = "kernel",
       .type = types::custom(),
       .applies_to = {.kernels = true},
       .help = "\"sqrt\", or a kernel of your own",
       .details = "See [kernels](kernels.md)"},
      {.name = "input",
       .type = types::path(),
       .applies_to = {.kernels = true},
       .help = "A .npy file, or raw little-endian values of dtype"},
      {.name = "output",
       .type = types::path(),
       .applies_to = {.kernels = true},
       .help = "A .npy file, or raw little-endian values"},
      {.name = "count",
       .type = types::custom(),
       .applies_to = {.kernels = true},
       .help = "Instead of input: the numbers from 0 to count - 1, converted to dtype"},
      {.name = "dtype",
       .type = types::custom(),
       .applies_to = {.kernels = true},
       .help = "The type of a raw input, or of a count",
       .details = "For a count, the default is `float32`"},
      {.name = "args",
       .type = types::custom(),
       .applies_to = {.kernels = true},
       .help = "Your kernel's parameters, in order"},
      {.name = "grid",
       .type = types::custom(),
       .applies_to = {.kernels = true},
       .help = "Threads per axis, x first"},
      {.name = "rows_per_block",
       .type = types::custom(),
       .applies_to = {.kernels = true},
       .help = "How many rows of each split array one block covers"},
      {.name = "split",
       .type = types::flag(),
       .applies_to = {.kernels = true},
       .help = "true cuts the grid over the devices",
       .details = "A `halo` or `rows_per_block` asks for that too"},
      {.name = "verify",
       .type = types::flag(),
       .applies_to = {.steps = true, .kernels = true},
       .help = "Also run it unsplit, and compare"},
      {.name = "backend",
       .type = types::custom(),
       .applies_to = {.steps = true, .kernels = true},
       .help = "cuda or opencl; by default CUDA where a device has it"},
      {.name = "steps",
       .type = types::custom(),
       .applies_to = {.steps = true},
       .help = "Kernels in a row, on arrays that stay on the devices",
       .details = "See [steps](steps.md)"},
      {.name = "arrays",
       .type = types::custom(),
       .applies_to = {.steps = true},
       .help = "The arrays of the steps, by name"},
      {.name = "repeat",
       .type = types::integer(1, kMaxRepeats),
       .applies_to = {.steps = true},
       .help = "How often the steps run"},
      {.name = "until",
       .type = types::custom(),
       .applies_to = {.steps = true},
       .help = "Stop repeating once an array is below a bound"},
      {.name = "save",
       .type = types::custom(),
       .applies_to = {.steps = true},
       .help = "The file for each array that is kept"},
  };
  return keys;
}

const JobKey* find_key(std::string_view name) {
  // Each of a million jobs has its keys looked up.
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const JobKey*> keys;
    for (const JobKey& key : job_keys()) keys[key.name] = &key;
    return keys;
  }();
  const auto found = by_name.find(name);
  return found != by_name.end() ? found->second : nullptr;
}

const JobKey& key_named(std::string_view name) {
  const JobKey* key = find_key(name);
  if (key == nullptr) fail("a job has no key \"{}\"", shortened(name, 40));
  return *key;
}

bool takes_key(JobSort sort, std::string_view name) {
  const JobKey* key = find_key(name);
  return key != nullptr && key->applies_to.has(sort);
}

std::string JobKey::option_name() const {
  std::string text = fmt::format("--{}", name);
  std::ranges::replace(text, '_', '-');
  return text;
}

const char* name_of(JobSort sort) {
  constexpr std::array kNames{"command", "call", "steps", "kernel"};
  return kNames.at(static_cast<std::size_t>(sort));
}

JobSort sort_of(const JobSpec& job) {
  if (const auto* command = std::get_if<CommandWork>(&job.work))
    return command->call ? JobSort::call : JobSort::command;
  return std::get<KernelWork>(job.work).steps ? JobSort::steps : JobSort::kernel;
}

}  // namespace gpuherd
