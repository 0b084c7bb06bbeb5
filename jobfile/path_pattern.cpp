#include "gpuherd/jobfile/path_pattern.hpp"

#include <glob.h>

#include <filesystem>
#include <memory>
#include <set>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

std::string escaped(const std::string& path) {
  std::string pattern;
  for (const char letter : path) {
    if (std::string_view("\\*?[]{},").find(letter) != std::string_view::npos) pattern += '\\';
    pattern += letter;
  }
  return pattern;
}

std::vector<std::string> matches_of(const std::string& pattern) {
  // Files that were passed over in silence would be jobs that nobody misses.
  const auto is_fatal = [](const char* /*folder*/, int cause) {
    return cause != ENOENT && cause != ENOTDIR ? 1 : 0;
  };
  glob_t found{};
  const std::unique_ptr<glob_t, decltype(&globfree)> owner(&found, globfree);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): only with GLOB_TILDE
  const int status = glob(pattern.c_str(), GLOB_BRACE | GLOB_NOSORT, is_fatal, &found);
  if (status != 0 && status != GLOB_NOMATCH) fail("cannot read a folder of {}", pattern);
  return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

// `folder` ends in a slash. Like bash, `**` enters neither links nor hidden folders.
void add_matches(const std::string& folder, const std::string& pattern,
                 std::set<std::string>& paths) {
  const std::size_t stars = ("/" + pattern + "/").find("/**/");
  if (stars == std::string::npos) {
    for (std::string& path : matches_of(escaped(folder) + pattern)) paths.insert(std::move(path));
  } else if (stars > 0) {
    for (const std::string& start : matches_of(escaped(folder) + pattern.substr(0, stars))) {
      if (start.ends_with('/')) add_matches(start, pattern.substr(stars), paths);
    }
  } else {
    add_matches(folder, pattern.size() > 3 ? pattern.substr(3) : "*", paths);
    for (const std::string& inner : matches_of(escaped(folder) + "*")) {
      std::error_code gone;
      if (is_directory(std::filesystem::symlink_status(inner, gone)))
        add_matches(inner + "/", pattern, paths);
    }
  }
  if (paths.size() > kMaxJobsPerFile)
    fail("more paths match than the limit of {} jobs", with_commas(kMaxJobsPerFile));
}

}  // namespace

std::vector<std::string> find_paths(const std::string& pattern, const std::string& folder) {
  const bool is_absolute = pattern.starts_with('/');
  const std::string start = is_absolute ? "/" : folder + (folder.ends_with('/') ? "" : "/");
  std::set<std::string> found;
  add_matches(start, pattern.substr(is_absolute ? 1 : 0), found);

  std::vector<std::string> paths;
  for (const std::string& path : found) {
    if (!path.ends_with("/.") && !path.ends_with("/.."))
      paths.push_back(path.substr(is_absolute ? 0 : start.size()));
  }
  return paths;
}

}  // namespace gpuherd
