// Which of a project's files are its code. docs/reference/repeating.md has the rules.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "gpuherd/common/limits.hpp"

namespace gpuherd {

inline constexpr std::uint64_t kMaxSourceBytes = 16 * kMiB;
inline constexpr std::uint64_t kMaxOtherBytes = kMiB;

// By their names alone.
bool is_source(std::string_view path);
bool is_config(std::string_view path);

// The root of the git work tree that the folder is in, with links resolved.
std::optional<std::string> find_work_tree(const std::string& folder);

// Paths are relative to the root.
struct SourceFiles {
  std::set<std::string> files;
  std::set<std::string> new_configs;  // those of them that git does not track
  std::set<std::string> folders;      // in which more may appear; the root is ""
  std::string commit;
  bool has_changes = false;  // of tracked files, or untracked sources
};

// `own` is gpuherd's own folder, which is never code. `named` are the real paths of config files
// that jobs name. Throws past the limits.
SourceFiles list_sources(const std::string& root, const std::string& own,
                         const std::set<std::string>& named = {});

}  // namespace gpuherd
