#include <fmt/core.h>

#include "gpuherd/cli/all_users.hpp"
#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/outcome.hpp"
#include "gpuherd/cli/queue_choice.hpp"
#include "gpuherd/client/output/columns.hpp"
#include "gpuherd/client/output/job_table.hpp"
#include "gpuherd/client/output/json_reports.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

constexpr std::uint32_t kGroupsInGeneral = 24;
constexpr std::uint32_t kGroupsByName = 500;

std::string memory_cell(const DeviceStatus& status) {
  std::string text = format_size(status.device.view().memory_bytes);
  if (status.reserved_bytes > 0)
    text = fmt::format("{} of {} reserved", format_size(status.reserved_bytes), text);
  return text;
}

std::string use_cell(const DeviceStatus& status) {
  std::vector<std::string> parts{format_ids(status.jobs)};
  if (status.warm_processes > 0)
    parts.push_back(fmt::format("{} kept warm", status.warm_processes));
  if (status.has_other_queues) parts.emplace_back("other users' jobs");
  if (status.foreign_bytes > 0)
    parts.push_back("others hold " + format_size(status.foreign_bytes.value_or(0)));
  std::erase(parts, "");
  return join(parts, "; ");
}

JobRanges failed_jobs(Queue& queue, const std::vector<std::string>& names) {
  JobRanges failed = queue.select({}, Select::Scope::failed);
  if (names.empty()) return failed;
  return without(failed, without(failed, queue.select(names)));
}

std::string device_table(const std::vector<DeviceStatus>& devices) {
  Table table({"DEVICE", "NAME", "STATE", "MEMORY", "JOBS"});
  for (const DeviceStatus& status : devices) {
    const bool held = status.paused || !status.set_aside.empty();
    table.add({on_host(status.host, status.device.id),
               status.device.view().name,
               {status.state(), held ? Style::yellow : Style::plain},
               memory_cell(status),
               use_cell(status)});
    table.add_note(status.set_aside);
    if (status.has_library_jobs) table.add_note("runs a program's kernels through the library");
  }
  return table.empty() ? "" : table.text_within(terminal_width(stdout)) + '\n';
}

void write_device(JsonWriter& json, const DeviceStatus& status) {
  write_device_members(json, status.device);
  json.member("host", unless_empty(status.host));
  json.member("worker_pid", status.worker_pid);
  json.member("state", status.state());
  json.member("paused", status.paused);
  json.member("reason", unless_empty(status.set_aside));
  json.key("jobs").list([&] {
    for (const JobId job : status.jobs) json.value(job.value);
  });
  json.member("warm_processes", status.warm_processes);
  json.member("reserved_bytes", status.reserved_bytes);
  json.member("our_bytes", status.our_bytes);
  json.member("foreign_bytes", status.foreign_bytes);
  json.member("load_percent", status.load_percent);
  json.member("celsius", status.celsius);
}

void print_json(Queue& queue, const JobRanges& jobs, const std::optional<MachineStatus>& machine) {
  const Overview overview = queue.overview({}, 0);
  JsonWriter json;
  json.object([&] {
    json.key("dispatcher").object([&] {
      json.member("pid", queue.dispatcher().pid);
      json.member("version", queue.dispatcher().version);
      json.member("folder", queue.record().empty() ? queue.folder().path() : queue.record());
      json.member("paused", overview.paused);
      json.member("notices", queue.dispatcher().notices);
      json.member("problems", overview.problems);
    });
    json.key("devices").list([&] {
      for (const DeviceStatus& status : overview.devices) {
        json.object([&] {
          write_device(json, status);
          if (machine) write_holders(json, *machine, status.device);
        });
      }
    });
    if (machine) write_users(json, *machine);
    print_jobs_member(json, queue, jobs);
  });
  print(json.take());
}

}  // namespace

int status_command(CommandLine& line) {
  std::vector<std::string> names;
  bool failed = false;
  bool json = false;
  QueueChoice choice(line);
  bool all_users = false;
  line.jobs(names)
      .flag("--failed", failed, "Only the failed and lost jobs")
      .flag("--all-users", all_users, "Also who holds each device, and who waits")
      .json(json)
      .parse();
  const auto machine = all_users ? std::optional(ask_arbiter(GetMachine{})) : std::nullopt;

  Queue queue = choice.open();
  const bool general = names.empty() && !failed;

  const auto chosen = [&] { return failed ? failed_jobs(queue, names) : queue.select(names); };
  if (json) {
    print_json(queue, chosen(), machine);
    return 0;
  }

  Overview overview;
  if (general) {
    overview = queue.overview({}, kGroupsInGeneral);
  } else if (const JobRanges jobs = chosen(); !jobs.empty()) {
    overview = queue.overview(jobs, kGroupsByName);
  }
  if (general) tell_notices(queue);
  for (const std::string& problem : overview.problems) tell(problem);
  if (machine) print(machine_tables(*machine, terminal_width(stdout)));
  if (general && !machine) print(device_table(overview.devices));

  Table jobs = job_table();
  std::uint64_t shown = 0;
  for (const GroupStatus& group : overview.groups) shown += group.tally.total();
  const std::string advice = advice_on_packing(overview.groups);
  add_groups(jobs, std::move(overview.groups));
  if (!jobs.empty()) print(jobs.text_within(terminal_width(stdout)) + '\n' + advice);
  std::string total = (machine ? "yours: " : "") + overview.tally.text();
  if (shown < overview.tally.total())
    total += fmt::format(" ({} not shown)", with_commas(overview.tally.total() - shown));
  if (overview.paused)
    total += queue.dispatcher().paused ? "; the queue is paused" : "; the dispatcher is stopping";
  for (const std::string_view part : wrapped(total, terminal_width(stdout)))
    print(std::string(part) + '\n');
  return 0;
}

}  // namespace gpuherd
