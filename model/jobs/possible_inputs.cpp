#include "gpuherd/model/jobs/possible_inputs.hpp"

#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>

#include <filesystem>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/file_lists.hpp"
#include "gpuherd/model/jobs/named_files.hpp"

namespace gpuherd {
namespace {

// File times come from a clock that lags by up to this many microseconds.
constexpr std::int64_t kFileClockLag = 10'000;

std::string plain_path(const std::string& path) {
  std::string plain = std::filesystem::path(path).lexically_normal();
  if (plain.size() > 1 && plain.ends_with('/')) plain.pop_back();
  return plain;
}

std::vector<std::string> matches_of(const std::string& folder, const std::string& pattern) {
  std::string escaped;
  for (const char letter : folder) escaped += letter == '/' ? "/" : std::string{'\\', letter};
  glob_t matches{};
  std::vector<std::string> paths;
  if (glob(path_under(escaped, pattern).c_str(), GLOB_NOSORT, nullptr, &matches) == 0)
    paths.assign(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  globfree(&matches);
  return paths;
}

// 0 where the file system does not keep it.
std::int64_t made_at(const std::string& path) {
  struct statx status{};
  statx(AT_FDCWD, path.c_str(), 0, STATX_BTIME, &status);
  return microseconds_of({status.stx_btime.tv_sec, status.stx_btime.tv_nsec});
}

// Scripts name these for other reasons, and there is always news in them.
bool is_no_data(const std::string& path, const std::string& own_folder) {
  const std::string top = path.substr(0, path.find('/', 1));
  const bool is_own = path.starts_with(own_folder + "/");
  return (own_folder + "/").starts_with(path_under(path, "")) ||
         (!is_own && (is_among(top, {"/dev", "/etc", "/proc", "/run", "/sys", "/usr", "/var"}) ||
                      path == "/tmp"));
}

// A pattern or a folder takes these in by chance.
bool is_bystander(const std::string& path) {
  const std::string name = file_name_of(path);
  return name.starts_with("requirements") || name.starts_with("README") ||
         name.starts_with("slurm-");
}

void add_matches(const std::string& base, const std::string& pattern,
                 std::set<std::string>& paths) {
  // Its folder shows whether another match has gone, unless that is everybody's, as /scratch is.
  const bool is_near_root =
      pattern.starts_with('/') && std::ranges::count(pattern, '/') <= 2 && !has_ending(pattern);
  const bool has_folder = pattern.find('/') < pattern.find('*') && !is_near_root;
  for (const std::string& path : matches_of(base, pattern)) {
    if (!is_bystander(path) || pattern.ends_with(".out")) paths.insert(plain_path(path));
    if (has_folder) paths.insert(plain_path(parent_of(path)));
  }
}

}  // namespace

PossibleInputs::PossibleInputs(const std::vector<JobSpec>& jobs,
                               const std::vector<std::string>& assumed_old)
    : jobs_(jobs) {
  for (const std::string& pattern : assumed_old)
    assumed_old_.push_back(plain_path(path_under(current_folder(), pattern)));
}

void PossibleInputs::note_run(std::int64_t started_at, std::int64_t ended_at) {
  std::int64_t start = started_at - kFileClockLag;
  auto next = runs_.upper_bound(start);
  if (next != runs_.begin() && std::prev(next)->second >= start) start = (--next)->first;
  for (; next != runs_.end() && next->first <= ended_at; next = runs_.erase(next))
    ended_at = std::max(ended_at, next->second);
  runs_[start] = ended_at;
}

bool PossibleInputs::is_during_run(std::int64_t time) const {
  const auto next = runs_.upper_bound(time);
  return next != runs_.begin() && time <= std::prev(next)->second;
}

bool PossibleInputs::is_assumed_old(const std::string& path) const {
  return std::ranges::any_of(assumed_old_, [&](const std::string& pattern) {
    return pattern == path || fnmatch(pattern.c_str(), path.c_str(), FNM_LEADING_DIR) == 0;
  });
}

void PossibleInputs::look_at(const std::string& path, Search& search) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || named_->contains(path) || search.stamped.contains(path) ||
      is_assumed_old(path))
    return;
  if (S_ISDIR(status.st_mode)) return look_into(path, status, search);
  // What a snapshot has written on another host comes back after its end.
  if (search.is_linked_by_snapshots && is_during_run(microseconds_of(status.st_mtim))) return;
  // A file that was moved or copied there may keep its time of writing.
  const std::int64_t arrived_at =
      search.is_linked_by_snapshots ? made_at(path) : microseconds_of(status.st_ctim);
  for (const std::int64_t time : {microseconds_of(status.st_mtim), arrived_at}) {
    if (S_ISREG(status.st_mode) && time <= microseconds_of(status.st_ctim) && !is_during_run(time))
      search.latest = std::max(search.latest, Change{time, path});
  }
}

void PossibleInputs::look_into(const std::string& folder, const struct stat& status,
                               Search& search) {
  if (!search.folders_seen.emplace(status.st_dev, status.st_ino).second ||
      file_exists(folder + "/pyvenv.cfg"))
    return;
  const std::int64_t changed_at = microseconds_of(status.st_mtim);
  bool has_lost_one = !is_during_run(changed_at);
  // What else is put into a folder that the jobs have made is no input of theirs.
  const bool is_output = is_during_run(made_at(folder));
  for (const std::string& name : list_folder(folder)) {
    const std::string path = path_under(folder, name);
    struct stat entry{};
    if (lstat(path.c_str(), &entry) != 0) continue;
    // Editors make and remove files beside those that they show.
    const bool is_code = name.ends_with(".py") || is_shell_script(name);
    if (is_code || search.stamped.contains(path) || microseconds_of(entry.st_ctim) >= changed_at)
      has_lost_one = false;
    if (!is_code && !name.starts_with('.') && name != "__pycache__" && !is_bystander(path) &&
        (!is_output || S_ISDIR(entry.st_mode)))
      look_at(path, search);
  }
  if (has_lost_one) search.latest = std::max(search.latest, Change{changed_at, folder, true});
}

void PossibleInputs::look_at_listed(const std::string& manifest, const CommandWork& work,
                                    Search& search) {
  for (const std::string& path : files_listed_in(manifest, work.folder))
    look_at(plain_path(path), search);
}

PossibleInputs::Change PossibleInputs::latest_change(const std::string& named,
                                                     const CommandWork& work) {
  if (!named_) {
    named_.emplace();
    for (const JobSpec& job : jobs_) {
      for (const std::string& path : files_named_by(job).paths) named_->insert(plain_path(path));
    }
  }
  Search search{.is_linked_by_snapshots = work.snapshot.value_or(false)};
  if (Scripts::is_followed(named)) {
    look_at_spelled_out(named, work, search);
  } else {
    look_at_listed(named, work, search);
  }
  return search.latest;
}

void PossibleInputs::look_at_spelled_out(const std::string& script, const CommandWork& work,
                                         Search& search) {
  const Scripts::Reach& reach = scripts_.reach_of(script, work.folder);
  search.stamped = reach.paths;
  for (const auto& [hash, path] : reach.files) {
    if (!path.ends_with('/')) search.stamped.insert(plain_path(path));
  }
  for (const auto& [hash, path] : reach.files) look_at_listed(path, work, search);
  std::set<std::string> paths;
  for (const std::string& base : std::set{work.folder, parent_of(script)}) {
    for (const std::string& word : reach.words.words)
      paths.insert(plain_path(path_under(base, word)));
    for (const std::string& pattern : reach.words.patterns) add_matches(base, pattern, paths);
  }
  for (const std::string& path : paths) {
    if (!is_no_data(path, work.folder) && !file_name_of(path).starts_with('.'))
      look_at(path, search);
  }
}

void PossibleInputs::refuse_if_changed(const JobSpec& job, std::int64_t started_at) {
  const auto* work = std::get_if<CommandWork>(&job.work);
  if (work == nullptr) return;
  for (const std::string& named : files_named_by(job).paths) {
    const auto [known, is_new] = latest_.try_emplace({named, work->folder});
    if (is_new) known->second = latest_change(named, *work);
    const Change& change = known->second;
    if (change.at <= started_at) continue;
    const std::string path =
        std::filesystem::path(change.path).lexically_proximate(current_folder());
    fail(
        "{} since {} ran, which may have used that through {}. Run all jobs again without "
        "--resume, or keep those that are done with --assume-old {}",
        change.is_removal ? "something was removed from " + path : path + " has changed", job.name,
        file_name_of(named), shell_line({path}));
  }
}

void PossibleInputs::refuse_if_edited(const JobSpec& job,
                                      const std::vector<std::string>& paths) const {
  for (const std::string& path : paths) {
    if (is_assumed_old(plain_path(path))) continue;
    const std::string shown = std::filesystem::path(path).lexically_proximate(current_folder());
    fail(
        "{} changed while {} ran, after it had been read. If you edited it, run all jobs again "
        "without --resume; if the job wrote it, keep what is done with --assume-old {}",
        shown, job.name, shell_line({shown}));
  }
}

}  // namespace gpuherd
