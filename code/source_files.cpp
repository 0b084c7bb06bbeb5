#include "gpuherd/code/source_files.hpp"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>

#include "gpuherd/code/git.hpp"
#include "gpuherd/code/moving.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

constexpr std::uint64_t kMaxCodeBytes = 256 * kMiB;
constexpr std::size_t kMaxCodeFiles = 50'000;
constexpr std::size_t kMostWalked = 1'000'000;

std::string_view name_in(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

std::string_view ending_of(std::string_view path) {
  const std::string_view name = name_in(path);
  return name.substr(std::min(name.rfind('.'), name.size()));
}

std::string folder_of(const std::string& path) {
  return path.substr(0, std::max<std::size_t>(path.rfind('/') + 1, 1) - 1);
}

// Such a file does not make a folder of data one of code.
bool only_marks_its_folder(std::string_view path) {
  return is_among(name_in(path), {".gitkeep", ".keep", ".gitignore", ".gitattributes", "README",
                                  "README.md", "README.txt", "README.rst"});
}

struct Listing {
  std::vector<std::string> tracked;
  std::vector<std::string> untracked;
};

// Tells the folders that hold other people's code, or a tool's own files.
class ForeignFolders {
 public:
  ForeignFolders(std::string root, std::string own)
      : root_(std::move(root)), own_(std::move(own)) {}

  bool has(const std::string& folder) {
    if (folder.empty()) return false;
    if (const auto known = known_.find(folder); known != known_.end()) return known->second;
    const std::string path = path_under(root_, folder);
    const std::string_view name = name_in(folder);
    return known_[folder] = has(folder_of(folder)) || name.starts_with('.') || path == own_ ||
                            is_among(name, {"__pycache__", "node_modules", "site-packages"}) ||
                            file_exists(path + "/pyvenv.cfg") || file_exists(path + "/conda-meta");
  }

 private:
  std::string root_;
  std::string own_;
  std::map<std::string, bool> known_;
};

// Submodules and clones within the project are asked too. `under` is "" or ends in a slash.
void ask_git(const std::string& root, const std::string& under, Listing& listing,
             SourceFiles& sources, ForeignFolders& foreign) {
  constexpr std::string_view kCommit = "# branch.oid ";
  constexpr std::string_view kSubmoduleMode = "160000";
  const std::string folder = root + "/" + under;
  std::set<std::string> inner;
  for (const std::string& entry :
       split_at_zeros(run_tool(git_in_project(folder, {"ls-files", "-z", "--stage"})))) {
    const std::string path = under + entry.substr(entry.find('\t') + 1);
    if (entry.starts_with(kSubmoduleMode)) {
      inner.insert(path + "/");
    } else {
      listing.tracked.push_back(path);
    }
  }
  for (const std::string& entry : split_at_zeros(run_tool(git_in_project(
           folder, {"status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind",
                    "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty"})))) {
    if (entry.starts_with("? ")) {
      const std::string& path = listing.untracked.emplace_back(under + entry.substr(2));
      if (path.ends_with('/') && !foreign.has(folder_of(path)))
        sources.has_changes |= inner.insert(path).second;
    } else if (!entry.starts_with('#')) {
      sources.has_changes = true;
    } else if (under.empty() && entry.starts_with(kCommit) && !entry.ends_with("(initial)")) {
      sources.commit = entry.substr(kCommit.size());
    }
  }
  for (const std::string& path : inner) {
    if (file_exists(path_under(root, path + ".git")))
      ask_git(root, path, listing, sources, foreign);
  }
}

Listing walk(const std::string& root, ForeignFolders& foreign) try {
  Listing listing;
  std::size_t seen = 0;
  for (std::filesystem::recursive_directory_iterator entry(
           root, std::filesystem::directory_options::skip_permission_denied);
       entry != std::filesystem::recursive_directory_iterator(); ++entry) {
    if (++seen > kMostWalked)
      fail("{} has over {} files; make it a git repository that ignores its data", root,
           with_commas(kMostWalked));
    std::string path = entry->path().lexically_relative(root);
    if (entry->is_symlink() || !entry->is_directory()) {
      listing.untracked.push_back(std::move(path));
    } else if (foreign.has(path)) {
      entry.disable_recursion_pending();
    }
  }
  return listing;
} catch (const std::filesystem::filesystem_error& error) {
  fail("cannot read {}: {}", root, error.code().message());
}

// Trainers write files like these too, but among their other outputs, and seldom as JSON alone.
class ConfigFolders {
 public:
  explicit ConfigFolders(const Listing& listing) {
    for (const std::string& path : listing.tracked) {
      if (!only_marks_its_folder(path)) with_code_.insert(folder_of(path));
    }
    for (const std::string& path : listing.untracked) {
      if (is_source(path)) {
        with_code_.insert(folder_of(path));
      } else if (!is_config(path) && ending_of(path) != ".md" && !name_in(path).starts_with('.')) {
        with_others_.insert(folder_of(path));
        // As in version_0/checkpoints, which leaves a run's settings alone in its folder.
        if (const std::string run = folder_of(folder_of(path)); is_numbered(run))
          with_others_.insert(run);
      }
    }
  }

  [[nodiscard]] bool counts(const std::string& config, bool is_named) const {
    const std::string folder = folder_of(config);
    const auto is_for_configs = [](const std::string& name) {
      return name.starts_with("conf") || name.starts_with("cfg");
    };
    return with_code_.contains(folder) || std::ranges::any_of(split(folder, '/'), is_for_configs) ||
           (ending_of(config) == ".json" ? is_named && !with_others_.contains(folder)
                                         : is_named || !with_others_.contains(folder));
  }

 private:
  std::set<std::string> with_code_{""};
  std::set<std::string> with_others_;
};

bool is_script(const std::string& path) {
  std::string start(2, '\0');
  return ending_of(path).empty() && access(path.c_str(), X_OK) == 0 &&
         std::filesystem::is_regular_file(path) && std::ifstream(path).read(start.data(), 2) &&
         start == "#!";
}

// Nothing for a file that is missing, or too large to be code.
std::optional<std::uint64_t> size_as_code(const std::string& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0 || (!S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode)))
    return std::nullopt;
  const std::uint64_t size = status.st_size;
  return size <= (is_source(path) ? kMaxSourceBytes : kMaxOtherBytes) ? std::optional(size)
                                                                      : std::nullopt;
}

}  // namespace

bool is_source(std::string_view path) {
  return is_among(name_in(path), {"Makefile", "Snakefile", "CMakeLists.txt", "Dockerfile"}) ||
         is_among(ending_of(path),
                  {".py",  ".pyi", ".pyx", ".ipynb", ".sh",   ".bash",  ".zsh", ".sbatch", ".slurm",
                   ".c",   ".cc",  ".cpp", ".cxx",   ".h",    ".hpp",   ".cu",  ".cuh",    ".cl",
                   ".hip", ".f90", ".jl",  ".R",     ".r",    ".m",     ".lua", ".pl",     ".rb",
                   ".rs",  ".go",  ".js",  ".ts",    ".java", ".scala", ".smk", ".cmake",  ".sql"});
}

bool is_config(std::string_view path) {
  return is_among(ending_of(path),
                  {".yaml", ".yml", ".toml", ".json", ".jsonnet", ".ini", ".cfg", ".conf", ".gin"});
}

std::optional<std::string> find_work_tree(const std::string& folder) {
  for (std::string root = real_path(folder); root != "/"; root = parent_of(root)) {
    if (file_exists(root + "/.git")) return root;
  }
  return std::nullopt;
}

SourceFiles list_sources(const std::string& root, const std::string& own,
                         const std::set<std::string>& named) {
  SourceFiles sources{.folders = {""}};
  ForeignFolders foreign(root, real_path(own));
  Listing listing;
  if (file_exists(root + "/.git")) {
    ask_git(root, "", listing, sources, foreign);
  } else {
    listing = walk(root, foreign);
  }
  std::erase_if(listing.untracked,
                [&](const std::string& path) { return foreign.has(folder_of(path)); });

  std::uint64_t bytes = 0;
  const auto add = [&](const std::string& path) {
    const std::optional<std::uint64_t> size = size_as_code(path_under(root, path));
    if (!size) return false;
    // A tracked folder may have been replaced by a link to where the data is.
    if (const std::string folder = folder_of(path);
        !sources.folders.contains(folder) &&
        real_path(path_under(root, folder)) != path_under(root, folder))
      return false;
    sources.files.insert(path);
    bytes += *size;
    if (bytes > kMaxCodeBytes || sources.files.size() > kMaxCodeFiles)
      fail("the code in {} is over the limit of {} files and {}", root, with_commas(kMaxCodeFiles),
           format_size(kMaxCodeBytes));
    for (std::string folder = folder_of(path); sources.folders.insert(folder).second;)
      folder = folder_of(folder);
    return true;
  };
  std::vector<std::string> signs;
  for (const std::string& path : listing.tracked) {
    if (only_marks_its_folder(path)) {
      signs.push_back(path);
    } else {
      add(path);
    }
  }
  const ConfigFolders configs(listing);
  for (const std::string& path : listing.untracked) {
    if ((is_source(path) || is_script(path_under(root, path))) && add(path))
      sources.has_changes = true;
    if (is_config(path) && configs.counts(path, named.contains(path_under(root, path))) &&
        add(path))
      sources.new_configs.insert(path);
  }
  for (const std::string& path : signs) {
    if (sources.folders.contains(folder_of(path))) add(path);
  }
  return sources;
}

}  // namespace gpuherd
