#include "gpuherd/model/jobs/record_file.hpp"

#include <fcntl.h>

#include <utility>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/wire/codec.hpp"

namespace gpuherd {
namespace {

// One page, so that no death can cut a write in half. Only a call's result can need more.
constexpr std::size_t kFileBytes = 4096;
constexpr std::size_t kDismissedAt = 0;
constexpr std::size_t kRecordAt = 1;
constexpr off_t kLifeLock = 0;
constexpr off_t kStartLock = 1;
constexpr std::string_view kName = "a keeper's record";

struct flock lock_on(off_t byte, short type) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
}

void set_lock(int file, off_t byte, short type) {
  struct flock lock = lock_on(byte, type);
  while (fcntl(file, F_OFD_SETLKW, &lock) != 0) {
    if (errno != EINTR) fail_errno("cannot lock {}", kName);
  }
}

void write_text(int file, std::string_view text, std::size_t offset) {
  write_at(file, std::as_bytes(std::span(text)), offset, kName);
}

}  // namespace

RecordFile RecordFile::create(const std::string& path) {
  RecordFile record(open_file(path, O_RDWR | O_CREAT | O_EXCL));
  try {
    set_lock(record.fd(), kLifeLock, F_WRLCK);
    write_text(record.fd(), std::string(kFileBytes, '\0'), 0);
  } catch (const Error&) {
    unlink(path.c_str());
    throw;
  }
  return record;
}

bool RecordFile::note_start(const KeeperRecord& record) const {
  set_lock(fd(), kStartLock, F_WRLCK);
  const bool wanted = read_text_at(fd(), 1, kDismissedAt, kName) != "x";
  if (wanted) write(record);
  set_lock(fd(), kStartLock, F_UNLCK);
  return wanted;
}

void RecordFile::write(const KeeperRecord& record) const {
  // The first page comes last, since it says how long the record is.
  constexpr std::size_t kOnFirstPage = kFileBytes - kRecordAt;
  const std::string bytes = encode(record);
  const std::string_view text = bytes;
  if (text.size() > kOnFirstPage) write_text(fd(), text.substr(kOnFirstPage), kFileBytes);
  write_text(fd(), text.substr(0, kOnFirstPage), kRecordAt);
}

void RecordFile::dismiss_keeper() const {
  set_lock(fd(), kStartLock, F_WRLCK);
  write_text(fd(), "x", kDismissedAt);
  set_lock(fd(), kStartLock, F_UNLCK);
}

bool RecordFile::keeper_lives() const {
  struct flock lock = lock_on(kLifeLock, F_WRLCK);
  if (fcntl(fd(), F_OFD_GETLK, &lock) != 0) fail_errno("cannot test the lock on {}", kName);
  return lock.l_type != F_UNLCK;
}

bool RecordFile::is_whole() const {
  return std::cmp_greater_equal(inspect(fd()).st_size, kFileBytes);
}

std::optional<KeeperRecord> RecordFile::read() const {
  const std::string bytes =
      read_text_at(fd(), kFileBytes + (2 * kMaxResultBytes), kRecordAt, kName);
  if (!is_whole()) throw DecodeError("a keeper's record is cut short");
  if (bytes.find_first_not_of('\0') == std::string::npos) return std::nullopt;
  return decode<KeeperRecord>(bytes);
}

}  // namespace gpuherd
