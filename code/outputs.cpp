#include "gpuherd/code/outputs.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "gpuherd/code/code_store.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

namespace fs = std::filesystem;

bool is_there(const std::string& path) {
  return fs::exists(fs::symlink_status(path));
}

bool is_real_folder(const std::string& path) {
  return fs::is_directory(fs::symlink_status(path));
}

bool have_same_bytes(const std::string& one, const std::string& other) {
  if (!fs::is_regular_file(one) || !fs::is_regular_file(other) ||
      fs::file_size(one) != fs::file_size(other))
    return false;
  std::ifstream ones(one, std::ios::binary);
  std::ifstream others(other, std::ios::binary);
  using Bytes = std::istreambuf_iterator<char>;
  return ones && others && std::equal(Bytes(ones), Bytes(), Bytes(others), Bytes());
}

// Between file systems, the original goes only once the copy is whole and on the disk.
void move(const std::string& from, const std::string& to) {
  if (rename(from.c_str(), to.c_str()) == 0) return;
  if (errno != EXDEV) fail_errno("cannot write {}", to);
  const std::string part = path_under(parent_of(to), ".gpuherd-part-" + digest(from));
  fs::remove_all(part);
  try {
    fs::copy(from, part, fs::copy_options::recursive | fs::copy_options::copy_symlinks);
    if (syncfs(open_file(parent_of(to), O_RDONLY).get()) != 0) fail_errno("cannot write {}", to);
    fs::rename(part, to);
  } catch (const std::exception&) {
    fs::remove_all(part);
    throw;
  }
  fs::remove_all(from);
}

}  // namespace

Outputs::Outputs(const CopyManifest& copy) : copy_(copy) {
  const std::string prefix = copy.prefix();
  std::size_t untouched = 0;
  for (const std::string& folder : copy.folders) {
    if (!is_real_folder(prefix + folder)) continue;
    for (const std::string& name : list_folder(prefix + folder)) {
      const std::string path = fmt::format("{}/{}", folder, name);
      const auto frozen = copy.frozen.find(path);
      if (frozen != copy.frozen.end() && frozen->second == version_of(prefix + path)) {
        ++untouched;
      } else if (name != "__pycache__" && read_link(prefix + path) != link_target(folder, name) &&
                 !(copy.folders.contains(path) && is_real_folder(prefix + path))) {
        paths_.push_back(path);
      }
    }
  }
  has_touched_code_ = untouched != copy.frozen.size();
}

bool Outputs::can_be_renamed() const {
  struct stat own{};
  stat(copy_.slot.c_str(), &own);
  return std::ranges::all_of(paths_, [&](const std::string& path) {
    struct stat there{};
    return stat(parent_of(path).c_str(), &there) == 0 && there.st_dev == own.st_dev;
  });
}

// A job that has renamed a link meant the file, and one that has made a link meant the project.
void Outputs::resolve_links(const std::string& path) const {
  const std::string prefix = copy_.prefix();
  const std::string own = prefix + path;
  if (is_real_folder(own)) {
    for (const std::string& name : list_folder(own)) resolve_links(path_under(path, name));
    return;
  }
  const std::string target = read_link(own);
  const std::size_t mark = target.rfind("/./");
  const bool is_gpuherds =
      mark != std::string::npos && copy_.folders.contains(target.substr(0, mark));
  if (is_gpuherds && read_link(prefix + target) != target && is_there(target)) {
    fs::remove(own);
    move(target, own);
  } else if (target.starts_with(prefix + "/")) {
    fs::remove(own);
    fs::create_symlink(target.substr(prefix.size()), own);
  }
}

bool Outputs::place_code(const std::string& path) const {
  const std::string own = copy_.prefix() + path;
  if (!fs::is_regular_file(fs::symlink_status(own)) || !fs::is_regular_file(path) ||
      fs::file_size(own) > kMaxSourceBytes * 4 || fs::file_size(path) > kMaxSourceBytes * 4)
    return false;
  const std::string frozen =
      CodeStore(copy_.store).read(copy_.code.id, path.substr(copy_.code.root.size() + 1));
  const std::string written = read_file(own, kGiB);
  if (read_file(path, kGiB) == frozen) {
    fs::permissions(own, fs::status(path).permissions());
    move(own, real_path(path));
    return true;
  }
  // An empty file does not tell whether it was added to.
  if (frozen.empty() ? !written.empty() : !written.starts_with(frozen)) return false;
  const Fd file = open_file(path, O_WRONLY | O_APPEND);
  write_at(file.get(), std::as_bytes(std::span(written)).subspan(frozen.size()), 0, path);
  fs::remove(own);
  return true;
}

void Outputs::place(const std::string& path) {
  const std::string own = copy_.prefix() + path;
  struct stat theirs{};
  if (lstat(path.c_str(), &theirs) != 0) {
    fs::create_directories(parent_of(path));
    return move(own, path);
  }
  if (is_real_folder(own) && fs::is_directory(path)) {
    for (const std::string& name : list_folder(own)) place(path_under(path, name));
    fs::remove(own);
    return;
  }
  const bool is_frozen = copy_.frozen.contains(path);
  if (is_frozen && place_code(path)) return;
  // The job has seen that file, and has put its own in its place.
  if (!is_frozen && !is_source(path) && !is_real_folder(own) && !S_ISDIR(theirs.st_mode) &&
      std::pair(theirs.st_ctim.tv_sec, theirs.st_ctim.tv_nsec) < started_at_)
    return move(own, path);
  if (have_same_bytes(own, path) || (fs::is_symlink(own) && read_link(own) == read_link(path))) {
    fs::remove(own);
    return;
  }
  fs::path beside = path;
  do {
    beside.replace_extension(fmt::format("job{}{}", job_, beside.extension().string()));
  } while (is_there(beside));
  move(own, beside);
  warnings_.push_back(fmt::format("{} was changed meanwhile, so what the job wrote there is in {}",
                                  path, beside.filename().string()));
}

std::vector<std::string> Outputs::hand_back() try {
  constexpr std::size_t kMostWarnings = 3;
  if (paths_.empty()) return {};
  const std::vector<std::string> mark = split(read_file(copy_.in_use_mark(), kKiB), ' ');
  job_ = mark.at(0);
  if (mark.size() == 3)
    started_at_ = {parse_digits(mark[1]).value_or(0), parse_digits(mark[2]).value_or(0)};
  // Two jobs that end together may have made the same file.
  const Fd turn = open_file(parent_of(copy_.slot), O_RDONLY);
  flock(turn.get(), LOCK_EX);
  for (const std::string& path : paths_) resolve_links(path);
  for (const std::string& path : paths_) place(path);
  if (const std::size_t all = warnings_.size(); all > kMostWarnings) {
    warnings_.resize(kMostWarnings);
    warnings_.back() += fmt::format(" (and {} like it)", counted(all - kMostWarnings, "more file"));
  }
  return std::move(warnings_);
} catch (const fs::filesystem_error& error) {
  fail("its files cannot be moved into the project: {}", error.code().message());
}

}  // namespace gpuherd
