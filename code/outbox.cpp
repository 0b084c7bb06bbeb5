#include "gpuherd/code/outbox.hpp"

#include <deque>
#include <filesystem>

#include "gpuherd/code/moving.hpp"
#include "gpuherd/code/stand_ins.hpp"
#include "gpuherd/common/posix/file.hpp"

namespace gpuherd {

std::string Outbox::place_for(const char* part, const std::string& path) const {
  std::string place = path_under(folder_, part) + path.substr(root_.size());
  make_folder(parent_of(place), 0777);
  return place;
}

bool Outbox::take(const char* part, const std::string& file, const std::string& path) const {
  if (!path.starts_with(root_ + "/")) return false;
  move_whole(file, place_for(part, path));
  return true;
}

void Outbox::add_changed_data(const std::string& path, std::pair<time_t, long> since) const {
  constexpr std::size_t kMostWalked = 20'000;
  std::size_t walked = 0;
  for (std::deque<std::string> open{path}; !open.empty(); open.pop_front()) {
    const std::string& next = open.front();
    struct stat status{};
    if ((next == path ? stat : lstat)(next.c_str(), &status) != 0) continue;
    // A file that was moved or copied in may keep its time of writing. One beside the code gets a
    // new time of change from every copy that links it.
    const timespec changed = next == path ? status.st_mtim : status.st_ctim;
    const bool is_changed = std::pair(changed.tv_sec, changed.tv_nsec) >= since;
    // Past the bound, only the folders that have gained files are entered.
    if (S_ISDIR(status.st_mode) && (walked < kMostWalked || is_changed) && !is_software(next)) {
      for (const std::string& name : list_folder(next)) {
        open.push_back(path_under(next, name));
        ++walked;
      }
    } else if (S_ISREG(status.st_mode) && is_changed) {
      // Another job may remove it meanwhile.
      std::error_code error;
      const std::string place = place_for(kKept, next);
      if (!std::filesystem::copy_file(next, place,
                                      std::filesystem::copy_options::overwrite_existing, error) &&
          file_exists(next))
        throw std::filesystem::filesystem_error("", next, error);
    }
  }
}

}  // namespace gpuherd
