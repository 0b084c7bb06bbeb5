#include "gpuherd/cli/output/job_request.hpp"

#include <map>

#include "gpuherd/cli/output/json_reports.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/model/jobs/ranges.hpp"

namespace gpuherd {
namespace {

// Jobs of the same file by their positions, and others by their ids or names.
std::vector<std::string> names_of(const std::vector<Dependency>& dependencies) {
  const Overloaded name{
      [](const Siblings& own) {
        return own.name.empty() ? "#" + format_range({{own.first + 1}, {own.last + 1}}) : own.name;
      },
      [](const std::string& text) { return text; },
      [](const JobRange& ids) { return format_range(ids); }};
  std::vector<std::string> names;
  names.reserve(dependencies.size());
  for (const Dependency& dependency : dependencies) names.push_back(std::visit(name, dependency));
  return names;
}

std::optional<double> in_seconds(std::optional<std::chrono::milliseconds> time) {
  return time ? std::optional(std::chrono::duration<double>(*time).count()) : std::nullopt;
}

template <class Number>
std::optional<Number> unless_zero(Number number) {
  return number != 0 ? std::optional(number) : std::nullopt;
}

void write_use(JsonWriter& json, Role role, const ArrayUse& use) {
  if (use.halo != 0) json.member("halo", use.halo);
  if (use.rows_per_block != 0) json.member("rows_per_block", use.rows_per_block);
  if (use.wrap) json.member("wrap", true);
  if (use.first_row) json.member("first_row", *use.first_row);
  if (use.axis != 0) json.member("axis", use.axis);
  if (role == Role::reduce) json.member("op", name_of(use.op));
  if (use.start) json.member("start", static_cast<double>(use.start->value()));
}

// For a KernelWork, or the KernelCall of a step. `names` are those of the steps' arrays.
void write_call(JsonWriter& json, const auto& call, const std::vector<std::string>& names) {
  const Overloaded write{
      [&](const FileArray& file) {
        json.member(name_of(file.role), unless_empty(file.path));
        if (file.dtype) json.member("dtype", name_of(*file.dtype));
        if (file.shape) json.member("shape", *file.shape);
        if (file.offset) json.member("offset", *file.offset);
        if (file.like) json.member("like", names.at(*file.like));
        if (!file.to.empty()) json.member("to", file.to);
        write_use(json, file.role, file.use);
      },
      [&](const BoundArray& named) {
        json.member(name_of(named.role), names.at(named.share.value));
        if (named.rows != 0)
          json.member("shape",
                      named.shape.empty() ? Shape{named.rows, named.row_elements} : named.shape);
        write_use(json, named.role, named.use);
      },
      [&](const Sequence& sequence) {
        json.member("count", sequence.count);
        json.member("dtype", name_of(sequence.dtype));
      },
      [&](const Scalar& scalar) {
        json.member("dtype", name_of(scalar.dtype));
        json.member("bits", scalar.bits);
        const std::vector<std::uint8_t> bytes(scalar.wide.begin(), scalar.wide.end());
        if (!bytes.empty()) json.member("bytes", Shape(bytes.begin(), bytes.end()));
        if (scalar.is_step) json.member("step", true);
      },
      [&](const LocalMemory& local) { json.member("local", local.bytes); },
  };
  json.member("kernel", unless_empty(call.kernel));
  json.key("args").list([&] {
    for (std::uint32_t i = 0; i < call.arguments.size(); ++i) {
      json.object([&] {
        const auto constant = std::ranges::find(call.constants, i, &Constant::position);
        if (constant != call.constants.end()) json.member("constant", constant->name);
        std::visit(write, call.arguments[i]);
      });
    }
  });
  const Geometry& geometry = call.geometry;
  if (geometry.has_grid()) json.member("grid", geometry.grid);
  if (!geometry.block.empty()) json.member("block", geometry.block);
  if (geometry.rows_per_block != 0) json.member("rows_per_block", geometry.rows_per_block);
  if (geometry.shared_bytes != 0) json.member("shared_bytes", geometry.shared_bytes);
  if (geometry.split != Split::unstated) json.member("split", geometry.split == Split::yes);
}

void write_kernel_work(JsonWriter& json, const KernelWork& work) {
  write_call(json, work, work.steps ? work.steps->names : std::vector<std::string>());
  if (work.verify) json.member("verify", true);
  if (!work.steps) return;
  const StepList& list = *work.steps;
  const Overloaded write{[&](const KernelCall& call) { write_call(json, call, list.names); },
                         [&](const Swap& swap) {
                           json.member("swap",
                                       std::vector{list.names[swap.one], list.names[swap.other]});
                         }};
  json.member("arrays", list.names);
  json.key("steps").list([&] {
    for (const Step& step : list.steps) json.object([&] { std::visit(write, step); });
  });
  json.member("repeat", list.repeat);
  if (!list.until) return;
  json.key("until").object([&, until = *list.until] {
    json.member("array", list.names[until.array]);
    json.member("below", until.below());
  });
}

void write_program(JsonWriter& json, const CommandWork& work) {
  if (!work.call) {
    json.member("command", work.arguments);
    json.member("shell", work.uses_default_shell() ? "bash" : work.shell);
    return;
  }
  json.member("call", work.call->function);
  json.member("init", unless_empty(work.call->init));
  json.key("kwargs").embed(work.call->kwargs);
  json.member("python", work.arguments[0]);
}

}  // namespace

std::vector<std::string> terms_of(const JobSpec& job, const SweepTerms& sweep) {
  std::vector<std::string> terms;
  if (const auto* command = std::get_if<CommandWork>(&job.work)) {
    if (command->gpus != 1) terms.push_back(counted(command->gpus, "GPU"));
    if (command->memory) terms.push_back(format_size(*command->memory));
    if (command->learns_memory) terms.emplace_back("memory auto");
    if (command->preemptible) terms.emplace_back("preemptible");
    if (command->host.cpus > 0) terms.push_back(counted(command->host.cpus, "CPU"));
    if (command->host.ram > 0) terms.push_back(format_size(command->host.ram) + " of RAM");
    if (command->grace) terms.push_back("grace " + format_duration(*command->grace));
  }
  if (!job.devices.empty()) terms.push_back("on " + join(job.devices, ","));
  if (!job.model.empty()) terms.push_back("model " + job.model);
  if (!job.after.empty()) terms.push_back("after " + join(names_of(job.after), ","));
  if (!job.after_any.empty())
    terms.push_back("after any end of " + join(names_of(job.after_any), ","));
  if (job.priority != 0) terms.push_back(fmt::format("priority {}", job.priority));
  if (job.retries != 0) terms.push_back(fmt::format("retries {}", job.retries));
  if (job.timeout) terms.push_back("timeout " + format_duration(*job.timeout));
  if (!job.group.empty()) terms.push_back("group " + job.group);
  if (sweep.max_running > 0) terms.push_back(fmt::format("max_running {}", sweep.max_running));
  if (sweep.max_failures > 0) terms.push_back(fmt::format("max_failures {}", sweep.max_failures));
  return terms;
}

void write_request_members(JsonWriter& json, const JobSpec& job, const SweepTerms& sweep) {
  json.member("name", job.name);
  if (const auto* command = std::get_if<CommandWork>(&job.work)) {
    write_program(json, *command);
    json.key("env").object([&] {
      std::map<std::string, std::string> variables;
      for (const std::string& entry : command->variables.entries) {
        variables[entry.substr(0, entry.find('='))] = entry.substr(entry.find('=') + 1);
      }
      for (const auto& [name, value] : variables) json.member(name, value);
    });
    json.member("cwd", command->folder);
    json.member("gpus", command->gpus);
    json.member("memory_bytes", command->memory);
    json.member("memory_auto", command->learns_memory);
    json.member("preemptible", command->preemptible);
    json.member("cpus", unless_zero(command->host.cpus));
    json.member("ram_bytes", unless_zero(command->host.ram));
    json.member("grace_seconds", in_seconds(command->grace));
    json.member("log", unless_empty(command->log));
  } else {
    write_kernel_work(json, std::get<KernelWork>(job.work));
  }
  json.member("devices", job.devices);
  json.member("model", unless_empty(job.model));
  json.member("after", names_of(job.after));
  json.member("after_any", names_of(job.after_any));
  json.member("priority", job.priority);
  json.member("retries", job.retries);
  json.member("timeout_seconds", in_seconds(job.timeout));
  json.member("group", unless_empty(job.group));
  json.member("max_running", unless_zero(sweep.max_running));
  json.member("max_failures", unless_zero(sweep.max_failures));
  json.member("on_end", unless_empty(job.on_end.command));
  json.member("on_sweep_end", unless_empty(sweep.on_end.command));
  write_parameters(json, job.parameters);
}

}  // namespace gpuherd
