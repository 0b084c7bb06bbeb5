#include "gpuherd/jobfile/path_pattern.hpp"

#include <glob.h>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <set>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

using Paths = std::set<std::string>;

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

// Cuts a pattern after each slash outside braces. glob() tries every choice that the braces of one
// step leave, so their number is limited.
std::vector<std::string> steps_of(const std::string& pattern) {
  struct Choices {
    std::uint64_t before_comma = 0;
    std::uint64_t since_comma = 1;
  };
  std::vector<std::string> steps(1);
  std::vector<Choices> open(1);
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    const char letter = pattern[at];
    steps.back() += letter;
    if (letter == '\\' && at + 1 < pattern.size()) {
      steps.back() += pattern[++at];
    } else if (letter == '{') {
      open.emplace_back();
    } else if (letter == ',' && open.size() > 1) {
      open.back() = {open.back().before_comma + open.back().since_comma, 1};
    } else if (letter == '}' && open.size() > 1) {
      const std::uint64_t inner = open.back().before_comma + open.back().since_comma;
      open.pop_back();
      open.back().since_comma *= inner;
    } else if (letter == '/' && open.size() == 1) {
      steps.emplace_back();
      open[0] = {};
    }
    if (open.back().before_comma + open.back().since_comma > kMaxBraceChoices ||
        open.size() > kMaxJsonDepth)
      fail(
          "the braces of this pattern give more than the limit of {} choices; use * or […] for "
          "some",
          with_commas(kMaxBraceChoices));
  }
  if (steps.back() == "**") {
    steps.back() = "**/";
    steps.emplace_back("*");
  }
  std::erase(steps, "");
  if (!steps.empty() && steps.back() == "**/") steps.emplace_back("*");
  return steps;
}

void add_path(Paths& paths, std::string path) {
  paths.insert(std::move(path));
  if (paths.size() > kMaxJobsPerFile)
    fail("more paths match than the limit of {} jobs", with_commas(kMaxJobsPerFile));
}

// Like bash, `**` enters neither links nor hidden folders.
Paths with_all_subfolders(Paths folders) {
  // A subfolder sorts after its parent, so the loop still comes to it.
  for (const std::string& folder : folders) {
    for (const std::string& inner : matches_of(escaped(folder) + "*")) {
      std::error_code gone;
      if (is_directory(std::filesystem::symlink_status(inner, gone)))
        add_path(folders, inner + "/");
    }
  }
  return folders;
}

Paths take_step(const Paths& folders, const std::string& step) {
  Paths found;
  for (const std::string& folder : folders) {
    for (std::string& path : matches_of(escaped(folder) + step)) {
      if (!step.ends_with('/') || path.ends_with('/')) add_path(found, std::move(path));
    }
  }
  return found;
}

// Each `*/..` would multiply the ways to one and the same file.
void refuse_going_back(const std::vector<std::string>& steps) {
  const auto goes_back = [](const std::string& one, const std::string& next) {
    return one.find_first_of("*?[{") != std::string::npos && next == "../";
  };
  const auto first = std::ranges::adjacent_find(steps, goes_back);
  if (first != steps.end() && std::adjacent_find(first + 1, steps.end(), goes_back) != steps.end())
    fail("a pattern may have .. after a wildcard only once; name the folder itself");
}

}  // namespace

std::vector<std::string> find_paths(const std::string& pattern, const std::string& folder) {
  const bool is_absolute = pattern.starts_with('/');
  const std::string start = is_absolute ? "/" : folder + (folder.ends_with('/') ? "" : "/");
  const std::vector<std::string> steps = steps_of(pattern.substr(is_absolute ? 1 : 0));
  refuse_going_back(steps);
  // Step by step, so that a folder is read once however many ways lead to it.
  Paths found{start};
  for (const std::string& step : steps)
    found = step == "**/" ? with_all_subfolders(std::move(found)) : take_step(found, step);

  std::vector<std::string> paths;
  for (const std::string& path : found) {
    if (!path.ends_with("/.") && !path.ends_with("/.."))
      paths.push_back(path.substr(is_absolute ? 0 : start.size()));
  }
  return paths;
}

}  // namespace gpuherd
