#include "gpuherd/common/posix/process_limits.hpp"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <optional>
#include <utility>

#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

constexpr std::array<std::pair<int, char>, 16> kUlimitOptions{{{RLIMIT_CPU, 't'},
                                                               {RLIMIT_FSIZE, 'f'},
                                                               {RLIMIT_DATA, 'd'},
                                                               {RLIMIT_STACK, 's'},
                                                               {RLIMIT_CORE, 'c'},
                                                               {RLIMIT_RSS, 'm'},
                                                               {RLIMIT_NPROC, 'u'},
                                                               {RLIMIT_NOFILE, 'n'},
                                                               {RLIMIT_MEMLOCK, 'l'},
                                                               {RLIMIT_AS, 'v'},
                                                               {RLIMIT_LOCKS, 'x'},
                                                               {RLIMIT_SIGPENDING, 'i'},
                                                               {RLIMIT_MSGQUEUE, 'q'},
                                                               {RLIMIT_NICE, 'e'},
                                                               {RLIMIT_RTPRIO, 'r'},
                                                               {RLIMIT_RTTIME, 'R'}}};

// Whether the soft limit, which is the one that binds, is the one that was wanted.
bool impose_limit(int resource, const ResourceLimit& wanted) {
  rlimit limit{wanted.soft, wanted.hard};
  if (setrlimit(resource, &limit) == 0) return true;
  getrlimit(resource, &limit);
  limit.rlim_cur = std::min<rlim_t>(wanted.soft, limit.rlim_max);
  return setrlimit(resource, &limit) == 0 && limit.rlim_cur == wanted.soft;
}

bool impose_cpus(const std::vector<std::uint32_t>& cpus) {
  cpu_set_t wanted{};
  cpu_set_t granted{};
  for (const std::uint32_t cpu : cpus) CPU_SET(cpu, &wanted);
  return sched_setaffinity(0, sizeof wanted, &wanted) == 0 &&
         sched_getaffinity(0, sizeof granted, &granted) == 0 && CPU_EQUAL(&wanted, &granted);
}

}  // namespace

ProcessLimits ProcessLimits::current() {
  ProcessLimits limits{.niceness = getpriority(PRIO_PROCESS, 0)};
  for (int resource = 0; std::cmp_less(resource, kUlimitOptions.size()); ++resource) {
    rlimit limit{};
    getrlimit(resource, &limit);
    limits.resources.push_back({limit.rlim_cur, limit.rlim_max});
  }
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  for (std::uint32_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) limits.cpus.push_back(cpu);
  }
  return limits;
}

ProcessLimits::Denials ProcessLimits::impose(
    const std::vector<ResourceLimit>& present) const noexcept {
  Denials denials;
  for (const auto& [resource, option] : kUlimitOptions) {
    if (std::cmp_greater_equal(resource, resources.size())) continue;
    const bool is_present =
        std::cmp_less(resource, present.size()) && present[resource] == resources[resource];
    if (!is_present && !impose_limit(resource, resources[resource]))
      denials.resources |= 1U << resource;
  }
  denials.niceness = setpriority(PRIO_PROCESS, 0, niceness) != 0;
  denials.cpus = !cpus.empty() && !impose_cpus(cpus);
  return denials;
}

namespace {

struct ControlGroup {
  std::filesystem::path folder;
  bool is_version_1 = false;

  [[nodiscard]] std::optional<std::uint64_t> memory_limit() const {
    std::ifstream file(folder / (is_version_1 ? "memory.limit_in_bytes" : "memory.max"));
    std::uint64_t limit = 0;
    return file >> limit ? std::optional(limit) : std::nullopt;
  }
};

// This process's own and all above it, where they can limit its memory.
std::vector<ControlGroup> control_groups() {
  std::vector<ControlGroup> groups;
  std::ifstream cgroups("/proc/self/cgroup");
  for (std::string line; std::getline(cgroups, line);) {
    const std::vector<std::string> fields = split(line, ':');
    if (fields.size() < 3) continue;
    const bool is_version_1 = std::ranges::count(split(fields[1], ','), "memory") > 0;
    if (!is_version_1 && !fields[1].empty()) continue;
    ControlGroup group{std::filesystem::path("/sys/fs/cgroup") / fields[1], is_version_1};
    groups.push_back(group);
    for (const auto& part : std::filesystem::path(line.substr(line.find('/'))).relative_path()) {
      group.folder /= part;
      groups.push_back(group);
    }
  }
  return groups;
}

// The number behind that word; 0 if there is none.
std::uint64_t number_in(const std::filesystem::path& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string word; file >> word && word != key;) continue;
  std::uint64_t number = 0;
  file >> number;
  return number;
}

}  // namespace

std::uint64_t host_memory_bytes() {
  std::uint64_t bytes = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  for (const ControlGroup& group : control_groups())
    bytes = std::min(bytes, group.memory_limit().value_or(bytes));
  return bytes;
}

std::uint64_t free_host_memory_bytes() {
  std::uint64_t bytes = number_in("/proc/meminfo", "MemAvailable:") * 1024;
  for (const ControlGroup& group : control_groups()) {
    const std::optional<std::uint64_t> limit = group.memory_limit();
    if (!limit) continue;
    const std::filesystem::path counts = group.folder / "memory.stat";
    const std::uint64_t used = number_in(counts, group.is_version_1 ? "total_rss" : "anon") +
                               number_in(counts, group.is_version_1 ? "total_shmem" : "shmem");
    bytes = std::min(bytes, *limit - std::min(*limit, used));
  }
  return bytes;
}

std::vector<std::string> names_of(const ProcessLimits::Denials& denials) {
  std::vector<std::string> names;
  if (denials.niceness) names.emplace_back("niceness");
  if (denials.cpus) names.emplace_back("CPU affinity");
  for (const auto& [resource, option] : kUlimitOptions) {
    if ((denials.resources & (1U << resource)) != 0)
      names.push_back(std::string("ulimit -") + option);
  }
  return names;
}

}  // namespace gpuherd
