#include "gpuherd/jobfile/file_checks.hpp"

#include <algorithm>
#include <map>

#include "gpuherd/common/arrays/input_file.hpp"
#include "gpuherd/common/arrays/output_file.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/file_plan.hpp"
#include "gpuherd/model/jobs/path_uses.hpp"

namespace gpuherd {
namespace {

std::vector<const FileArray*> files_of(const JobSpec& job) {
  std::vector<const FileArray*> files;
  if (const auto* work = std::get_if<KernelWork>(&job.work)) {
    for (const Argument& argument : work->arguments) {
      if (const auto* file = std::get_if<FileArray>(&argument)) files.push_back(file);
    }
  }
  return files;
}

void check_raw_type(const FileArray& file) try {
  type_of_raw_file(file.path, file.dtype);
} catch (const Error& error) {
  fail("{}: {}", file.path, error.what());
}

class FileChecker {
 public:
  FileChecker(std::vector<JobSpec>& jobs, const Ordering& ordering)
      : jobs_(jobs), ordering_(ordering) {}

  void run() {
    for (std::size_t job = 0; job < jobs_.size(); ++job) note_outputs(job);
    for (auto& [path, writers] : writers_) check_writers(path, writers);
    for (std::size_t job = 0; job < jobs_.size(); ++job) {
      try {
        check_job(job);
      } catch (const JobFileFault&) {
        throw;
      } catch (const Error& error) {
        throw JobFileFault(job, path_named_in(job, error.what()), error.what());
      }
    }
  }

 private:
  void note_outputs(std::size_t job) {
    for (const FileArray* file : files_of(jobs_[job])) {
      if (!file->written_to().empty()) writers_[real_path(file->written_to())].push_back(job);
    }
  }

  void check_writers(const std::string& path, std::vector<std::size_t>& writers) const {
    std::ranges::sort(writers, {}, [&](std::size_t job) { return ordering_.rank(job); });
    for (std::size_t i = 1; i < writers.size(); ++i) {
      if (writers[i] == writers[i - 1]) {
        throw JobFileFault(writers[i], path, fmt::format("this job writes {} twice", path));
      }
      if (ordering_.waits_for(writers[i], writers[i - 1])) continue;
      throw JobFileFault(
          writers[i], path,
          fmt::format("the jobs \"{}\" and \"{}\" both write {}; give each a path of "
                      "its own, or order them with \"after\"",
                      jobs_[writers[i - 1]].name, jobs_[writers[i]].name, path));
    }
  }

  // Whether an earlier job writes the file. Throws if one may do so while this job reads it.
  [[nodiscard]] bool is_made_before(std::size_t reader, const std::string& path) const {
    const auto found = writers_.find(real_path(path));
    if (found == writers_.end()) return false;
    const std::vector<std::size_t>& writers = found->second;
    const auto next = std::ranges::lower_bound(
        writers, ordering_.rank(reader), {}, [&](std::size_t job) { return ordering_.rank(job); });
    const auto race = [&](std::size_t writer) {
      fail(
          "this job reads {0}, which \"{1}\" writes; say which comes first, as with \"after\": "
          "[\"{1}\"]",
          path, jobs_[writer].name);
    };
    if (next != writers.end() && *next != reader && !ordering_.waits_for(*next, reader))
      race(*next);
    if (next == writers.begin()) return false;
    if (!ordering_.waits_for(reader, next[-1])) race(next[-1]);
    return true;
  }

  void check_job(std::size_t job) {
    bool inputs_come_later = ordering_.follows_unknown_work(job);
    if (const auto* command = std::get_if<CommandWork>(&jobs_[job].work)) {
      if (jobs_[job].has_dependencies() || command->folder == known_folder_) return;
      if (!file_exists(command->folder + "/."))
        fail("the folder {} does not exist", command->folder);
      known_folder_ = command->folder;
      return;
    }
    for (const FileArray* file : files_of(jobs_[job])) {
      if (!file->written_to().empty()) check_output_path(file->written_to());
      if (file->read_from().empty()) continue;
      if (is_made_before(job, file->path)) {
        inputs_come_later = true;
        if (!has_npy_name(file->path)) check_raw_type(*file);
      } else if (!ordering_.follows_unknown_work(job)) {
        if (!file_exists(file->path)) fail_missing(file->path);
        open_input(file->path, file->dtype, file->shape, file->offset);
      }
    }
    auto& work = std::get<KernelWork>(jobs_[job].work);
    follow_links(work);
    if (inputs_come_later) return;
    const Launch launch = plan_files(work).launch;
    work.size_hint = launch.bytes();
    // With both, the dispatcher can refuse at once what would fit no device.
    work.geometry.split = launch.geometry.split;
  }

  [[noreturn]] static void fail_missing(const std::string& path) {
    std::string hint = did_you_mean(file_name_of(path), list_folder(parent_of(path)));
    if (hint.empty()) hint = "; relative paths start at the job file's folder";
    fail("the input {} does not exist{}", path, hint);
  }

  [[nodiscard]] std::string path_named_in(std::size_t job, std::string_view message) const {
    for (const FileArray* file : files_of(jobs_[job])) {
      for (const std::string& path : {file->path, file->to}) {
        if (!path.empty() && message.find(path) != std::string_view::npos) return path;
      }
    }
    return "";
  }

  std::vector<JobSpec>& jobs_;
  const Ordering& ordering_;
  std::map<std::string, std::vector<std::size_t>> writers_;
  std::string known_folder_;
};

}  // namespace

void check_files(std::vector<JobSpec>& jobs, const Ordering& ordering) {
  FileChecker(jobs, ordering).run();
}

}  // namespace gpuherd
