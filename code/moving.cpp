#include "gpuherd/code/moving.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "gpuherd/code/source_files.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

namespace fs = std::filesystem;

namespace {

// A socket or a named pipe has nothing in it to keep.
void copy_tree(const std::string& from, const std::string& to) {
  const fs::file_status status = fs::symlink_status(from);
  if (fs::is_directory(status)) {
    fs::create_directory(to, from);
    for (const std::string& name : list_folder(from))
      copy_tree(path_under(from, name), path_under(to, name));
  } else if (fs::is_symlink(status)) {
    fs::copy_symlink(from, to);
  } else if (fs::is_regular_file(status)) {
    fs::copy_file(from, to);
    fs::last_write_time(to, fs::last_write_time(from));
  }
}

}  // namespace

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
  using Letters = std::istreambuf_iterator<char>;
  return ones && others && std::equal(Letters(ones), Letters(), Letters(others), Letters());
}

bool is_small_file(const std::string& path) {
  return fs::is_regular_file(fs::symlink_status(path)) &&
         fs::file_size(path) <= 4 * kMaxSourceBytes;
}

bool is_numbered(const std::string& folder) {
  return folder.find_last_not_of("0123456789") + 1 < folder.size();
}

bool append_if_both_added(const std::string& before, const std::string& own,
                          const std::string& theirs) {
  const std::string written = read_file(own, kGiB);
  const std::string there = read_file(theirs, kGiB);
  if (there == before || !before.ends_with('\n') || !written.starts_with(before) ||
      !there.starts_with(before))
    return false;
  write_at(open_file(theirs, O_WRONLY | O_APPEND).get(),
           std::as_bytes(std::span(written)).subspan(before.size()), 0, theirs);
  fs::remove(own);
  return true;
}

std::string free_name(const std::string& path) {
  return is_there(path) ? free_name_beside(path, "again") : path;
}

std::vector<std::string> at_most_a_few(std::vector<std::string> warnings) {
  constexpr std::size_t kMost = 3;
  if (const std::size_t all = warnings.size(); all > kMost) {
    warnings.resize(kMost);
    warnings.back() += fmt::format(" (and {} like it)", counted(all - kMost, "more file"));
  }
  return warnings;
}

void move_whole(const std::string& from, const std::string& to) {
  // A folder that cannot be written cannot get another parent either.
  if (std::error_code foreign; is_real_folder(from))
    fs::permissions(from, fs::perms::owner_all, fs::perm_options::add, foreign);
  if (rename(from.c_str(), to.c_str()) == 0) return;
  if (errno != EXDEV) fail_errno("cannot write {}", to);
  const std::string part = path_under(parent_of(to), ".gpuherd-part-" + digest(from));
  fs::remove_all(part);
  try {
    copy_tree(from, part);
    if (syncfs(open_file(parent_of(to), O_RDONLY).get()) != 0) fail_errno("cannot write {}", to);
    if (is_there(part)) fs::rename(part, to);
  } catch (const fs::filesystem_error& error) {
    // The library calls a full disk an I/O error.
    const bool is_full = fs::space(parent_of(to)).available < (1U << 20);
    fs::remove_all(part);
    fail("cannot write {}: {}", to, is_full ? errno_text(ENOSPC) : error.code().message());
  }
  fs::remove_all(from);
}

std::string Renames::move_beside(const std::string& from, const std::string& path,
                                 const std::string& job) {
  const std::string beside = free_name_beside(path, "job" + job);
  move_whole(from, beside);
  names_[path] = file_name_of(beside);
  return fmt::format("{} was changed meanwhile, so what the job wrote there is in {}", path,
                     file_name_of(beside));
}

void Renames::apply_to(std::string& result) const {
  for (const auto& [path, new_name] : names_) {
    const std::string name = file_name_of(path);
    for (std::size_t at = 0; (at = result.find(name, at)) != std::string::npos; ++at) {
      const std::size_t start = result.rfind('"', at) + 1;
      const std::size_t end = at + name.size();
      const std::string written = fs::path(result.substr(start, end - start)).lexically_normal();
      const std::size_t next = result.find_first_not_of(" \t", result.find('"', end) + 1);
      const bool is_key = next != std::string::npos && result[next] == ':';
      if (start > 0 && !is_key && (result[end] == '"' || result[end] == '/') &&
          (path == written || path.ends_with("/" + written)))
        result.replace(at, name.size(), new_name);
    }
  }
}

std::string free_name_beside(const std::string& path, const std::string& mark) {
  fs::path beside = path;
  do {
    beside.replace_extension(mark + beside.extension().string());
  } while (is_there(beside));
  return beside;
}

}  // namespace gpuherd
