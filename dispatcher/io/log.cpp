#include "gpuherd/dispatcher/io/log.hpp"

#include <fcntl.h>

#include <array>
#include <cstdio>
#include <ctime>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"

namespace gpuherd {

void log_line(std::string_view text) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%F %T", localtime_r(&now, &local));
  // Not fmt::print, which throws when the disk is full.
  std::fputs(fmt::format("{} {}\n", stamp.data(), printable_lines(text)).c_str(), stderr);
}

void log_to_file(const std::string& path) {
  constexpr off_t kLargeLog = 4 * kMiB;
  struct stat status{};
  if (stat(path.c_str(), &status) == 0 && status.st_size > kLargeLog) {
    std::rename(path.c_str(), (path + ".old").c_str());
  }
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  if (file) dup2(file.get(), STDERR_FILENO);
}

}  // namespace gpuherd
