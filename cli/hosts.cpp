#include <future>

#include "gpuherd/cli/commands.hpp"
#include "gpuherd/client/output/json_reports.hpp"
#include "gpuherd/client/output/table.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/hosts/remote_program.hpp"

namespace gpuherd {
namespace {

using Words = std::vector<std::string>;

struct Options {
  Words words;
  std::optional<Words> passed_on;
  std::optional<std::string> program;
  std::optional<std::string> slurm;
  std::optional<std::string> time;
  std::optional<std::string> most;
  bool now = false;
  bool json = false;
};

// "2 x NVIDIA A100, 1 x Tesla T4".
std::string summary_of(const std::vector<Device>& devices) {
  std::map<std::string, std::size_t> counts;
  for (const Device& device : devices) ++counts[device.view().name];
  Words parts;
  for (const auto& [name, count] : counts) parts.push_back(fmt::format("{} x {}", count, name));
  return join(parts, ", ");
}

void print_hosts(const std::vector<HostStatus>& hosts, bool as_json) {
  if (as_json) {
    JsonWriter json;
    json.object([&] {
      json.key("hosts").list([&] {
        for (const HostStatus& host : hosts) {
          json.object([&] {
            json.member("name", host.name);
            json.member("state", name_of(host.state));
            json.member("reason", unless_empty(host.reason));
            json.key("devices").list([&] {
              for (const Device& device : host.devices)
                json.object([&] { write_device_members(json, device); });
            });
          });
        }
      });
    });
    return print(json.take());
  }
  Table table({"HOST", "STATE", "DEVICES"});
  for (const HostStatus& host : hosts) {
    table.add({host.name,
               {name_of(host.state),
                host.state == HostStatus::State::unreachable ? Style::red : Style::plain},
               summary_of(host.devices)});
    table.add_note(host.reason);
  }
  if (table.empty())
    return tell("there are no other hosts; `gpuherd hosts add NAME` adds one that ssh reaches");
  print(table.text());
}

HostEntry slurm_entry(const Options& options, HostEntry entry) {
  if (options.words.size() > 1) fail("with --slurm, sbatch's options go after --");
  entry.kind = HostEntry::Kind::slurm;
  entry.name = *options.slurm;
  if (options.most)
    entry.most = static_cast<std::uint32_t>(parse_option("--max", *options.most, 1, kMaxHosts));
  if (options.time) entry.time = parse_duration(*options.time);
  if (options.time && entry.time < std::chrono::minutes(1))
    fail("--time is at least a minute, as in 4h");
  if (options.time) return entry;
  entry.slurm_job = environment_variable("SLURM_JOB_ID").value_or("");
  if (!parse_digits(entry.slurm_job) || options.most || !entry.options.empty())
    fail("give --time, the length of each allocation, as in --time 4h");
  return entry;
}

// Returns why it could not, if so.
std::string add_host(const HostEntry& entry) try {
  Queue queue;
  HostStatus status = queue.add_host(entry);
  if (status.lacks_program && !entry.program.empty())
    fail("{} does not run there, or is not of this version", entry.program);
  if (status.lacks_program) {
    tell(fmt::format("putting gpuherd on {}", entry.name));
    install_on(entry);
    status = queue.add_host(entry);
  }
  return status.state == HostStatus::State::unreachable ? status.reason : "";
} catch (const Error& error) {
  return error.what();
}

int add_hosts(const Options& options) {
  const HostEntry usual{.options = options.passed_on.value_or(Words()),
                        .program = options.program.value_or(""),
                        .environment = Environment::current()};
  if (!options.slurm && (options.time || options.most)) fail("--time and --max are for --slurm");
  if (!options.slurm && options.words.size() == 1)
    fail("name the hosts to add, as you would to ssh");
  std::vector<HostEntry> entries;
  if (options.slurm) entries.push_back(slurm_entry(options, usual));
  for (const std::string& name : std::span(options.words).subspan(1))
    entries.emplace_back(usual).name = name;
  std::ranges::for_each(entries, check_host);
  Queue().dispatcher();
  std::vector<std::future<std::string>> problems;
  problems.reserve(entries.size());
  for (const HostEntry& entry : entries)
    problems.push_back(std::async(std::launch::async, add_host, entry));
  int status = 0;
  for (std::size_t at = 0; at < entries.size(); ++at) {
    if (const std::string problem = problems[at].get(); !problem.empty()) {
      tell(fmt::format("cannot add {}: {}", entries[at].name, problem));
      status = 2;
    }
  }
  return status;
}

}  // namespace

int hosts_command(CommandLine& line) {
  Options options;
  line.operands("WORD", options.words,
                "add NAME... or remove NAME...; without any, it lists the hosts")
      .value("--program", "PATH", options.program, "Where gpuherd is on those hosts")
      .value("--slurm", "NAME", options.slurm, "Add allocations of Slurm under this name")
      .value("--time", "TIME", options.time, "The length of each allocation, such as 4h")
      .value("--max", "N", options.most, "At most so many allocations at once; 1 by default")
      .flag("--now", options.now, "With remove: end its jobs, and queue them again")
      .json(options.json)
      .command(options.passed_on)
      .footer("What follows -- is for ssh, or with --slurm for sbatch.")
      .parse();
  const std::string verb = options.words.empty() ? "list" : options.words[0];
  if (!is_among(verb, {"list", "add", "remove"}))
    fail("`gpuherd hosts` has no \"{}\"{}", verb, suggest(verb, {"add", "remove"}));
  if (verb != "add" &&
      (options.program || options.slurm || options.time || options.most || options.passed_on))
    fail("those options are for `gpuherd hosts add`");
  if (verb != "remove" && options.now) fail("--now is for `gpuherd hosts remove`");
  if (verb == "remove" && options.words.size() == 1) fail("name the hosts to remove");

  const int status = verb == "add" ? add_hosts(options) : 0;
  Queue queue;
  for (std::size_t at = 1; verb == "remove" && at < options.words.size(); ++at)
    queue.remove_host(options.words[at], options.now);
  const std::vector<HostStatus> hosts = queue.overview({}, 0).hosts;
  if (options.json || verb == "list" || !hosts.empty()) print_hosts(hosts, options.json);
  return status;
}

}  // namespace gpuherd
