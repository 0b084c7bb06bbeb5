#include "gpuherd/code/outbox.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <deque>
#include <filesystem>

#include "gpuherd/code/moving.hpp"
#include "gpuherd/common/posix/file.hpp"

namespace gpuherd {
namespace {

namespace fs = std::filesystem;

bool is_software(const std::string& folder) {
  const std::string name = file_name_of(folder);
  return name.starts_with('.') || name == "__pycache__" || file_exists(folder + "/pyvenv.cfg") ||
         file_exists(folder + "/conda-meta");
}

bool has_any_file(const std::string& folder) {
  std::error_code gone;
  const fs::recursive_directory_iterator entries(folder, gone);
  return std::any_of(fs::begin(entries), fs::end(entries),
                     [](const fs::directory_entry& entry) { return !entry.is_directory(); });
}

}  // namespace

std::vector<WayBack::StandIn> list_stand_ins(const std::string& root) {
  constexpr std::size_t kMostFolders = 256;
  constexpr std::size_t kMostEntriesEach = 2000;
  std::vector<WayBack::StandIn> folders{{""}};
  for (std::size_t at = 0; at < folders.size(); ++at) {
    std::error_code unreadable;
    std::size_t seen = 0;
    for (fs::directory_iterator entry(path_under(root, folders[at].path), unreadable);
         !unreadable && entry != fs::directory_iterator() && ++seen < kMostEntriesEach;
         entry.increment(unreadable)) {
      folders[at].has_files = true;
      if (std::error_code gone;
          folders.size() < kMostFolders && entry->is_directory(gone) && !is_software(entry->path()))
        folders.push_back({entry->path().string().substr(root.size() + 1)});
    }
  }
  folders.erase(folders.begin());
  return folders;
}

Outbox::Outbox(const CopyManifest& copy, const WayBack& way_back)
    : root_(copy.code.root), in_copy_(copy.prefix() + root_), folder_(way_back.outbox) {
  std::set<std::string> own;
  for (const WayBack::StandIn& folder : way_back.stand_ins) {
    const std::string parent = parent_of(path_under(root_, folder.path));
    if (!copy.folders.contains(parent) && !own.contains(parent)) continue;
    if (mkdir(path_under(in_copy_, folder.path).c_str(), 0777) != 0) continue;
    own.insert(path_under(root_, folder.path));
    made_.push_back(folder);
  }
  // To list a folder renews its time of access.
  constexpr std::array<timespec, 2> kLongAgo{{{0, 0}, {0, UTIME_OMIT}}};
  for (const WayBack::StandIn& folder : made_)
    utimensat(AT_FDCWD, path_under(in_copy_, folder.path).c_str(), kLongAgo.data(), 0);
}

std::string Outbox::find_missed_input() const {
  std::set<std::string> listed;
  for (std::string top; const WayBack::StandIn& folder : made_) {
    struct stat status{};
    if (!folder.has_files || stat(path_under(in_copy_, folder.path).c_str(), &status) != 0 ||
        status.st_atime == 0)
      continue;
    top = std::ranges::find_if(made_, [&](const auto& above) {
            return (folder.path + "/").starts_with(above.path + "/");
          })->path;
    listed.insert(top);
  }
  const auto missed = std::ranges::find_if(
      listed, [&](const std::string& top) { return !has_any_file(path_under(in_copy_, top)); });
  return missed != listed.end() ? *missed : "";
}

void Outbox::remove_unused_stand_ins() const {
  for (auto folder = made_.rbegin(); folder != made_.rend(); ++folder)
    rmdir(path_under(in_copy_, folder->path).c_str());
}

std::string Outbox::place_for(const char* part, const std::string& path) const {
  std::string place = path_under(folder_, part) + path.substr(root_.size());
  make_folder(parent_of(place), 0777);
  return place;
}

bool Outbox::take(const std::string& file, const std::string& path) const {
  if (!path.starts_with(root_ + "/")) return false;
  move_whole(file, place_for(kOwn, path));
  return true;
}

void Outbox::add_changed_data(const std::string& path, std::pair<time_t, long> since) const {
  constexpr std::size_t kMostWalked = 20'000;
  const auto is_changed = [&](const struct stat& status) {
    return std::pair(status.st_mtim.tv_sec, status.st_mtim.tv_nsec) >= since;
  };
  std::size_t walked = 0;
  for (std::deque<std::string> open{path}; !open.empty(); open.pop_front()) {
    const std::string& next = open.front();
    struct stat status{};
    if ((next == path ? stat : lstat)(next.c_str(), &status) != 0) continue;
    // Past the bound, only the folders that have gained files are entered.
    if (S_ISDIR(status.st_mode) && (walked < kMostWalked || is_changed(status)) &&
        !is_software(next)) {
      for (const std::string& name : list_folder(next)) {
        open.push_back(path_under(next, name));
        ++walked;
      }
    } else if (S_ISREG(status.st_mode) && is_changed(status)) {
      const std::string place = place_for(kKept, next);
      std::error_code gone;
      if (link(real_path(next).c_str(), place.c_str()) != 0 && errno != ENOENT)
        fs::copy_file(next, place);
    }
  }
}

}  // namespace gpuherd
