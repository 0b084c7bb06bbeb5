#include "gpuherd/model/jobs/log_file.hpp"

#include <fcntl.h>

#include "gpuherd/common/posix/file.hpp"

namespace gpuherd {

std::uint64_t trim_log(int file, std::uint64_t most_bytes) {
  const struct stat status = inspect(file);
  const std::uint64_t size = status.st_size;
  if (size <= most_bytes) return size;
  // The start stays, since that is where a program says what it is about to do. Whole blocks only:
  // a part of one would be left as zeros.
  const std::uint64_t block = status.st_blksize;
  const std::uint64_t from = most_bytes / 4 / block * block;
  const std::uint64_t length = (size - most_bytes) / block * block;
  const int punched = fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                static_cast<off_t>(from), static_cast<off_t>(length));
  return punched == 0 ? size - length : size;
}

}  // namespace gpuherd
