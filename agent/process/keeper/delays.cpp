#include "gpuherd/agent/process/keeper/delays.hpp"

#include <fcntl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <fstream>
#include <regex>

#include <fmt/core.h>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/fd.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/script_words.hpp"

namespace gpuherd {
namespace {

constexpr std::uint64_t kLongestDelay = 600;  // seconds
// Nothing shows that work follows a program's own sleep, and a forgotten monitor holds a card.
constexpr std::int64_t kLongestSleep = 60;

// Nothing unless that argument of `sleep` is a time of at most ten minutes.
std::optional<std::chrono::seconds> short_time_in(const std::string& time) {
  const std::uint64_t unit = time.ends_with('m') ? 60 : 1;
  const auto count = parse_digits(time.substr(0, time.find_first_of(".sm")));
  if (!count || *count > kLongestDelay / unit) return std::nullopt;
  return std::chrono::seconds(*count * unit);
}

std::optional<std::chrono::seconds> short_sleep_of(pid_t pid) {
  std::ifstream words(fmt::format("/proc/{}/cmdline", pid));
  std::string time;
  words.ignore(kKiB, '\0');
  if (program_of(pid) != "sleep" || !std::getline(words, time, '\0')) return std::nullopt;
  return short_time_in(time);
}

// As in `(sleep 600; kill $$) &`, which has nothing left to do once the command has exited.
bool is_watchdog(pid_t shell, std::chrono::seconds time) {
  std::ifstream words(fmt::format("/proc/{}/cmdline", shell));
  std::string text;
  for (std::string word; std::getline(words, word, '\0');) {
    text += word + '\n';
    if (!is_shell_script(word)) continue;
    std::getline(std::ifstream(path_under(fmt::format("/proc/{}/cwd", shell), word)), word, '\0');
    text += word;
  }
  static const std::regex kSleep(
      R"(\bsleep +([^\s;&)]{1,80})[\s;&]{0,80}(?:echo (?:>&2|[^;&\n]){0,200}[\s;&]{1,80})?(p?kill\b)?)");
  // A time in a variable counts only if no `sleep` spells this one out.
  std::vector<bool> spelled_out;
  std::vector<bool> in_variables;
  for (std::sregex_iterator call(text.begin(), text.end(), kSleep), end; call != end; ++call) {
    if (short_time_in(call->str(1)) == time) spelled_out.push_back((*call)[2].matched);
    if (call->str(1).find('$') != std::string::npos) in_variables.push_back((*call)[2].matched);
  }
  const std::vector<bool>& kills = spelled_out.empty() ? in_variables : spelled_out;
  return !kills.empty() && std::ranges::count(kills, false) == 0;
}

std::optional<timespec> time_in_memory_of(pid_t process, std::uint64_t address) {
  const Fd memory(open(fmt::format("/proc/{}/mem", process).c_str(), O_RDONLY | O_CLOEXEC));
  timespec time{};
  if (pread(memory.get(), &time, sizeof time, static_cast<off_t>(address)) != sizeof time)
    return std::nullopt;
  return time;
}

}  // namespace

std::optional<std::chrono::seconds> delay_of_shell(pid_t sleep, pid_t shell) {
  const auto time = short_sleep_of(sleep);
  return time && !is_watchdog(shell, *time) ? time : std::nullopt;
}

std::optional<std::chrono::seconds> delay_within(pid_t process) {
  std::ifstream state(fmt::format("/proc/{}/syscall", process));
  int call = -1;
  std::array<std::uint64_t, 5> arguments{};
  state >> call >> std::hex;
  for (std::uint64_t& argument : arguments) state >> argument;
  if (!state || program_of(process) == "sleep") return std::nullopt;

  std::optional<timespec> end;
  timespec now{};
  if (call == SYS_clock_nanosleep) {
    end = time_in_memory_of(process, arguments[2]);
    if (arguments[1] == TIMER_ABSTIME) clock_gettime(static_cast<clockid_t>(arguments[0]), &now);
  } else if (call == SYS_pselect6 && arguments[0] == 0) {
    // Up to 3.10, Python sleeps by selecting nothing.
    end = time_in_memory_of(process, arguments[4]);
  }
  if (!end || end->tv_sec - now.tv_sec > kLongestSleep) return std::nullopt;
  return std::chrono::seconds(end->tv_sec - now.tv_sec + 1);
}

}  // namespace gpuherd
