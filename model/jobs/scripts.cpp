#include "gpuherd/model/jobs/scripts.hpp"

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <utility>

#include <fmt/core.h>

#include "gpuherd/common/error.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/python_imports.hpp"

namespace gpuherd {
namespace {

// A smaller file goes by its contents, so that a checkout or a copy does not count as a change.
constexpr std::uint64_t kMostBytesRead = kMiB;
constexpr std::size_t kMostRemembered = 4096;
constexpr std::size_t kMostPathsTried = 20'000;

// A script's own folder counts as well as the job's.
void add_files_named(const ScriptWords& words, const std::string& script, const std::string& folder,
                     std::map<std::size_t, std::string>& files) {
  constexpr std::size_t kMost = 200;
  const auto add = [&](const std::string& word) {
    for (const auto& [base, name] :
         {std::pair(folder, word),
          std::pair(parent_of(script), file_name_of(script) + " " + word)}) {
      // Settings are full of dotted names, and seldom name an output.
      if (files.size() < kMost &&
          (!is_settings_file(script) || file_exists(path_under(base, word))))
        files.try_emplace(std::stoul(digest(name).substr(0, 8), nullptr, 16),
                          path_under(base, word));
    }
  };
  for (const std::string& word : words.words) {
    if (has_ending(word) || file_name_of(word) == ".env") add(word);
  }
  for (const std::string& word : words.folders) {
    if (!word.starts_with('-')) add(word + "/");
  }
}

std::set<std::string> paths_under(const std::string& folder) {
  constexpr std::size_t kMostLookedAt = 2048;
  std::set<std::string> found;
  std::vector paths{folder};
  for (std::size_t at = 0; at < std::min(paths.size(), kMostLookedAt); ++at) {
    const std::string path = paths[at];
    found.insert(std::filesystem::path(path).lexically_normal());
    for (const std::string& name : list_folder(path)) {
      if (!name.starts_with('.') && name != "__pycache__") paths.push_back(path_under(path, name));
    }
  }
  return found;
}

// A folder without modules holds data, or outputs.
void add_modules_under(const std::string& folder, int depth, std::vector<std::string>& paths) {
  constexpr int kDeepest = 4;
  const std::vector<std::string> names = list_folder(folder);
  const auto is_module = [](const std::string& name) { return name.ends_with(".py"); };
  if (depth > kDeepest || std::ranges::none_of(names, is_module)) return;
  for (const std::string& name : names) {
    if (is_module(name)) paths.push_back(path_under(folder, name));
    if (name.find('.') == std::string::npos)
      add_modules_under(path_under(folder, name), depth + 1, paths);
  }
}

// Where Python may find a module that `importer` names, in a job of that script and folder.
std::vector<std::string> places_of_module(const std::string& module, const std::string& importer,
                                          const std::string& script, const std::string& folder) {
  const std::vector bases =
      module.starts_with('.')
          ? std::vector{parent_of(importer)}
          : std::vector{parent_of(script), parent_of(importer), folder, folder + "/src"};
  std::vector<std::string> paths;
  for (const std::string& base : bases) {
    if (module.ends_with('*')) {
      add_modules_under(path_under(base, module.substr(0, module.size() - 1)), 0, paths);
      continue;
    }
    for (const char* ending : {".py", "/__init__.py"})
      paths.push_back(path_under(base, module + ending));
  }
  return paths;
}

// The files in folders of configs are added to `configs` too.
std::vector<std::string> paths_after(const std::string& path, const ScriptWords& words,
                                     const std::string& script, const std::string& folder,
                                     std::set<std::string>& configs,
                                     std::vector<std::string>& guesses) {
  std::vector<std::string> paths;
  for (const std::string& module : words.modules) {
    std::ranges::move(places_of_module(module, path, script, folder),
                      std::back_inserter(module.ends_with('*') ? guesses : paths));
  }
  std::set<std::string> found;
  for (const std::string& word : words.words) {
    for (const std::string& base : {folder, parent_of(path)}) {
      if (Scripts::is_followed(word)) paths.push_back(path_under(base, word));
      if (!is_settings_file(path) && is_folder_of_settings(word))
        found.merge(paths_under(path_under(base, word)));
    }
  }
  paths.insert(paths.end(), found.begin(), found.end());
  configs.merge(found);
  return paths;
}

}  // namespace

std::string time_and_size(const struct stat& status) {
  return fmt::format("{}.{}.{}", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

bool Scripts::is_followed(std::string_view path) {
  return path.ends_with(".py") || is_shell_script(path) || is_settings_file(path);
}

const Scripts::Contents* Scripts::contents_of(const std::string& path) {
  struct stat status{};
  // A stand-in for another host's data can only be written.
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || (status.st_mode & 0444) == 0)
    return nullptr;
  const std::string time = time_and_size(status);
  if (contents_.size() == kMostRemembered) contents_.clear();
  Contents& contents = contents_[path];
  if (contents.version == time) return &contents;
  contents = {.version = time, .digest = time};
  if (std::cmp_greater(status.st_size, kMostBytesRead)) return &contents;
  try {
    const std::string text = read_file(path, kMostBytesRead);
    contents.digest = digest(text);
    if (path.ends_with(".py")) {
      contents.words = words_in_python(text);
      for (std::string& module : imports_in(text)) contents.words.modules.insert(std::move(module));
    } else if (is_followed(path)) {
      contents.words = words_in_shell(text);
    }
  } catch (const Error&) {
    return &contents;
  }
  return &contents;
}

Scripts::Reach Scripts::follow(const std::string& script, const std::string& folder) {
  Reach reach;
  std::set<std::string> tried{script};
  std::set<std::string> configs;
  std::map<std::string, std::string> digests;
  std::vector open{script};
  std::vector<std::string> guesses;
  const auto try_all = [&](const std::vector<std::string>& paths) {
    for (const std::string& path : paths) {
      const auto [entry, is_new] = tried.insert(std::filesystem::path(path).lexically_normal());
      if (is_new) open.push_back(*entry);
    }
  };
  for (bool is_guessing = false; tried.size() < kMostPathsTried;) {
    if (open.empty()) {
      is_guessing = true;
      try_all(std::exchange(guesses, {}));
    }
    if (open.empty()) break;
    const std::string path = std::move(open.back());
    open.pop_back();
    const Contents* contents = contents_of(path);
    if (contents == nullptr) continue;
    digests[path] = contents->digest;
    const ScriptWords& words = contents->words;
    try_all(paths_after(path, words, script, folder, configs, guesses));
    reach.words.words.insert(words.words.begin(), words.words.end());
    reach.words.patterns.insert(words.patterns.begin(), words.patterns.end());
    add_files_named(words, path, folder, reach.files);
    if (is_guessing) {
      reach.guessed.insert(path);
    } else {
      reach.words.added_to.insert(words.added_to.begin(), words.added_to.end());
    }
  }
  // In an order that is the same in a frozen copy, which has other paths.
  std::set<std::string> code;
  for (const auto& [path, own] : digests) {
    reach.paths.insert(path);
    // Elsewhere a job may have written it, which the stamp of that file tells.
    if (path != script && (!is_settings_file(path) || configs.contains(path)))
      code.insert(file_name_of(path) + own);
  }
  reach.digest = digest(join({code.begin(), code.end()}, "")).substr(0, 16);
  return reach;
}

const Scripts::Reach& Scripts::reach_of(const std::string& script, const std::string& folder) {
  if (known_.size() == kMostRemembered) known_.clear();
  Known& known = known_[{script, folder}];
  if (std::chrono::steady_clock::now() < known.valid_until) return known.reach;
  const std::clock_t began = std::clock();
  known.reach = follow(script, folder);
  // Calls may come every few microseconds. A stamp that is too old can only have a job run again.
  const std::chrono::duration<std::clock_t, std::ratio<1, CLOCKS_PER_SEC>> cost(std::clock() -
                                                                                began);
  known.valid_until = std::chrono::steady_clock::now() + (20 * cost);
  return known.reach;
}

}  // namespace gpuherd
