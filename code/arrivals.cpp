#include "gpuherd/code/arrivals.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "gpuherd/code/copy_manifest.hpp"
#include "gpuherd/code/moving.hpp"
#include "gpuherd/code/outbox.hpp"
#include "gpuherd/code/stand_ins.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"

namespace gpuherd {

namespace fs = std::filesystem;

// A file that has arrived keeps the time of its last write, but not this one.
bool Arrivals::has_changed_since_start(const std::string& path) const {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 &&
         (status.st_ctim.tv_sec * 1'000'000) + (status.st_ctim.tv_nsec / 1000) >=
             origin_.started_at;
}

bool Arrivals::has_clash(const std::string& from, const std::string& path) const {
  return !is_kept_by_host_ && is_numbered(path) &&
         std::ranges::any_of(list_folder(from), [&](const std::string& name) {
           const std::string there = path_under(path, name);
           return fs::is_regular_file(there) && has_changed_since_start(there) &&
                  !have_same_bytes(path_under(from, name), there);
         });
}

void Arrivals::move_in(const std::string& from, const std::string& path) const {
  move_whole(from, path);
  if (is_kept_by_host_) from_host_.note(path);
  if (is_source(path) || written_.was_noted(path)) written_.note(path);
}

bool Arrivals::replace(const std::string& from, const std::string& path) {
  if (have_same_bytes(from, path)) return fs::remove(from);
  if (is_kept_by_host_ && from_host_.has(path)) {
    // Another job there may have sent a later state of it first.
    if (fs::last_write_time(from) < fs::last_write_time(path)) return fs::remove(from);
    move_in(from, path);
    return true;
  }
  const CodeStore store(origin_.store);
  if (!frozen_) frozen_ = store.files_of(origin_.code.id);
  if (const std::string name = path.substr(origin_.code.root.size() + 1); frozen_->contains(name)) {
    if (!is_small_file(from) || !is_small_file(path)) return false;
    const std::string before = store.read(origin_.code.id, name);
    if (!append_if_both_added(before, from, path)) {
      if (read_file(path, kGiB) != before) return false;
      move_in(from, path);
    }
    written_.note(path);
    return true;
  }
  if (has_changed_since_start(path)) return false;
  // The job could not read that file, and may have meant to keep some of it.
  const std::string older = free_name_beside(path, fmt::format("before{}", origin_.job));
  move_whole(path, older);
  move_in(from, path);
  warnings_.push_back(
      fmt::format("has made {} anew, and the old one is kept as {}", path, file_name_of(older)));
  return true;
}

void Arrivals::place(const std::string& from, const std::string& path) {
  if (is_real_folder(from) && !is_there(path) && is_kept_by_host_) fs::create_directory(path);
  if (!is_there(path)) return move_in(from, path);
  // A link to a folder of data is a part of the project, and one to an environment is not.
  const bool is_folder = is_real_folder(path) || (fs::is_directory(path) && !is_software(path));
  if (is_real_folder(from) && is_folder && !has_clash(from, path)) return place_all(from, path);
  if (fs::is_symlink(from) && read_link(from) == read_link(path)) return;
  if (!is_real_folder(from) && !is_real_folder(path) && replace(from, path)) return;
  warnings_.push_back(renames_.move_beside(from, path, std::to_string(origin_.job)));
}

void Arrivals::add_all(const std::string& from, const std::string& path) {
  for (const std::string& name : list_folder(from)) {
    const std::string own = path_under(from, name);
    const std::string there = path_under(path, name);
    if (is_real_folder(own) && fs::is_directory(there) && !is_software(there)) {
      add_all(own, there);
    } else if (!fs::is_regular_file(fs::symlink_status(own)) || !fs::is_regular_file(there)) {
      place(own, there);
    } else if (fs::file_size(own) > 0 &&
               !(std::ofstream(there, std::ios::binary | std::ios::app)
                 << std::ifstream(own, std::ios::binary).rdbuf() << std::flush)) {
      fail_errno("cannot write {}", there);
    }
  }
}

void Arrivals::place_all(const std::string& from, const std::string& path) {
  for (const std::string& name : list_folder(from))
    place(path_under(from, name), path_under(path, name));
}

std::vector<std::string> Arrivals::deliver(const std::string& folder) try {
  // Two jobs that end together may have made the same file.
  const Fd turn = open_file(parent_of(folder), O_RDONLY);
  flock(turn.get(), LOCK_EX);
  place_all(path_under(folder, Outbox::kOwn), origin_.code.root);
  add_all(path_under(folder, Outbox::kAdded), origin_.code.root);
  is_kept_by_host_ = true;
  place_all(path_under(folder, Outbox::kKept), origin_.code.root);
  return at_most_a_few(std::move(warnings_));
} catch (const fs::filesystem_error& error) {
  fail("{}: {}", error.path1().string(), error.code().message());
}

}  // namespace gpuherd
