#include "gpuherd/cli/shell_clock.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "gpuherd/cli/all_users.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/model/settings.hpp"

namespace gpuherd {
namespace {

using namespace std::chrono_literals;

// The terminal is raw, and its cursor may be anywhere.
void interject(const std::string& message) {
  std::fputs(fmt::format("\r\ngpuherd: {}\r\n", printable(message)).c_str(), stderr);
}

ShellClock::Limit idle_limit_of_machine() try {
  return ask_arbiter(GetMachine{}).shell_idle;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace

ShellClock::ShellClock(const StateFolder& folder, const TerminalRelay& relay, JobId job,
                       Limit time_limit)
    : queue_(folder),
      relay_(relay),
      job_(job),
      time_limit_(time_limit),
      idle_limit_(load_settings(folder.settings()).shell_idle) {
  queue_.never_start_dispatcher();
}

void ShellClock::tick() try {
  if (!relay_.is_in_use()) return started_at_.reset();
  if (!started_at_) start();
  warn_of_end();
  if (idle_limit_) watch_idleness();
} catch (const DispatcherStopped&) {
  // The next one will do.
  return;
}

void ShellClock::start() {
  started_at_ = Clock::now();
  if (const Limit machines = idle_limit_of_machine())
    idle_limit_ = std::min(*machines, idle_limit_.value_or(*machines));
  if (time_limit_)
    warnings_ = {std::min<Clock::duration>(30s, *time_limit_ / 4),
                 std::min<Clock::duration>(5min, *time_limit_ / 2)};
}

void ShellClock::warn_of_end() {
  if (warnings_.empty() || Clock::now() < *started_at_ + *time_limit_ - warnings_.back()) return;
  interject(fmt::format("this shell ends in {}", format_duration(warnings_.back())));
  warnings_.pop_back();
}

bool ShellClock::is_device_busy() {
  return std::ranges::any_of(
      queue_.overview({{job_, job_}}, 0).devices, [&](const DeviceStatus& status) {
        return std::ranges::count(status.jobs, job_) > 0 && status.load_percent > 0U;
      });
}

void ShellClock::watch_idleness() {
  const Clock::time_point now = Clock::now();
  if (now < look_at_) return;
  look_at_ = now + std::min<Clock::duration>(1s, *idle_limit_ / 8);
  if (is_device_busy()) busy_at_ = now;
  const Clock::duration left = std::max(busy_at_, relay_.last_activity()) + *idle_limit_ - now;
  const Clock::duration notice = std::min<Clock::duration>(1min, *idle_limit_ / 2);
  if (!std::exchange(has_warned_of_idleness_, left <= notice) && left <= notice)
    interject(fmt::format("this shell is idle, and ends in {} unless a key is pressed",
                          format_duration(notice)));
  if (left > 0s) return;
  interject(fmt::format("ending this shell, which was idle for {} (\"shell_idle\")",
                        format_duration(*idle_limit_)));
  queue_.cancel({{job_, job_}});
  idle_limit_.reset();
}

}  // namespace gpuherd
