#include "gpuherd/model/jobs/input_stamps.hpp"

#include <glob.h>
#include <sys/stat.h>

#include <deque>
#include <filesystem>

#include "gpuherd/common/error.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/python_imports.hpp"
#include "gpuherd/model/jobs/script_words.hpp"

namespace gpuherd {
namespace {

// A smaller file goes by its contents, so that a checkout or a copy does not count as a change.
constexpr std::uint64_t kMostBytesRead = kMiB;

constexpr std::size_t kMostDigests = 4096;
constexpr std::size_t kMostModulePaths = 20'000;
// Stamps go by these numbers. A file has its position, counted from 1.
constexpr std::size_t kShell = 0;
constexpr std::size_t kImportsOfFile = 1000;
constexpr std::size_t kNamedByScript = 1'000'000;  // plus a hash of the name
constexpr std::size_t kMostNamedByScript = 200;
constexpr std::string_view kMade = "made=";
// It was there before, so the job may have read it, and somebody else may have written it.
constexpr std::string_view kMadeAgain = "made=again=";

bool has_words(const std::string& path) {
  return path.ends_with(".py") || is_shell_script(path);
}

std::string time_and_size(const struct stat& status) {
  return fmt::format("{}.{}.{}", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

std::string stamp_of_matches(const std::string& pattern) {
  constexpr std::size_t kMostLookedAt = 256;
  glob_t matches{};
  std::string listing;
  const std::size_t count = glob(pattern.c_str(), 0, nullptr, &matches) == 0 ? matches.gl_pathc : 0;
  for (std::size_t at = 0; at < count; ++at) {
    struct stat status{};
    if (count <= kMostLookedAt) stat(matches.gl_pathv[at], &status);
    listing += file_name_of(matches.gl_pathv[at]) + "/" + time_and_size(status) + "/";
  }
  globfree(&matches);
  return count > 0 ? digest(listing) : "";
}

// Level by level, so that a large data set still goes by the times of its folders.
std::string stamp_of_folder(const std::string& top) {
  constexpr off_t kLargestListed = 64 * kKiB;
  constexpr std::size_t kMostLookedAt = 2048;
  std::string listing;
  std::size_t looked_at = 0;
  for (std::deque<std::string> open{top}; !open.empty() && looked_at < kMostLookedAt;
       open.pop_front()) {
    for (const std::string& name : list_folder(open.front())) {
      if (name.starts_with('.') || name == "__pycache__") continue;
      const std::string path = path_under(open.front(), name);
      struct stat status{};
      if (++looked_at <= kMostLookedAt) stat(path.c_str(), &status);
      listing += name + "/" + time_and_size(status) + "/";
      if (S_ISDIR(status.st_mode) && status.st_size <= kLargestListed) open.push_back(path);
    }
  }
  return listing.empty() ? "" : digest(listing);
}

// As "best.pt" is, and unlike most words of a command.
bool has_ending(const std::string& path) {
  const std::string ending = std::filesystem::path(path).extension();
  return ending.size() > 1 && std::isalpha(static_cast<unsigned char>(ending[1])) != 0;
}

// A script's own folder counts as well as the job's.
void add_files_named(const std::set<std::string>& words, const std::string& script,
                     const std::string& folder, std::map<std::size_t, std::string>& files) {
  for (const std::string& word : words) {
    if (files.size() >= kMostNamedByScript) return;
    if (!has_ending(word)) continue;
    std::string name = word;
    for (const std::string& base : {folder, parent_of(script)}) {
      const std::size_t hash = std::stoul(digest(name).substr(0, 8), nullptr, 16);
      files.try_emplace(kNamedByScript + hash, path_under(base, word));
      name = file_name_of(script) + " " + word;
    }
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
    for (const char* ending : {".py", "/__init__.py"})
      paths.push_back(path_under(base, module + ending));
  }
  return paths;
}

}  // namespace

const InputStamps::Contents* InputStamps::contents_of(const std::string& path) {
  struct stat status{};
  // A stand-in for another host's data can only be written.
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || (status.st_mode & 0444) == 0)
    return nullptr;
  const std::string time = time_and_size(status);
  if (contents_.size() == kMostDigests) contents_.clear();
  Contents& contents = contents_[path];
  if (contents.version == time) return &contents;
  contents = {.version = time, .digest = time};
  if (std::cmp_greater(status.st_size, kMostBytesRead)) return &contents;
  try {
    const std::string text = read_file(path, kMostBytesRead);
    contents.digest = digest(text);
    if (path.ends_with(".py")) {
      contents.imports = imports_in(text);
      contents.words = words_in_python(text).words;
    } else if (is_shell_script(path)) {
      ScriptWords found = words_in_shell(text);
      contents.imports.assign(found.modules.begin(), found.modules.end());
      contents.words = std::move(found.words);
    }
  } catch (const Error&) {
    return &contents;
  }
  return &contents;
}

InputStamps::Stamp InputStamps::stamp_of(const std::string& path, const std::string& own_folder) {
  constexpr off_t kLargestListed = 64 * kKiB;
  if (const Contents* contents = contents_of(path)) return {contents->digest, contents->version};
  std::string listing;
  if (struct stat status{}; stat(path.c_str(), &status) != 0) {
    if (path.find('*') != std::string::npos) listing = stamp_of_matches(path);
  } else if (S_ISDIR(status.st_mode) &&
             !(real_path(own_folder) + "/").starts_with(path_under(real_path(path), ""))) {
    listing = status.st_size > kLargestListed ? time_and_size(status) : stamp_of_folder(path);
  }
  return {listing, listing};
}

// By their contents, since a frozen copy has times of its own.
std::string InputStamps::digest_of_configs(const std::string& folder) {
  constexpr std::size_t kMostLookedAt = 2048;
  std::string digests;
  std::vector paths{folder};
  for (std::size_t at = 0; at < std::min(paths.size(), kMostLookedAt); ++at) {
    const std::string path = paths[at];
    if (const Contents* contents = contents_of(path)) {
      digests += contents->digest;
      continue;
    }
    for (const std::string& name : list_folder(path)) {
      if (!name.starts_with('.') && name != "__pycache__") paths.push_back(path_under(path, name));
    }
  }
  return digests;
}

const InputStamps::Imported& InputStamps::imported_by(const std::string& script,
                                                      const std::string& folder) {
  const auto began = std::chrono::steady_clock::now();
  if (imported_.size() == kMostDigests) imported_.clear();
  Imported& known = imported_[{script, folder}];
  if (began < known.valid_until) return known;

  known = {};
  std::set<std::string> seen{script};
  std::vector open{script};
  const auto follow = [&](const std::string& path) {
    if (const auto [entry, is_new] = seen.insert(std::filesystem::path(path).lexically_normal());
        is_new)
      open.push_back(*entry);
  };
  std::string digests;
  std::vector<std::string> of_configs;
  while (!open.empty() && seen.size() < kMostModulePaths) {
    const std::string path = std::move(open.back());
    open.pop_back();
    const Contents* contents = contents_of(path);
    if (contents == nullptr) continue;
    if (path != script) digests += contents->digest;
    for (const std::string& module : contents->imports)
      std::ranges::for_each(places_of_module(module, path, script, folder), follow);
    for (const std::string& word : contents->words) {
      for (const std::string& base : {folder, parent_of(path)}) {
        if (has_words(word)) follow(path_under(base, word));
        if (is_among(file_name_of(word), {"conf", "config", "configs", "cfg"}))
          of_configs.push_back(path_under(base, word));
      }
    }
    known.words.insert(contents->words.begin(), contents->words.end());
    add_files_named(contents->words, path, folder, known.files);
  }
  for (const std::string& path : of_configs) digests += digest_of_configs(path);
  // Calls may come every few microseconds. A stamp that is too old can only have a job run again.
  const auto now = std::chrono::steady_clock::now();
  known.valid_until = now + (20 * (now - began));
  known.stamp = digest(digests).substr(0, 16);
  return known;
}

bool InputStamps::have_word(const NamedFiles& files, const std::string& word) {
  return std::ranges::any_of(files.paths, [&](const std::string& path) {
    return has_words(path) && imported_by(path, files.folder).words.contains(word);
  });
}

InputStamps::Stamps InputStamps::at_start(const NamedFiles& files) {
  Stamps stamps{{kShell, {files.shell}}};
  for (std::size_t position = 1; position <= files.paths.size(); ++position) {
    const std::string& path = files.paths[position - 1];
    Stamp stamp = stamp_of(path, files.folder);
    if (stamp.digest.empty()) continue;
    stamps[position] = std::move(stamp);
    if (!has_words(path)) continue;
    const Imported& imported = imported_by(path, files.folder);
    stamps[kImportsOfFile + position] = {imported.stamp};
    for (const auto& [number, file] : imported.files)
      (stamps[number] = stamp_of(file, files.folder)).path = file;
  }
  return stamps;
}

std::string InputStamps::at_end(const NamedFiles& files, const Stamps& at_start) {
  std::vector<std::string> entries;
  for (const auto& [number, stamp] : at_start) {
    if (number != kShell && number <= kImportsOfFile) continue;
    const Stamp now = stamp.path.empty() ? stamp : stamp_of(stamp.path, files.folder);
    if (!stamp.digest.empty() && (now.version == stamp.version || is_surely_input(stamp.path))) {
      entries.push_back(fmt::format("{}:{}", number, stamp.digest));
    } else if (now.version != stamp.version) {
      entries.push_back(
          fmt::format("{}:{}{}", number, stamp.digest.empty() ? kMade : kMadeAgain, now.digest));
    }
  }
  for (std::size_t position = 1; position <= files.paths.size(); ++position) {
    const std::string& path = files.paths[position - 1];
    const Stamp now = stamp_of(path, files.folder);
    const auto before = at_start.find(position);
    if (before != at_start.end() &&
        (now.version == before->second.version || is_surely_input(path))) {
      entries.push_back(fmt::format("{}:{}", position, before->second.digest));
    } else if (!now.digest.empty()) {
      entries.push_back(fmt::format("{}:{}{}", position, kMade, now.digest));
    } else if (before == at_start.end() && has_ending(path)) {
      entries.push_back(fmt::format("{}:absent", position));
    }
  }
  return join(entries, ",");
}

void InputStamps::note_run(const JobSpec& job, const std::string& stored) {
  for (const std::string& entry : split(stored, ',')) {
    const std::size_t number = parse_digits(entry.substr(0, entry.find(':'))).value_or(0);
    if (number < kNamedByScript) continue;
    Uses& uses = uses_[number];
    if (entry.find(kMade) == std::string::npos) {
      uses.readers.emplace(base_name(job.name));
    } else if (job.has_dependencies()) {
      uses.later_stages.emplace(base_name(job.name));
      uses.left_by_them.insert(entry.substr(entry.rfind('=') + 1));
    }
  }
}

bool InputStamps::has_named_file_changed(std::string_view sweep, std::size_t number,
                                         const Stamp& now, const std::string& before) {
  const Uses& uses = uses_[number];
  // Settings that its like have only read were edited while it ran.
  if (before.starts_with(kMadeAgain) && now.path.ends_with(".json") && uses.readers.contains(sweep))
    return true;
  // All jobs of a script write the files that it names.
  if (before.starts_with(kMade)) return false;
  // Or else two stages would outdate each other for ever.
  if (uses.left_by_them.contains(now.digest) && !uses.later_stages.contains(sweep)) return false;
  return now.digest != before;
}

bool InputStamps::have_changed(const JobSpec& job, const std::string& stored,
                               const std::set<std::string>& shared) {
  if (stored.empty()) return false;
  const NamedFiles files = files_named_by(job);
  const Stamps now = at_start(files);
  return std::ranges::any_of(split(stored, ','), [&](const std::string& entry) {
    const std::size_t colon = entry.find(':');
    const std::size_t number = parse_digits(entry.substr(0, colon)).value_or(SIZE_MAX);
    const std::string before = entry.substr(colon + 1);
    const auto stamp = now.find(number);
    const bool is_there = stamp != now.end() && !stamp->second.digest.empty();
    // An input that has been cleared away does not make the output wrong.
    if (!is_there) return before.starts_with(kMade);
    if (number >= kNamedByScript)
      return has_named_file_changed(base_name(job.name), number, stamp->second, before);
    if (!before.starts_with(kMade)) return stamp->second.digest != before;
    return stamp->second.digest != before.substr(kMade.size()) &&
           !shared.contains(files.paths.at(number - 1));
  });
}

}  // namespace gpuherd
