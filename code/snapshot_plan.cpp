#include "gpuherd/code/snapshot_plan.hpp"

#include <filesystem>

#include "gpuherd/code/link_walks.hpp"
#include "gpuherd/code/ways_out.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/named_files.hpp"
#include "gpuherd/model/jobs/scripts.hpp"

namespace gpuherd {
namespace {

// Any more of them are a data set, and no configs.
constexpr std::size_t kMostNamedConfigs = 1000;
constexpr std::size_t kMostChecked = 100;

bool is_in_project(const std::string& path, const std::string& root) {
  return (real_path(path) + "/").starts_with(root + "/");
}

// A new file beside the code is a job's own until that has ended.
void refuse_new_shared_file(const std::string& folder, const std::string& name,
                            const std::string& root, const SourceFiles& sources) {
  namespace fs = std::filesystem;
  const fs::path path = fs::path(path_under(real_path(folder), name)).lexically_normal();
  if (fs::exists(path) || is_among(path.extension().string(), {".log", ".out", ".err"})) return;
  fs::path there = path;
  while (!fs::exists(there)) there = there.parent_path();
  if (there == root || sources.folders.contains(there.lexically_relative(root)))
    fail("several jobs add to {}, and each would get one of its own; make {} before you submit",
         name, there == path.parent_path() ? "that file" : "its folder");
}

// `words` are the values that its variables may have.
void check_script(const std::string& path, const std::string& folder,
                  const std::set<std::string>& words, const std::string& root,
                  const SourceFiles& sources) {
  const std::string name = file_name_of(path);
  const std::string text = read_file(path, kGiB);
  if (is_shell_script(path)) {
    refuse_own_path(name, text, root, sources);
    refuse_new_python_path(name, text, root);
  }
  refuse_walk_past_data({name, is_shell_script(path) ? text : walks_in_python(text), folder, words},
                        root, sources);
}

}  // namespace

void SnapshotPlan::add(const JobSpec& job) {
  const auto& work = std::get<CommandWork>(job.work);
  bool is_script = work.shell.has_value();
  for (const std::string& word : work.arguments) {
    if (word.find("PYTHONPATH=") != std::string::npos) python_path_word_ = word;
    if (words_.size() < kMostChecked) words_.insert(word.substr(word.find('=') + 1));
    if (walks_.size() < kMostChecked && may_walk(word))
      walks_.emplace(work.folder, is_script ? word : shell_line(work.arguments));
    if (is_script && jobs_by_file_added_to_.size() < kMostChecked) {
      for (const std::string& name : words_in_shell(word).added_to)
        ++jobs_by_file_added_to_[{work.folder, name}];
    }
    is_script |= is_among(word, {"-c", "-ec", "-lc"});
  }
  if (named_.size() > kMostNamedConfigs) return;
  for (std::string& path : files_named_by(job).paths) {
    if (Scripts::is_followed(path) && jobs_by_script_.size() < kMostChecked)
      ++jobs_by_script_[{work.folder, path}];
    if (is_config(path) || is_shell_script(path)) named_.insert(std::move(path));
  }
}

void SnapshotPlan::check_scripts(const std::string& root, const SourceFiles& sources) const {
  Scripts scripts;
  std::set<InFolder> checked;
  for (const auto& [script, jobs] : jobs_by_script_) {
    if (!is_in_project(script.first, root)) continue;
    const std::string folder = real_path(script.first);
    const Scripts::Reach& reach = scripts.reach_of(real_path(script.second), folder);
    std::set<std::string> words = reach.words.words;
    words.insert(words_.begin(), words_.end());
    for (const std::string& path : reach.paths) {
      if (path.starts_with(root + "/") && !is_settings_file(path) &&
          !reach.guessed.contains(path) && checked.emplace(folder, path).second)
        check_script(path, folder, words, root, sources);
    }
    if (jobs == 1) continue;
    for (const std::string& name : reach.words.added_to)
      refuse_new_shared_file(folder, name, root, sources);
  }
}

SourceFiles SnapshotPlan::sources_of(const CodeStore& store, const std::string& root) const {
  std::set<std::string> named;
  if (named_.size() <= kMostNamedConfigs)
    std::ranges::transform(named_, std::inserter(named, named.end()), real_path);
  SourceFiles sources = store.list(root, named);
  refuse_new_python_path("the command", python_path_word_, root);
  for (const auto& [folder, text] : walks_) {
    refuse_walk_past_data({"the command", text, real_path(folder), words_in_shell(text).words},
                          root, sources);
  }
  for (const auto& [file, jobs] : jobs_by_file_added_to_) {
    if (jobs > 1) refuse_new_shared_file(file.first, file.second, root, sources);
  }
  check_scripts(root, sources);
  return sources;
}

}  // namespace gpuherd
