#include "gpuherd/common/posix/process_tree.hpp"

#include <fcntl.h>
#include <pwd.h>
#include <unistd.h>

#include <array>
#include <ctime>
#include <unordered_map>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

std::optional<ProcessEntry> look_up_process(pid_t pid) {
  std::string line;
  try {
    line = read_file(fmt::format("/proc/{}/stat", pid), 4 * kKiB);
  } catch (const Error&) {
    return std::nullopt;
  }
  // The name before these fields may itself hold spaces and brackets.
  const std::vector<std::string> fields = split(trim(line.substr(line.rfind(')') + 1)), ' ');
  constexpr int kFlagsField = 6;
  constexpr std::uint64_t kExitingFlag = 4;
  constexpr int kThreadsField = 17;
  constexpr std::size_t kStartField = 19;
  constexpr std::size_t kExitField = 49;
  if (fields.size() <= kStartField) return std::nullopt;
  const auto time_in = [&](std::size_t field) {
    return std::chrono::milliseconds(parse_digits(fields[field]).value_or(0) * 1000 /
                                     sysconf(_SC_CLK_TCK));
  };
  const auto pid_in = [&](std::size_t field) {
    return static_cast<pid_t>(parse_digits(fields[field]).value_or(0));
  };
  const std::size_t name_at = line.find('(') + 1;
  return ProcessEntry{pid,
                      pid_in(1),
                      pid_in(3),
                      fields[0] == "Z",
                      time_in(kStartField),
                      line.substr(name_at, line.rfind(')') - name_at),
                      static_cast<std::uint32_t>(pid_in(kThreadsField)),
                      time_in(11) + time_in(12) + time_in(13) + time_in(14),
                      fields[0] == "D",
                      fields.size() > kExitField ? pid_in(kExitField) : 0,
                      fields[0] == "T",
                      (parse_digits(fields[kFlagsField]).value_or(0) & kExitingFlag) != 0};
}

std::chrono::milliseconds time_since_boot() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::milliseconds(now.tv_nsec / 1'000'000);
}

std::vector<pid_t> list_pids() {
  std::vector<pid_t> pids;
  for (const std::string& name : list_folder("/proc")) {
    if (const auto pid = parse_digits(name)) pids.push_back(static_cast<pid_t>(*pid));
  }
  return pids;
}

pid_t latest_pid() {
  static const Fd load(open("/proc/loadavg", O_RDONLY | O_CLOEXEC));
  std::array<char, 128> text{};
  if (pread(load.get(), text.data(), text.size() - 1, 0) < 0) return 0;
  return static_cast<pid_t>(parse_digits(split(trim(text.data()), ' ').back()).value_or(0));
}

std::vector<ProcessEntry> list_processes() {
  std::vector<ProcessEntry> processes;
  for (const pid_t pid : list_pids()) {
    if (const auto entry = look_up_process(pid)) processes.push_back(*entry);
  }
  return processes;
}

std::string program_of(pid_t pid) {
  try {
    // Unlike `comm`, this is not cut to 15 bytes.
    const Fd words = open_file(fmt::format("/proc/{}/cmdline", pid), O_RDONLY);
    const std::string first = split(read_text_at(words.get(), kKiB, 0, "it"), '\0').front();
    return shortened(file_name_of(split(first, ' ').front()), 40);
  } catch (const Error&) {
    return "";
  }
}

std::optional<uid_t> owner_of(pid_t pid) {
  struct stat status{};
  if (stat(fmt::format("/proc/{}", pid).c_str(), &status) != 0) return std::nullopt;
  return status.st_uid;
}

std::string name_of_user(uid_t uid) {
  const passwd* user = getpwuid(uid);
  return user != nullptr ? user->pw_name : fmt::format("user {}", uid);
}

std::vector<pid_t> descendants_of(pid_t ancestor) {
  std::unordered_map<pid_t, std::vector<pid_t>> children;
  for (const ProcessEntry& entry : list_processes()) children[entry.parent].push_back(entry.pid);
  std::vector<pid_t> found = std::move(children[ancestor]);
  for (std::size_t i = 0; i < found.size(); ++i) {
    const std::vector<pid_t> next = std::move(children[found[i]]);
    found.insert(found.end(), next.begin(), next.end());
  }
  return found;
}

Environment variables_of(pid_t pid) try {
  return {split(read_file(fmt::format("/proc/{}/environ", pid), 16 * kMiB), '\0')};
} catch (const Error&) {
  return {};
}

}  // namespace gpuherd
