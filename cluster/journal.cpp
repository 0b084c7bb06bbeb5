#include "gpuherd/cluster/journal.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/jobs/ordering.hpp"
#include "gpuherd/common/jobs/sibling_index.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

constexpr std::string_view kHeading = "gpuherd outcomes 1\n";
constexpr std::size_t kColumns = 8;

// What the first release did not have adds nothing unless it is used.
std::string spelled(const ArrayUse& use) {
  return use == ArrayUse{}
             ? ""
             : fmt::format(" halo {} rows {} {}", use.halo, use.rows_per_block, name_of(use.op));
}

std::string spelled(const Scalar& scalar) {
  return fmt::format("{} {}{}{}", name_of(scalar.dtype), scalar.bits,
                     scalar.wide.empty() ? "" : " " + digest(scalar.wide),
                     scalar.is_step ? " step" : "");
}

std::string spelled(const Sequence& sequence) {
  return fmt::format("count {} {}", name_of(sequence.dtype), sequence.count);
}

std::string spelled(const LocalMemory& local) {
  return fmt::format("local {}", local.bytes);
}

std::string spelled(const FileArray& file) {
  return fmt::format("{} {} {} {}{}{}{}{}", static_cast<int>(file.role),
                     file.dtype ? name_of(*file.dtype) : "",
                     file.shape ? format_shape(*file.shape) : "", file.path, spelled(file.use),
                     file.offset ? fmt::format(" offset {}", *file.offset) : "",
                     file.to.empty() ? "" : " to " + file.to,
                     file.like ? fmt::format(" like {}", *file.like) : "");
}

std::string spelled(const BoundArray& named) {
  return fmt::format("{} {} {}{}", name_of(named.role), named.share.value, named.rows,
                     spelled(named.use));
}

// For a KernelWork, or the KernelCall of a step.
void spell_call(const auto& call, std::vector<std::string>& words) {
  words.push_back(call.kernel);
  for (const auto& argument : call.arguments)
    words.push_back(std::visit([](const auto& held) { return spelled(held); }, argument));
  if (const Geometry& geometry = call.geometry; geometry != Geometry{}) {
    words.push_back(fmt::format("grid {} {} {} {} {}", format_shape(geometry.grid),
                                format_shape(geometry.block), geometry.rows_per_block,
                                geometry.shared_bytes, geometry.split));
  }
}

void spell_steps(const StepList& list, std::vector<std::string>& words) {
  for (const Step& step : list.steps) {
    std::visit(Overloaded{[&](const KernelCall& call) { spell_call(call, words); },
                          [&](const Swap& swap) {
                            words.push_back(fmt::format("swap {} {}", swap.one, swap.other));
                          }},
               step);
  }
  words.push_back(fmt::format("repeat {}", list.repeat));
  if (list.until)
    words.push_back(fmt::format("until {} {}", list.until->array, list.until->below_bits));
}

// Spelled out, and not encoded, so that a later version gives the same job the same fingerprint.
std::string what_it_does(const JobSpec& job) {
  if (const auto* command = std::get_if<CommandWork>(&job.work)) {
    std::vector<std::string> words = command->arguments;
    if (const std::optional<PythonCall>& call = command->call)
      words.insert(words.end(), {"--call", call->function, call->init, call->kwargs});
    return fmt::format("{}\n{}\n{}\n{}", shell_line(words), shell_line(command->variables.entries),
                       shell_word(command->folder), command->gpus);
  }
  const auto& work = std::get<KernelWork>(job.work);
  std::vector<std::string> words;
  spell_call(work, words);
  if (work.steps) spell_steps(*work.steps, words);
  if (work.verify) words.emplace_back("verify");
  return shell_line(words);
}

std::vector<std::string> fingerprints_of(const Submission& submission) {
  const std::vector<JobSpec>& jobs = submission.jobs;
  std::vector<std::string> prints(jobs.size());
  // Jobs that do the same are told apart by their order.
  std::unordered_map<std::string, std::size_t> twins;
  for (std::size_t job = 0; job < jobs.size(); ++job) {
    prints[job] = digest(what_it_does(jobs[job]));
    prints[job] += std::to_string(twins[prints[job]]++);
  }
  const Ordering ordering(submission);
  SiblingIndex siblings(submission);
  std::vector<std::size_t> order(jobs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t job) { return ordering.rank(job); });
  std::map<Siblings, std::string> of_awaited;
  for (const std::size_t job : order) {
    for (const Dependency& dependency : jobs[job].after) {
      const auto [awaited, is_new] = of_awaited.try_emplace(std::get<Siblings>(dependency));
      for (const Siblings& run :
           is_new ? siblings.runs_of(awaited->first) : std::vector<Siblings>()) {
        std::string of_run;
        for (std::size_t member = run.first; member <= run.last; ++member)
          of_run = digest(of_run.append(prints[member]));
        awaited->second += of_run;
      }
      prints[job] += awaited->second;
    }
    prints[job] = digest(prints[job]);
  }
  return prints;
}

}  // namespace

Journal::Journal(const std::string& folder, const Submission& submission, bool resume)
    : folder_(folder), fingerprints_(fingerprints_of(submission)) {
  make_folder(logs(), 0700);
  lock_ = open_file(folder + "/lock", O_RDWR | O_CREAT);
  // Some shared file systems have no locks, which is no reason to refuse.
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    fail("another `gpuherd cluster` is using {}", folder);

  const std::string path = folder + "/outcomes.tsv";
  if (resume && file_exists(path)) read_earlier(path);
  if (!resume) std::rename(path.c_str(), (path + ".old").c_str());
  file_ = open_file(path, O_WRONLY | O_CREAT);
  if (ftruncate(file_.get(), static_cast<off_t>(size_)) != 0) fail_errno("cannot write {}", path);
  if (size_ == 0) write_at(file_.get(), std::as_bytes(std::span(kHeading)), 0, path);
  size_ = std::max<std::uint64_t>(size_, kHeading.size());
}

void Journal::read_earlier(const std::string& path) {
  std::string text = read_file(path, 4 * kGiB);
  // A line that was cut off is no outcome.
  text.resize(text.rfind('\n') + 1);
  if (!text.empty() && !text.starts_with(kHeading))
    fail("{} is from a newer gpuherd, or is no record of outcomes", path);
  size_ = text.size();
  for (const std::string& line : split(text, '\n')) {
    const std::vector<std::string> cells = split(line, '\t');
    if (cells.size() < kColumns || cells[1] != name_of(JobState::succeeded)) continue;
    JobReport report{.state = JobState::succeeded,
                     .attempts = static_cast<std::uint32_t>(parse_digits(cells[3]).value_or(1))};
    if (cells.size() > kColumns) report.result = cells[kColumns];
    if (!cells[5].empty()) report.devices = split(cells[5], ',');
    successes_[cells[0]] = {std::move(report), cells[4],
                            cells[6].empty() ? "" : path_under(logs(), cells[6]), true};
  }
}

const ClusterOutcome* Journal::earlier_success(JobId job) const {
  const auto success = successes_.find(fingerprints_[job.value - 1]);
  return success != successes_.end() ? &success->second : nullptr;
}

std::size_t Journal::outdated() const {
  return successes_.size() - std::ranges::count_if(fingerprints_, [&](const auto& print) {
           return successes_.contains(print);
         });
}

void Journal::record(const ClusterOutcome& outcome) {
  const JobReport& report = outcome.report;
  const std::string line =
      fmt::format("{}\t{}\t{}\t{}\t{}\t{}\t{}\t{}{}\n", fingerprints_[report.id.value - 1],
                  name_of(report.state), report.id.value, report.attempts, printable(outcome.host),
                  join(report.devices, ","), file_name_of(outcome.log), printable(report.name),
                  report.result.empty() ? "" : "\t" + report.result);
  write_at(file_.get(), std::as_bytes(std::span(line)), size_, folder_ + "/outcomes.tsv");
  size_ += line.size();
}

void Journal::sync(bool now) {
  const auto time = std::chrono::steady_clock::now();
  if (size_ == synced_size_ || (!now && time - synced_at_ < std::chrono::seconds(1))) return;
  if (fdatasync(file_.get()) != 0) fail_errno("cannot write {}/outcomes.tsv", folder_);
  synced_size_ = size_;
  synced_at_ = time;
}

}  // namespace gpuherd
