#include "gpuherd/code/project_watch.hpp"

#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "gpuherd/code/git.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

void ProjectWatch::watch(const std::string& root, const SourceFiles& sources) {
  constexpr std::uint32_t kChanges = IN_ATTRIB | IN_CREATE | IN_DELETE | IN_DELETE_SELF |
                                     IN_MODIFY | IN_MOVE | IN_MOVE_SELF | IN_ONLYDIR;
  if (!events_) events_ = Fd(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  files_ = sources.files;
  code_folders_ = sources.folders;
  is_blind_ = false;
  for (const std::string& folder : sources.folders) {
    const int watch = inotify_add_watch(events_.get(), path_under(root, folder).c_str(), kChanges);
    is_blind_ |= watch < 0;
    folders_[watch] = folder.empty() ? "" : folder + "/";
  }
  // A commit changes no source. In a linked work tree, .git is a file that names the folder.
  if (inotify_add_watch(events_.get(), (root + "/.git").c_str(), kChanges) >= 0) return;
  const std::string folder(
      trim(run_tool(git_in_project(root, {"rev-parse", "--absolute-git-dir"}))));
  is_blind_ |= inotify_add_watch(events_.get(), folder.c_str(), kChanges) < 0;
}

ProjectWatch::News ProjectWatch::weigh(int watch, std::uint32_t mask,
                                       const std::string& name) const {
  const auto folder = folders_.find(watch);
  // git's own folder, a watched one that has gone, or more events than the kernel keeps.
  if (folder == folders_.end() || name.empty()) return News::changed;
  const std::string path = folder->second + name;
  if (files_.contains(path) || code_folders_.contains(path) || is_source(name) ||
      name == ".gitignore")
    return News::changed;
  return (mask & IN_ISDIR) != 0 || is_config(name) ? News::perhaps_output : News::none;
}

ProjectWatch::News ProjectWatch::news() {
  if (is_blind_) return News::changed;
  std::array<char, 16 * kKiB>
      bytes;  // NOLINT(cppcoreguidelines-pro-type-member-init): read fills it
  for (ssize_t size = 0; (size = read(events_.get(), bytes.data(), bytes.size())) > 0;) {
    for (std::size_t at = 0; std::cmp_less(at, size);) {
      inotify_event event{};
      std::memcpy(&event, bytes.data() + at, sizeof event);
      at += sizeof event;
      news_ = std::max(news_, weigh(event.wd, event.mask, event.len > 0 ? bytes.data() + at : ""));
      at += event.len;
    }
  }
  return news_;
}

void ProjectWatch::forget() {
  news();
  news_ = News::none;
}

}  // namespace gpuherd
