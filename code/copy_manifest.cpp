#include "gpuherd/code/copy_manifest.hpp"

#include <filesystem>

#include "gpuherd/code/git.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

CopyManifest CopyManifest::load(const std::string& slot) {
  constexpr std::size_t kHead = 6;
  const std::vector<std::string> words = split(read_file(slot + "/manifest", kGiB), '\0');
  if (words.size() < kHead) fail("the manifest in {} is damaged", slot);
  CopyManifest manifest{.slot = slot,
                        .store = words[0],
                        .code = {words[1], words[2], !words[3].empty(), words[4]},
                        .is_reusable = !words[5].empty()};
  for (std::size_t at = kHead; at + 2 < words.size(); at += 2) {
    if (words[at + 1].empty()) {
      manifest.folders.insert(words[at]);
    } else {
      manifest.frozen[words[at]] = words[at + 1];
    }
  }
  return manifest;
}

void CopyManifest::save() const {
  std::vector<std::string> words{store,       code.id,
                                 code.commit, code.modified ? "modified" : "",
                                 code.root,   is_reusable ? "reusable" : ""};
  for (const std::string& folder : folders) words.insert(words.end(), {folder, ""});
  for (const auto& [path, version] : frozen) words.insert(words.end(), {path, version});
  replace_file(slot + "/manifest", joined_with_zeros(words), Flush::yes);
}

std::string version_of(const std::string& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) return "";
  return fmt::format("{}.{}.{}.{}", status.st_ino, status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec);
}

std::string read_link(const std::string& path) {
  std::error_code no_link;
  return std::filesystem::read_symlink(path, no_link);
}

}  // namespace gpuherd
