#include "gpuherd/code/data_links.hpp"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "gpuherd/code/git.hpp"
#include "gpuherd/code/source_files.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

// 0 unless it is a plain file.
ino_t inode_of(const std::string& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) ? status.st_ino : 0;
}

bool looks_like_code(const std::string& path) {
  std::error_code no_file;
  return is_source(path) ? std::filesystem::file_size(path, no_file) <= kMaxSourceBytes
                         : file_exists(path + "/__init__.py");
}

// SQLite keeps its journal beside the name that it was given, unless that is a symbolic link.
bool is_of_database(const std::string& path) {
  for (const char* ending : {".db", ".sqlite", ".sqlite3", "-journal", "-wal", "-shm"}) {
    if (path.ends_with(ending)) return true;
  }
  constexpr std::string_view kHeader = "SQLite format 3";
  std::string start(kHeader.size(), '\0');
  std::ifstream(path).read(start.data(), kHeader.size());
  return start == kHeader;
}

}  // namespace

DataLinks::DataLinks(const CopyManifest& copy)
    : copy_(copy), way_out_("gpuherd-" + file_name_of(copy.slot)) {
  if (!file_exists(copy.slot + "/links")) return;
  for (const std::string& entry : split_at_zeros(read_file(copy.slot + "/links", kGiB))) {
    const std::size_t start = std::min(entry.find('/'), entry.size());
    made_[entry.substr(start)] = parse_digits(entry.substr(0, start)).value_or(0);
  }
}

std::string DataLinks::target_for(const std::string& path) const {
  std::string target;
  for (auto ups = std::ranges::count(path, '/'); ups > 0; --ups) target += "../";
  return target + way_out_ + path;
}

std::optional<std::string> DataLinks::source_of(const std::string& link) const {
  const std::string target = read_link(link);
  const std::size_t mark = target.find("../" + way_out_ + "/");
  if (mark == std::string::npos) return std::nullopt;
  return target.substr(target.find('/', mark + 3));
}

bool DataLinks::is_intact(const std::string& path) const {
  const auto made = made_.find(path);
  if (made != made_.end() && made->second != 0)
    return inode_of(copy_.prefix() + path) == made->second;
  return read_link(copy_.prefix() + path) == target_for(path);
}

bool DataLinks::is_stale(const std::string& path) const {
  const auto made = made_.find(path);
  return made != made_.end() && made->second != 0 && inode_of(path) != made->second &&
         is_intact(path);
}

void DataLinks::link(const std::string& path) {
  const std::string own = copy_.prefix() + path;
  const bool is_in_project = path.starts_with(copy_.code.root + "/");
  if (is_in_project && inode_of(path) != 0 && !is_of_database(path) &&
      ::link(path.c_str(), own.c_str()) == 0) {
    made_[path] = inode_of(own);
    return;
  }
  if (symlink(target_for(path).c_str(), own.c_str()) != 0) fail_errno("cannot write {}", own);
  if (is_in_project) made_[path] = 0;
}

void DataLinks::drop_newer_code(std::vector<std::string>& paths,
                                const std::set<std::string>& spared) {
  const std::string& root = copy_.code.root;
  std::vector<std::string> unknown;
  for (const std::string& path : paths) {
    if (path.starts_with(root + "/") && !is_ignored_.contains(path) && looks_like_code(path)) {
      unknown.push_back(path);
      is_ignored_[path] = false;
    }
  }
  if (!unknown.empty() && file_exists(root + "/.git")) {
    ToolCall call = git_in_project(root, {"check-ignore", "--no-index", "-z", "--stdin"});
    call.input = joined_with_zeros(unknown);
    for (const std::string& path : split_at_zeros(try_tool(call).text)) is_ignored_[path] = true;
  }
  std::erase_if(paths, [&](const std::string& path) {
    return is_ignored_.contains(path) && !is_ignored_[path] && !spared.contains(path);
  });
}

void DataLinks::refresh(const std::set<std::string>& spared) {
  const std::string prefix = copy_.prefix();
  std::ignore = symlink("/", path_under(copy_.slot, way_out_).c_str());
  const std::map<std::string, ino_t> before = made_;
  std::vector<std::string> missing;
  for (const std::string& folder : copy_.folders) {
    make_folder(prefix + folder, 0700);
    const std::vector<std::string> real = list_folder(folder + "/");
    std::vector<std::string> own = list_folder(prefix + folder);
    std::erase_if(own, [&](const std::string& name) {
      const std::string path = fmt::format("{}/{}", folder, name);
      const bool is_void =
          std::ranges::binary_search(real, name) ? is_stale(path) : is_intact(path);
      if (!is_void) return false;
      made_.erase(path);
      return unlink((prefix + path).c_str()) == 0;
    });
    std::vector<std::string> names;
    std::ranges::set_difference(real, own, std::back_inserter(names));
    for (const std::string& name : names) {
      std::string path = fmt::format("{}/{}", folder, name);
      made_.erase(path);
      if (name != "__pycache__" && !copy_.folders.contains(path))
        missing.push_back(std::move(path));
    }
  }
  drop_newer_code(missing, spared);
  for (const std::string& path : missing) link(path);
  if (made_ == before) return;
  std::vector<std::string> entries;
  entries.reserve(made_.size());
  for (const auto& [path, inode] : made_) entries.push_back(std::to_string(inode) + path);
  replace_file(copy_.slot + "/links", joined_with_zeros(entries));
}

}  // namespace gpuherd
