#include "gpuherd/common/io/log.hpp"

#include <fcntl.h>

#include <array>
#include <cstdio>
#include <ctime>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"

namespace gpuherd {
namespace {

constexpr off_t kLargeLog = 4 * kMiB;

// What standard error is, and like it the whole process's. Empty in the foreground.
std::string log_file;

void reopen_log() {
  const Fd file(open(log_file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  if (file) dup2(file.get(), STDERR_FILENO);
}

void set_large_log_aside() {
  struct stat status{};
  if (log_file.empty() || fstat(STDERR_FILENO, &status) != 0 || status.st_size < kLargeLog) return;
  std::rename(log_file.c_str(), (log_file + ".old").c_str());
  reopen_log();
}

}  // namespace

void log_line(std::string_view text) {
  set_large_log_aside();
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%F %T", localtime_r(&now, &local));
  // Not fmt::print, which throws when the disk is full.
  std::fputs(fmt::format("{} {}\n", stamp.data(), printable_lines(text)).c_str(), stderr);
}

void log_to_file(const std::string& path) {
  log_file = path;
  reopen_log();
}

}  // namespace gpuherd
