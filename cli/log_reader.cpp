#include "gpuherd/cli/log_reader.hpp"

#include <fcntl.h>

#include <algorithm>

#include <fmt/core.h>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {

bool LogReader::exists() {
  if (!file_) file_ = Fd(open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  return static_cast<bool>(file_);
}

void LogReader::skip_to_last(std::uint64_t bytes) {
  const std::uint64_t size = exists() ? inspect(file_.get()).st_size : 0;
  offset_ = size - std::min(size, bytes);
}

std::string LogReader::read_more() {
  if (!exists()) return "";
  const auto at = static_cast<off_t>(offset_);
  const off_t data = lseek(file_.get(), at, SEEK_DATA);
  if (data > at) {
    offset_ = data;
    return fmt::format("\n[gpuherd: {} left out to keep this log within \"log_size\"]\n",
                       format_size(data - at));
  }
  const off_t hole = lseek(file_.get(), at, SEEK_HOLE);
  std::string text =
      read_text_at(file_.get(), std::clamp<off_t>(hole - at, 0, 256 * kKiB), offset_, path_);
  offset_ += text.size();
  return text;
}

}  // namespace gpuherd
