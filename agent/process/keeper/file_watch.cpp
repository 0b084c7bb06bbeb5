#include "gpuherd/agent/process/keeper/file_watch.hpp"

#include <sys/inotify.h>
#include <sys/stat.h>

#include <array>
#include <set>
#include <utility>

#include "gpuherd/code/source_files.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/model/jobs/scripts.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kMostWatched = 512;
constexpr std::size_t kMostOfAFolder = 128;

// A user may have only 128 of them, and an editor or the dispatcher must still get one.
Fd inotify_if_plenty_are_left() {
  constexpr std::size_t kSpared = 32;
  std::array<Fd, kSpared + 1> instances;
  for (Fd& instance : instances) instance = Fd(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  return std::move(instances.back());
}

// Empty unless it is a plain file.
std::string version_at(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) ? time_and_size(status) : "";
}

// To list a larger one would take longer than many a job.
bool is_small_folder(const std::string& path) {
  constexpr off_t kLargest = 16 * kKiB;
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_size <= kLargest;
}

}  // namespace

void FileWatch::watch(std::size_t number, const std::string& path) {
  std::vector paths{path};
  for (std::size_t at = 0; at < std::min(paths.size(), kMostOfAFolder); ++at) {
    const std::string own = paths[at];
    watch_file(number, own);
    if (paths.size() >= kMostOfAFolder || !is_small_folder(own)) continue;
    for (const std::string& name : list_folder(own)) {
      if (!name.starts_with('.') && name != "__pycache__") paths.push_back(path_under(own, name));
    }
  }
}

void FileWatch::watch_file(std::size_t number, const std::string& path) {
  if (files_.size() == kMostWatched || is_source(path)) return;
  std::string version = version_at(path);
  if (version.empty()) return;
  if (!has_asked_) events_ = inotify_if_plenty_are_left();
  has_asked_ = true;
  const int watch =
      inotify_add_watch(events_.get(), path.c_str(), IN_ACCESS | IN_MODIFY | IN_ONESHOT);
  if (watch >= 0) files_.emplace(watch, Change{number, path, std::move(version)});
}

std::vector<FileWatch::Change> FileWatch::take_changes() {
  std::vector<Change> changes;
  if (files_.empty()) return changes;
  std::set<int> read_first;
  // The events of a plain file have no name, so all are of one size.
  for (inotify_event event{}; read(events_.get(), &event, sizeof event) == sizeof event;) {
    if ((event.mask & IN_ACCESS) != 0) read_first.insert(event.wd);
  }
  for (auto& [watch, file] : std::exchange(files_, {})) {
    inotify_rm_watch(events_.get(), watch);
    file.was_read = read_first.contains(watch);
    const std::string version = version_at(file.path);
    if (!version.empty() && version != file.version_before) changes.push_back(std::move(file));
  }
  return changes;
}

}  // namespace gpuherd
