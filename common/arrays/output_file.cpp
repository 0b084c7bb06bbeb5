#include "gpuherd/common/arrays/output_file.hpp"

#include <fcntl.h>
#include <sys/statvfs.h>

#include "gpuherd/common/arrays/input_file.hpp"
#include "gpuherd/common/arrays/npy.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

std::string hidden_name(const std::string& target, std::string_view tag) {
  return fmt::format("{}/.gpuherd-{}.part", parent_of(target),
                     digest(file_name_of(target).append(tag)));
}

void reserve(int draft, std::uint64_t bytes, const std::string& path) {
  // A reservation that cannot succeed would fill the disk for everyone before it fails.
  struct statvfs disk{};
  if (fstatvfs(draft, &disk) == 0 && disk.f_blocks > 0 && bytes / disk.f_frsize > disk.f_bfree) {
    fail("cannot write {}: {} (it needs {}, and {} are free)", path, errno_text(ENOSPC),
         format_size(bytes), format_size(disk.f_bavail * disk.f_frsize));
  }
  const auto size = static_cast<off_t>(bytes);
  if (bytes == 0 || fallocate(draft, 0, 0, size) == 0) return;
  if (errno != EOPNOTSUPP || ftruncate(draft, size) != 0) fail_errno("cannot write {}", path);
}

}  // namespace

void check_output_path(const std::string& path) {
  refuse_other_formats(path);
  const std::string target = real_path(path);
  struct stat status{};
  const bool exists = stat(target.c_str(), &status) == 0;
  if (!exists && errno != ENOENT) fail_errno("cannot write {}", path);
  if (path.ends_with('/') || (exists && !S_ISREG(status.st_mode))) {
    fail("cannot write {}: it is a folder or device; name a file", path);
  }
  if (exists && access(target.c_str(), W_OK) != 0) fail_errno("cannot replace {}", path);
  std::string folder = parent_of(target);
  while (!file_exists(folder) && folder != parent_of(folder)) folder = parent_of(folder);
  if (access(folder.c_str(), W_OK | X_OK) != 0) fail_errno("cannot write {}", path);
}

Fd create_draft(const std::string& path, std::string_view tag, ArrayLayout& layout, mode_t umask) {
  check_output_path(path);
  const std::string target = real_path(path);
  make_folder(parent_of(target), 0777 & ~umask);
  Fd draft(open(parent_of(target).c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  if (!draft) draft = open_file(hidden_name(target, tag), O_RDWR | O_CREAT | O_TRUNC);

  struct stat old{};
  fchmod(draft.get(), stat(target.c_str(), &old) == 0 ? old.st_mode & 0777 : 0666 & ~umask);
  const std::string header = has_npy_name(path) ? format_npy_header(layout) : "";
  layout.data_offset = header.size();
  reserve(draft.get(), layout.data_offset + layout.bytes(), path);
  write_at(draft.get(), std::as_bytes(std::span(header)), 0, path);
  return draft;
}

void seal_draft(int draft, const std::string& path, std::string_view tag, bool sync) {
  // Named drafts are those on network file systems, which report a failed write only on a flush.
  const bool named = inspect(draft).st_nlink > 0;
  // Whatever the settings, a power cut must not cost the file that this one replaces.
  if ((sync || named || file_exists(path)) && fsync(draft) != 0)
    fail_errno("cannot write {}", path);
  if (named) return;
  const std::string hidden = hidden_name(real_path(path), tag);
  unlink(hidden.c_str());
  const std::string self = fmt::format("/proc/self/fd/{}", draft);
  if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, hidden.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    fail_errno("cannot write {}", path);
  }
  if (sync) fsync(open_file(parent_of(hidden), O_RDONLY).get());
}

void publish_draft(const std::string& path, std::string_view tag, bool sync) {
  const std::string target = real_path(path);
  if (rename(hidden_name(target, tag).c_str(), target.c_str()) != 0 &&
      (errno != ENOENT || !file_exists(target))) {
    fail_errno("cannot write {}", path);
  }
  if (sync) fsync(open_file(parent_of(target), O_RDONLY).get());
}

void discard_draft(const std::string& path, std::string_view tag) {
  unlink(hidden_name(real_path(path), tag).c_str());
}

}  // namespace gpuherd
