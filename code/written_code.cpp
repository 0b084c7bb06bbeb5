#include "gpuherd/code/written_code.hpp"

#include <unistd.h>

#include <filesystem>

#include "gpuherd/code/copy_manifest.hpp"
#include "gpuherd/code/source_files.hpp"
#include "gpuherd/common/error.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

constexpr const char* kOverwritten = "overwritten";

std::string path_in(const std::string& link) {
  const std::string entry = read_link(link);
  return entry.substr(std::min(entry.find('/'), entry.size()));
}

}  // namespace

// Each is a link, whose target is the file's version and then its path.
void WrittenCode::note(const std::string& path) const {
  make_folder(folder_, 0700);
  const std::string entry = path_under(folder_, digest(path));
  unlink(entry.c_str());
  std::ignore = symlink((version_of(path) + path).c_str(), entry.c_str());
}

bool WrittenCode::has(const std::string& path) const {
  return read_link(path_under(folder_, digest(path))) == version_of(path) + path;
}

bool WrittenCode::was_noted(const std::string& path) const {
  return !read_link(path_under(folder_, digest(path))).empty();
}

void WrittenCode::prune() const {
  for (const std::string& name : list_folder(folder_)) {
    const std::string link = path_under(folder_, name);
    if (!file_exists(path_in(link))) unlink(link.c_str());
  }
}

std::vector<std::string> WrittenCode::within(const std::string& root) const {
  std::vector<std::string> paths;
  for (const std::string& name : list_folder(folder_)) {
    std::string path = path_in(path_under(folder_, name));
    if (path.starts_with(root + "/") && has(path)) paths.push_back(std::move(path));
  }
  return paths;
}

void note_overwritten(const std::string& store, const std::string& path) {
  std::error_code absent;
  // No snapshot has a larger file.
  if (store.empty() || std::filesystem::file_size(path, absent) > kMaxOtherBytes) return;
  try {
    make_folder(store, 0700);
    WrittenCode(store, kOverwritten).note(real_path(path));
  } catch (const Error&) {
    return;  // A full disk must not fail a job that has done its work.
  }
}

void forget_removed_files(const std::string& store) {
  WrittenCode(store, kOverwritten).prune();
}

bool is_overwritten(const std::string& store, const std::string& path) {
  return WrittenCode(store, kOverwritten).has(path);
}

}  // namespace gpuherd
