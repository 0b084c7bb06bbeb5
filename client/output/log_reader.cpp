#include "gpuherd/client/output/log_reader.hpp"

#include <fcntl.h>

#include <algorithm>

#include <fmt/core.h>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {

bool LogReader::exists() {
  if (!file_) file_ = Fd(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  return static_cast<bool>(file_);
}

void LogReader::skip_to_last(std::uint64_t bytes) {
  const std::uint64_t size = exists() ? inspect(file_.get()).st_size : 0;
  offset_ = size - std::min(size, bytes);
}

void LogReader::skip_to_last_lines(std::uint64_t lines) {
  skip_to_last(0);
  if (lines == 0 || offset_ == 0) return;
  const off_t hole = lseek(file_.get(), 0, SEEK_HOLE);
  const off_t after_hole = std::max<off_t>(lseek(file_.get(), hole, SEEK_DATA), 0);

  // The last byte begins no line, whatever it is.
  for (auto end = static_cast<off_t>(offset_ - 1); end > 0;) {
    if (end == after_hole) end = hole;
    const off_t start =
        std::max<off_t>(end - static_cast<off_t>(64 * kKiB), end > after_hole ? after_hole : 0);
    const std::string block = read_text_at(file_.get(), end - start, start, path_);
    for (std::size_t at = block.size(); at > 0; --at) {
      if (block[at - 1] != '\n' || --lines > 0) continue;
      offset_ = start + at;
      return;
    }
    end = start;
  }
  offset_ = 0;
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
