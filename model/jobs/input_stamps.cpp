#include "gpuherd/model/jobs/input_stamps.hpp"

#include <glob.h>
#include <sys/stat.h>

#include <deque>
#include <filesystem>

#include <fmt/core.h>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

// Stamps go by these numbers. A file has its position, counted from 1.
constexpr std::size_t kShell = 0;
constexpr std::size_t kImportsOfFile = 1000;
constexpr std::size_t kNamedByScript = 1'000'000;  // plus a hash of the name
constexpr std::string_view kMade = "made=";
// It was there before, so the job may have read it, and somebody else may have written it.
constexpr std::string_view kMadeAgain = "made=again=";
constexpr std::string_view kChangedAfterRead = "made=again=read=";

struct Entry {
  std::size_t number = 0;
  std::string text;

  [[nodiscard]] bool is_made_from_nothing() const {
    return text.starts_with(kMade) && !text.starts_with(kMadeAgain);
  }
  [[nodiscard]] std::string digest() const { return text.substr(text.rfind('=') + 1); }
};

std::vector<Entry> entries_of(const std::string& stored) {
  std::vector<Entry> entries;
  if (stored.empty()) return entries;
  for (const std::string& entry : split(stored, ',')) {
    const std::size_t colon = entry.find(':');
    entries.push_back(
        {parse_digits(entry.substr(0, colon)).value_or(SIZE_MAX), entry.substr(colon + 1)});
  }
  return entries;
}

std::string entry_for_change(std::size_t number, const InputStamps::Stamp& before,
                             const InputStamps::Stamp& now) {
  std::string_view mark = before.digest.empty() ? kMade : kMadeAgain;
  // A folder that a script names has no digest of its files.
  if (before.may_be_edited && (now.digest != before.digest || before.path.ends_with('/')))
    mark = kChangedAfterRead;
  return fmt::format("{}:{}{}", number, mark, now.digest);
}

// The job's own folder, and those above it, are full of other things.
bool holds_folder(const std::string& path, const std::string& own_folder) {
  std::error_code absent;
  return std::filesystem::is_directory(path, absent) &&
         (real_path(own_folder) + "/").starts_with(path_under(real_path(path), ""));
}

// For a pattern, that is the folder of its matches.
std::string without_pattern(const std::string& path) {
  const std::size_t star = path.find('*');
  return star == std::string::npos ? path : path.substr(0, path.rfind('/', star) + 1);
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

}  // namespace

InputStamps::Stamp InputStamps::stamp_of(const std::string& path, const std::string& own_folder) {
  constexpr off_t kLargestListed = 64 * kKiB;
  if (const Scripts::Contents* contents = scripts_.contents_of(path))
    return {contents->digest, contents->version};
  std::string listing;
  if (struct stat status{}; stat(path.c_str(), &status) != 0) {
    if (path.find('*') != std::string::npos) listing = stamp_of_matches(path);
  } else if (S_ISDIR(status.st_mode) && !holds_folder(path, own_folder)) {
    listing = status.st_size > kLargestListed ? time_and_size(status) : stamp_of_folder(path);
  }
  return {listing, listing};
}

// A folder only has to be there, if the job has added to it. PossibleInputs looks into it.
InputStamps::Stamp InputStamps::stamp_of_spelled_out(const std::string& path,
                                                     const std::string& own_folder) {
  Stamp stamp;
  if (!path.ends_with('/')) {
    stamp = stamp_of(path, own_folder);
  } else if (struct stat status{}; stat(path.c_str(), &status) == 0) {
    stamp = {.digest = "folder", .version = time_and_size(status)};
  }
  stamp.path = path;
  return stamp;
}

bool InputStamps::have_word(const NamedFiles& files, const std::string& word) {
  return std::ranges::any_of(files.paths, [&](const std::string& path) {
    return Scripts::is_followed(path) &&
           scripts_.reach_of(path, files.folder).words.words.contains(word);
  });
}

InputStamps::Stamps InputStamps::at_start(const NamedFiles& files) {
  Stamps stamps{{kShell, {files.shell}}};
  for (std::size_t position = 1; position <= files.paths.size(); ++position) {
    const std::string& path = files.paths[position - 1];
    Stamp stamp = stamp_of(path, files.folder);
    if (stamp.digest.empty()) continue;
    stamps[position] = std::move(stamp);
    if (!Scripts::is_followed(path)) continue;
    const Scripts::Reach& reach = scripts_.reach_of(path, files.folder);
    stamps[kImportsOfFile + position] = {reach.digest};
    for (const auto& [hash, file] : reach.files)
      stamps[kNamedByScript + hash] = stamp_of_spelled_out(file, files.folder);
  }
  return stamps;
}

std::map<std::size_t, std::string> InputStamps::paths_there(const NamedFiles& files,
                                                            const Stamps& at_start) {
  std::map<std::size_t, std::string> paths;
  for (const auto& [number, stamp] : at_start) {
    const bool has_position = number != kShell && number <= files.paths.size();
    std::string path = without_pattern(has_position ? files.paths[number - 1] : stamp.path);
    if (!path.empty() && !stamp.digest.empty() && !holds_folder(path, files.folder))
      paths[number] = std::move(path);
  }
  return paths;
}

std::string InputStamps::at_end(const NamedFiles& files, const Stamps& at_start) {
  std::vector<std::string> entries;
  for (const auto& [number, stamp] : at_start) {
    if (number != kShell && number <= kImportsOfFile) continue;
    const Stamp now = stamp.path.empty() ? stamp : stamp_of_spelled_out(stamp.path, files.folder);
    const bool has_changed = now.version != stamp.version || stamp.may_be_edited;
    if (!stamp.digest.empty() && (!has_changed || is_surely_input(stamp.path))) {
      entries.push_back(fmt::format("{}:{}", number, stamp.digest));
    } else if (has_changed) {
      entries.push_back(entry_for_change(number, stamp, now));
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
      entries.push_back(
          entry_for_change(position, before != at_start.end() ? before->second : Stamp{}, now));
    } else if (before == at_start.end() && has_ending(path)) {
      entries.push_back(fmt::format("{}:absent", position));
    }
  }
  return join(entries, ",");
}

void InputStamps::note_run(const JobSpec& job, const std::string& stored) {
  const std::string sweep(base_name(job.name));
  for (const Entry& entry : entries_of(stored)) {
    Uses& uses = uses_[entry.number];
    if (!entry.text.starts_with(kMade)) {
      uses.readers.insert(sweep);
      continue;
    }
    uses.changed_to[sweep].insert(entry.digest());
    if (!job.has_dependencies()) continue;
    uses.later_stages.insert(sweep);
    uses.left_by_them.insert(entry.digest());
  }
}

void InputStamps::note_attempt(const JobSpec& job, const std::string& stored) {
  for (const Entry& entry : entries_of(stored)) {
    if (entry.is_made_from_nothing()) uses_[entry.number].makers.emplace(base_name(job.name));
  }
}

std::vector<std::string> InputStamps::possibly_edited(const JobSpec& job,
                                                      const std::string& stored) {
  const std::string sweep(base_name(job.name));
  std::vector<std::string> paths;
  if (!std::holds_alternative<CommandWork>(job.work)) return paths;
  for (const Entry& entry : entries_of(stored)) {
    if (!entry.text.starts_with(kChangedAfterRead)) continue;
    Uses& uses = uses_[entry.number];
    const bool do_all_write = !uses.readers.contains(sweep) && uses.changed_to[sweep].size() > 1;
    if (do_all_write || uses.makers.contains(sweep)) continue;
    const NamedFiles files = files_named_by(job);
    auto found = paths_there(files, at_start(files)).extract(entry.number);
    if (found && !appends_to(job, found.mapped())) paths.push_back(std::move(found.mapped()));
  }
  return paths;
}

// Then it was somebody else who read it, as with `tail`.
bool InputStamps::appends_to(const JobSpec& job, const std::string& path) {
  const NamedFiles files = files_named_by(job);
  std::set<std::string> names;
  for (const std::string& word : std::get<CommandWork>(job.work).arguments)
    names.merge(words_in_shell(word).added_to);
  for (const std::string& script : files.paths) {
    if (!Scripts::is_followed(script)) continue;
    const std::set<std::string>& own = scripts_.reach_of(script, files.folder).words.added_to;
    names.insert(own.begin(), own.end());
  }
  return std::ranges::any_of(names, [&](const std::string& name) {
    return real_path(path_under(files.folder, name)) == real_path(path);
  });
}

// Its like have only read them.
bool InputStamps::were_settings_edited(std::string_view sweep, std::size_t number,
                                       const std::string& path, const std::string& before) {
  return before.starts_with(kMadeAgain) && path.ends_with(".json") &&
         uses_[number].readers.contains(sweep);
}

bool InputStamps::has_named_file_changed(std::string_view sweep, std::size_t number,
                                         const Stamp& now, const std::string& before) {
  if (were_settings_edited(sweep, number, now.path, before)) return true;
  const Uses& uses = uses_[number];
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
  return std::ranges::any_of(entries_of(stored), [&](const Entry& entry) {
    const auto& [number, before] = entry;
    const auto stamp = now.find(number);
    const bool is_there = stamp != now.end() && !stamp->second.digest.empty();
    // An input that has been cleared away does not make the output wrong.
    if (!is_there) return before.starts_with(kMade);
    if (number >= kNamedByScript)
      return has_named_file_changed(base_name(job.name), number, stamp->second, before);
    if (!before.starts_with(kMade)) return stamp->second.digest != before;
    const std::string& path = files.paths.at(number - 1);
    return shared.contains(path) ? were_settings_edited(base_name(job.name), number, path, before)
                                 : stamp->second.digest != entry.digest();
  });
}

}  // namespace gpuherd
