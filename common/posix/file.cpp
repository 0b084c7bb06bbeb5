#include "gpuherd/common/posix/file.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {

namespace fs = std::filesystem;

Fd open_file(const std::string& path, int flags, mode_t mode) {
  Fd file(open(path.c_str(), flags | O_CLOEXEC, mode));
  if (!file) fail_errno("cannot open {}", path);
  return file;
}

Fd duplicate(int fd) {
  Fd copy(fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!copy) fail_errno("cannot duplicate a file descriptor");
  return copy;
}

struct stat inspect(int fd) {
  struct stat status{};
  if (fstat(fd, &status) != 0) fail_errno("cannot inspect an open file");
  return status;
}

std::int64_t microseconds_of(const timespec& time) {
  return (time.tv_sec * 1'000'000) + (time.tv_nsec / 1000);
}

bool file_exists(const std::string& path) {
  return access(path.c_str(), F_OK) == 0;
}

std::size_t read_at(int fd, std::span<std::byte> into, std::uint64_t offset,
                    std::string_view name) {
  std::size_t done = 0;
  while (done < into.size()) {
    const ssize_t got =
        pread(fd, &into[done], into.size() - done, static_cast<off_t>(offset + done));
    if (got == 0) break;
    if (got < 0 && errno != EINTR) fail_errno("cannot read {}", name);
    done += std::max<ssize_t>(got, 0);
  }
  return done;
}

std::string read_text_at(int fd, std::size_t most_bytes, std::uint64_t offset,
                         std::string_view name) {
  std::string text(most_bytes, '\0');
  text.resize(read_at(fd, std::as_writable_bytes(std::span(text)), offset, name));
  return text;
}

void write_at(int fd, std::span<const std::byte> bytes, std::uint64_t offset,
              std::string_view name) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t put =
        pwrite(fd, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (put < 0 && errno != EINTR) fail_errno("cannot write {}", name);
    done += std::max<ssize_t>(put, 0);
  }
}

std::string read_to_end(int fd, std::string_view name, std::size_t most_bytes) {
  std::string content;
  std::array<char, 16 * kKiB> block{};
  while (true) {
    const ssize_t got = read(fd, block.data(), block.size());
    if (got == 0) return content;
    if (got < 0 && errno != EINTR) fail_errno("cannot read {}", name);
    content.append(block.data(), std::max<ssize_t>(got, 0));
    if (content.size() > most_bytes) {
      fail("{} is larger than the limit of {}", name, format_size(most_bytes));
    }
  }
}

std::string read_file(const std::string& path, std::size_t most_bytes) {
  return read_to_end(open_file(path, O_RDONLY).get(), path, most_bytes);
}

void replace_file(const std::string& path, std::string_view content, Flush flush, unsigned mode) {
  const std::string draft = fmt::format("{}.{}.part", path, getpid());
  try {
    const Fd file = open_file(draft, O_WRONLY | O_CREAT | O_TRUNC, mode);
    write_at(file.get(), std::as_bytes(std::span(content)), 0, path);
    if (flush == Flush::yes) {
      if (struct stat old{}; stat(path.c_str(), &old) == 0) fchmod(file.get(), old.st_mode & 0777);
      if (fsync(file.get()) != 0) fail_errno("cannot write {}", path);
    }
    if (rename(draft.c_str(), path.c_str()) != 0) fail_errno("cannot write {}", path);
    if (flush == Flush::yes) fsync(Fd(open(parent_of(path).c_str(), O_RDONLY | O_CLOEXEC)).get());
  } catch (const Error&) {
    unlink(draft.c_str());
    throw;
  }
}

void write_output_file(const std::string& path, std::string_view content) {
  const std::string target = real_path(path);
  struct stat old{};
  const bool is_new = stat(path.c_str(), &old) != 0;
  const bool can_replace = (is_new || (S_ISREG(old.st_mode) && access(path.c_str(), W_OK) == 0)) &&
                           !path.starts_with("/dev/") &&
                           access(parent_of(target).c_str(), W_OK) == 0;
  if (can_replace) return replace_file(target, content, Flush::yes);
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  while (file && !content.empty()) {
    const ssize_t put = write(file.get(), content.data(), content.size());
    if (put < 0 && errno != EINTR) break;
    content.remove_prefix(std::max<ssize_t>(put, 0));
  }
  if (!content.empty()) fail_errno("cannot write {}", path);
}

std::vector<std::string> list_folder(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(path, error), end; entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  std::ranges::sort(names);
  return names;
}

void make_folder(const std::string& path, mode_t mode) {
  fs::path reached;
  for (const fs::path& part : fs::path(path)) {
    reached /= part;
    if (file_exists(reached)) continue;
    if (mkdir(reached.c_str(), 0700) == 0) {
      // Not left to the umask, which is this process's and may not be the user's.
      chmod(reached.c_str(), mode | (inspect(open_file(reached, O_PATH).get()).st_mode & S_ISGID));
    } else if (errno != EEXIST) {
      fail_errno("cannot create the folder {}", reached.native());
    }
  }
}

std::string current_folder() {
  std::error_code error;
  std::string folder = fs::current_path(error);
  if (error) fail("the current folder is gone ({}); change to one that exists", error.message());
  return folder;
}

std::string parent_of(std::string_view path) {
  const std::size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return ".";
  return std::string(path.substr(0, std::max<std::size_t>(slash, 1)));
}

std::string file_name_of(std::string_view path) {
  return std::string(path.substr(path.rfind('/') + 1));
}

std::string path_under(std::string_view folder, std::string_view path) {
  while (path.starts_with("./"))
    path.remove_prefix(std::min(path.find_first_not_of('/', 1), path.size()));
  if (path.starts_with('/')) return std::string(path);
  if (path.empty() || path == ".") return std::string(folder);
  return fmt::format("{}{}{}", folder, folder.ends_with('/') ? "" : "/", path);
}

std::string real_path(const std::string& path) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  fs::path target = path;
  for (int links = 0; links < kMostLinks && fs::is_symlink(target, error); ++links) {
    target = target.parent_path() / fs::read_symlink(target, error);
  }
  const fs::path resolved = fs::weakly_canonical(target, error);
  return error ? target : resolved;
}

}  // namespace gpuherd
