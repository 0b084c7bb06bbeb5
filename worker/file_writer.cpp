#include "gpuherd/worker/file_writer.hpp"

#include <sys/mman.h>
#include <sys/vfs.h>

#include <chrono>
#include <cstring>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process.hpp"

namespace gpuherd {
namespace {

using Clock = std::chrono::steady_clock;

// A mapping's page tables last as long as it does. Windows overlap, so that any piece lies in one.
constexpr std::uint64_t kWindowStep = kGiB;
constexpr std::uint64_t kLargestPiece = 64 * kMiB;
constexpr std::uint64_t kSmallestPiece = 256 * kKiB;
// MADV_POPULATE_WRITE, from Linux 5.14 on. It gives an error where a plain write would give SIGBUS.
constexpr int kPopulateForWriting = 23;

void note_time(std::atomic<double>& seconds_per_byte, Clock::time_point start, std::size_t bytes) {
  const double now =
      std::chrono::duration<double>(Clock::now() - start).count() / static_cast<double>(bytes);
  const double before = seconds_per_byte;
  seconds_per_byte = before == 0 ? now : (before + now) / 2;
}

// Nobody can shorten a file without a name, and one whose space is reserved cannot run out of it.
// FUSE would keep a failure to write it back to itself.
bool is_safe_to_map(int fd, const struct stat& status) {
  constexpr long kFuse = 0x65735546;
  struct statfs system{};
  return status.st_nlink == 0 && status.st_blocks * 512 >= status.st_size &&
         fstatfs(fd, &system) == 0 && system.f_type != kFuse;
}

}  // namespace

void FileWriter::write(Bytes values, std::uint64_t offset) {
  // Without cores to spare, a thread that waits leaves its core to one that has work.
  static const bool has_spare_cores = allowed_cpu_count() >= 4;
  if (values.size() < kSmallestPiece || !has_spare_cores || cannot_map_)
    return write_at(fd_, values, offset, path_);
  const unsigned ahead = in_line_;
  if (ahead > 0 && mapped_seconds_per_byte_ < (ahead + 1) * write_seconds_per_byte_ &&
      write_through_mapping(values, offset))
    return;
  ++in_line_;
  const std::scoped_lock lock(turn_);
  const Clock::time_point start = Clock::now();
  write_at(fd_, values, offset, path_);
  note_time(write_seconds_per_byte_, start, values.size());
  --in_line_;
}

bool FileWriter::write_through_mapping(Bytes values, std::uint64_t offset) {
  if (values.size() > kLargestPiece) return false;
  const Clock::time_point start = Clock::now();
  const std::uint64_t within = offset % kWindowStep;
  if (const std::shared_ptr<const Mapping> window = window_at(offset - within);
      window && within + values.size() <= window->bytes().size()) {
    const std::uint64_t in_page = within % static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
    const std::span<std::byte> pages =
        window->bytes().subspan(within - in_page, in_page + values.size());
    if (madvise(pages.data(), pages.size(), kPopulateForWriting) == 0) {
      std::memcpy(pages.data() + in_page, values.data(), values.size());
      // They stay in the page cache, and no longer count as this process's memory.
      madvise(pages.data(), pages.size(), MADV_DONTNEED);
      note_time(mapped_seconds_per_byte_, start, values.size());
      return true;
    }
  }
  cannot_map_ = true;
  return false;
}

std::shared_ptr<const Mapping> FileWriter::window_at(std::uint64_t start) try {
  const std::scoped_lock lock(mutex_);
  if (const auto known = windows_.find(start); known != windows_.end()) return known->second;
  const struct stat status = inspect(fd_);
  const auto size = static_cast<std::uint64_t>(status.st_size);
  if (start >= size || !is_safe_to_map(fd_, status)) return nullptr;
  if (windows_.size() == 2) windows_.erase(windows_.begin());
  return windows_[start] = std::make_shared<Mapping>(
             Mapping::shared(fd_, std::min(size - start, kWindowStep + kLargestPiece), start));
} catch (const Error&) {
  return nullptr;
}

}  // namespace gpuherd
