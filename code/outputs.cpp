#include "gpuherd/code/outputs.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <filesystem>

#include "gpuherd/code/code_store.hpp"
#include "gpuherd/code/moving.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/places.hpp"

namespace gpuherd {

namespace fs = std::filesystem;

Outputs::Outputs(const CopyManifest& copy, const DataLinks& links)
    : copy_(copy), links_(links), written_(copy.store) {
  const std::vector<std::string> mark = split(read_file(copy.in_use_mark(), kKiB), ' ');
  job_ = mark.at(0);
  if (mark.size() == 3)
    started_at_ = {parse_digits(mark[1]).value_or(0), parse_digits(mark[2]).value_or(0)};

  const std::string prefix = copy.prefix();
  std::size_t untouched = 0;
  for (const auto& [path, inode] : links.all()) unlinked_.insert(unlinked_.end(), path);
  for (const std::string& folder : copy.folders) {
    if (!is_real_folder(prefix + folder)) continue;
    for (const std::string& name : list_folder(prefix + folder)) {
      const std::string path = fmt::format("{}/{}", folder, name);
      if (const auto frozen = copy.frozen.find(path); frozen != copy.frozen.end()) {
        if (frozen->second == version_of(prefix + path)) {
          ++untouched;
        } else {
          paths_.push_back(path);
        }
      } else if (links.is_intact(path)) {
        // It may have written to a file that somebody has replaced since.
        std::error_code gone;
        if (unlinked_.erase(path) > 0 && links.all().at(path) != 0 &&
            has_changed_since_start(prefix + path) && !fs::equivalent(path, prefix + path, gone))
          paths_.push_back(path);
      } else if (name != "__pycache__" &&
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

bool Outputs::has_changed_since_start(const std::string& path) const {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 &&
         std::pair(status.st_mtim.tv_sec, status.st_mtim.tv_nsec) >= started_at_;
}

void Outputs::resolve_link(const std::string& link) {
  const std::string prefix = copy_.prefix();
  const std::optional<std::string> source = links_.source_of(link);
  if (source && is_there(*source)) {
    fs::remove(link);
    if (unlinked_.erase(*source) > 0) return move_whole(*source, link);
    fs::copy(real_path(*source), link,
             fs::copy_options::recursive | fs::copy_options::copy_symlinks);
    for (const fs::directory_entry& entry : fs::is_directory(*source)
                                                ? fs::recursive_directory_iterator(*source)
                                                : fs::recursive_directory_iterator()) {
      if (has_changed_since_start(entry.path()))
        problem_ = fmt::format("copied only the link to {}, and {} has changed since; use `cp -L`",
                               *source, entry.path().string());
    }
    warnings_.push_back(fmt::format(
        "copied only the link to {}, and the data was copied at its end; use `cp -L`", *source));
  } else if (const std::string target = read_link(link); target.starts_with(prefix + "/")) {
    fs::remove(link);
    fs::create_symlink(target.substr(prefix.size()), link);
  }
}

void Outputs::resolve_links_in_copy(const std::string& own) {
  if (!is_real_folder(own)) return resolve_link(own);
  for (const std::string& name : list_folder(own)) resolve_links_in_copy(path_under(own, name));
}

void Outputs::resolve_links_in_data(const std::string& folder, bool looks_everywhere) {
  constexpr std::size_t kMostWalked = 200'000;
  if (!looks_everywhere && !has_changed_since_start(folder)) return;
  std::error_code unreadable;
  std::vector<fs::directory_entry> found;
  for (fs::directory_iterator entry(folder, unreadable);
       !unreadable && entry != fs::directory_iterator() && ++entries_walked_ < kMostWalked;
       entry.increment(unreadable)) {
    if (entry->is_symlink(unreadable) || entry->is_directory(unreadable)) found.push_back(*entry);
  }
  for (const fs::directory_entry& entry : found) {
    if (entry.is_symlink(unreadable)) {
      resolve_link(entry.path());
    } else {
      resolve_links_in_data(entry.path(), looks_everywhere);
    }
  }
}

void Outputs::move_in(const std::string& path) const {
  move_whole(copy_.prefix() + path, path);
  if (copy_.frozen.contains(path) || is_source(path) || written_.was_noted(path) ||
      file_exists(path + "/__init__.py"))
    written_.note(path);
}

std::string Outputs::frozen_text_of(const std::string& path) const {
  return CodeStore(copy_.store).read(copy_.code.id, path.substr(copy_.code.root.size() + 1));
}

bool Outputs::place_code(const std::string& path) const {
  const std::string own = copy_.prefix() + path;
  if (!is_small_file(own) || !is_small_file(path)) return false;
  const std::string frozen = frozen_text_of(path);
  if (append_if_both_added(frozen, own, path)) {
    written_.note(path);
    return true;
  }
  if (read_file(path, kGiB) != frozen &&
      (is_config(path) || !written_.has(path) || has_changed_since_start(path)))
    return false;
  fs::permissions(own, fs::status(path).permissions());
  move_in(path);
  return true;
}

bool Outputs::has_clash(const std::string& folder) const {
  return std::ranges::any_of(list_folder(copy_.prefix() + folder), [&](const std::string& name) {
    const std::string path = path_under(folder, name);
    return fs::is_regular_file(path) && !have_same_bytes(copy_.prefix() + path, path);
  });
}

void Outputs::place(const std::string& path, bool is_top) {
  const std::string own = copy_.prefix() + path;
  if (is_real_folder(own) && unlinked_.contains(path) && is_real_folder(path)) {
    const std::string before = free_name_beside(path, "before" + job_);
    move_whole(path, before);
    warnings_.push_back(
        fmt::format("has made {} anew, and the old one is kept as {}", path, file_name_of(before)));
  }
  if (!is_there(path)) {
    fs::create_directories(parent_of(path));
    return move_in(path);
  }
  // Two jobs may both have taken logs/version_0 for their own.
  if (is_real_folder(own) && fs::is_directory(path) &&
      (is_top || !is_numbered(path) || !has_clash(path))) {
    for (const std::string& name : list_folder(own)) place(path_under(path, name), false);
    fs::remove(own);
    return;
  }
  if (std::error_code other;
      fs::is_symlink(own) ? read_link(own) == read_link(path) : fs::equivalent(own, path, other)) {
    fs::remove(own);
    return;
  }
  if (copy_.frozen.contains(path) && place_code(path)) return;
  // The job has seen that file, and has put its own in its place.
  const bool was_seen = is_top && (unlinked_.contains(path) || written_.has(path));
  if (was_seen && !is_real_folder(own) && !is_real_folder(path) && !has_changed_since_start(path))
    return move_in(path);
  if (have_same_bytes(own, path)) {
    fs::remove(own);
    return;
  }
  warnings_.push_back(renames_.move_beside(own, path, job_));
}

void Outputs::resolve_links() {
  for (const std::string& path : paths_) resolve_links_in_copy(copy_.prefix() + path);
  for (const auto& [path, inode] : links_.all()) {
    if (inode != 0 || unlinked_.contains(path) || path.ends_with("/.git")) continue;
    resolve_links_in_data(path, std::ranges::any_of(unlinked_, [&](const std::string& gone) {
                            return links_.all().at(gone) == 0;
                          }));
  }
}

std::set<std::string> Outputs::removed_tracked_data() const {
  std::set<std::string> removed;
  if (!has_touched_code_) return removed;
  for (const auto& [path, version] : copy_.frozen) {
    if (!is_source(path) && !is_there(copy_.prefix() + path) && is_small_file(path) &&
        read_file(path, kGiB) == frozen_text_of(path))
      removed.insert(path);
  }
  return removed;
}

void Outputs::set_removed_aside() {
  std::set<std::string> removed = removed_tracked_data();
  removed.insert(unlinked_.begin(), unlinked_.end());
  for (const std::string& path : removed) {
    if (is_there(copy_.prefix() + path) || !is_there(path) || has_changed_since_start(path) ||
        path.ends_with("/.git"))
      continue;
    const std::string bin = path_under(parent_of(path), ".removed-by-job" + job_);
    make_folder(bin, 0777);
    move_whole(path, free_name(path_under(bin, file_name_of(path))));
    warnings_.push_back(fmt::format("has removed {}, which is kept in {}", path, bin));
  }
}

std::vector<std::string> Outputs::hand_to(const Outbox& outbox) try {
  for (const auto& [path, inode] : links_.all()) {
    if (links_.is_intact(path)) outbox.add_changed_data(path, started_at_);
  }
  resolve_links();
  for (const std::string& path : paths_) {
    if (outbox.take(Outbox::kOwn, copy_.prefix() + path, path)) continue;
    place(path, true);
    warnings_.push_back(
        fmt::format("wrote {}, which is outside its project and stays on {}", path, host_name()));
  }
  return at_most_a_few(std::move(warnings_));
} catch (const fs::filesystem_error& error) {
  fail("its files cannot be sent back: {}: {}", error.path1().string(), error.code().message());
}

std::vector<std::string> Outputs::hand_back() try {
  // Two jobs that end together may have made or removed the same file.
  const Fd turn = open_file(parent_of(copy_.slot), O_RDONLY);
  if (!paths_.empty() || has_touched_code_ || !unlinked_.empty()) flock(turn.get(), LOCK_EX);
  resolve_links();
  set_removed_aside();
  for (const auto& [path, inode] : links_.all()) {
    if (is_config(path) && has_changed_since_start(path) && written_.was_noted(path))
      written_.note(path);
  }
  for (const std::string& path : paths_) place(path, true);
  return at_most_a_few(std::move(warnings_));
} catch (const fs::filesystem_error& error) {
  fail("its files cannot be moved into the project: {}: {}", file_name_of(error.path1().string()),
       error.code().message());
}

}  // namespace gpuherd
