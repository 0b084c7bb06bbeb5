#include "gpuherd/jobfile/job_file.hpp"

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>

#include "gpuherd/common/jobs/sibling_index.hpp"
#include "gpuherd/common/json/reading.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/encoding.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/jobfile/file_checks.hpp"
#include "gpuherd/jobfile/job_reader.hpp"
#include "gpuherd/jobfile/size_budget.hpp"
#include "gpuherd/jobfile/sweep.hpp"

namespace gpuherd {
namespace {

using Kind = JsonValue::Kind;

constexpr std::size_t kMostWarnings = 10;

bool has_key(const JsonValue& object, const std::string& key) {
  return std::ranges::find(object.items, key, &JsonValue::key) != object.items.end();
}

// A job takes only those defaults that its sort can use.
bool default_applies(const JsonValue& job, const std::string& key, JobSort sort) {
  if (!takes_key(sort, key)) return false;
  const JsonValue* kernel = find_member(job, "kernel");
  const JsonValue* input = find_member(job, "input");
  const bool is_built_in = kernel != nullptr && kernel->kind == Kind::string;
  if (key == "grid" || key == "rows_per_block" || key == "split" || key == "verify")
    return !is_built_in;
  if (key == "count") return input == nullptr;
  if (key == "input") return !has_key(job, "count");
  // A .npy file names its own type.
  if (key == "dtype" && input != nullptr && to_lower(input->text).ends_with(".npy")) return false;
  return key != "dtype" || (!has_key(job, "args") && (kernel == nullptr || kernel->items.empty()));
}

JobSort sort_with(const JsonValue& job, const JsonValue* defaults) {
  const std::optional<JobSort> usual = defaults != nullptr ? sort_of(*defaults) : std::nullopt;
  return sort_of(job).value_or(usual.value_or(JobSort::kernel));
}

JsonValue with_defaults(JsonValue job, const JsonValue* defaults) {
  if (defaults == nullptr) return job;
  const JobSort sort = sort_with(job, defaults);
  for (const JsonValue& member : defaults->items) {
    const auto own = std::ranges::find(job.items, member.key, &JsonValue::key);
    if (own == job.items.end()) {
      if (default_applies(job, member.key, sort)) job.items.push_back(member);
    } else if (member.key == "env" && own->kind == Kind::object) {
      // Later variables win.
      own->items.insert(own->items.begin(), member.items.begin(), member.items.end());
    } else if (member.key == "kwargs" && own->kind == Kind::object) {
      for (const JsonValue& keyword : member.items) {
        if (!has_key(*own, keyword.key)) own->items.push_back(keyword);
      }
    }
  }
  return job;
}

// The value in `job` that names `path`, if one does.
const JsonValue* place_of_path(const JsonValue& job, const std::string& path) {
  for (const JsonValue& member : job.items) {
    const bool names_file = member.key != "name" && member.kind == Kind::string;
    if (names_file && path.ends_with("/" + file_name_of(member.text))) return &member;
    if (const JsonValue* inner = place_of_path(member, path)) return inner;
  }
  return nullptr;
}

class Expander {
 public:
  Expander(const std::string& folder, const QueueLookup& in_queue)
      : reader_(folder), in_queue_(in_queue) {
    for (const JobSort sort : std::views::reverse(kJobSorts)) {
      for (const std::string& key : keys_of(sort)) {
        if (std::ranges::count(job_keys_, key) == 0) job_keys_.push_back(key);
      }
    }
    std::ranges::copy(shared_job_keys(), std::back_inserter(job_keys_));
  }

  Submission expand(const JsonValue& root) {
    const std::vector<JsonValue>& entries = read_outline(root);
    std::uint64_t total = 0;
    for (const JsonValue& entry : entries) {
      check_keys(entry, "a job", job_keys_);
      total += sweep_of(entry).size();
      if (total > kMaxJobsPerFile) {
        fail_at(entry, "the file has more than the limit of {} jobs", with_commas(kMaxJobsPerFile));
      }
    }
    submission_.jobs.reserve(total);
    for (const JsonValue& entry : entries) add_group(entry);
    name_scattered_bearers();
    resolve_dependencies();
    check_order_and_files();
    submission_.kernels = reader_.take_kernels();
    return std::move(submission_);
  }

 private:
  const std::vector<JsonValue>& read_outline(const JsonValue& root) {
    if (root.kind == Kind::list) return root.items;
    if (const JsonValue* version = find_member(root, "version")) {
      if (read_integer(*version, 1, INT32_MAX) != 1) {
        fail_at(*version, "this gpuherd reads job files of version 1; upgrade it to read this one");
      }
    }
    if (sort_of(root)) {
      fail_at(root, "a job file is a list of jobs; put [ and ] around this one");
    }
    check_keys(root, "a job file", {"jobs", "defaults", "version", "name", "$schema"});
    defaults_ = find_member(root, "defaults");
    if (defaults_ != nullptr) check_keys(*defaults_, "the defaults", job_keys_);
    const JsonValue* jobs = find_member(root, "jobs");
    if (jobs == nullptr) fail_at(root, "the file lacks \"jobs\", the list of its jobs");
    return read_list(*jobs);
  }

  [[nodiscard]] Sweep sweep_of(const JsonValue& entry) const {
    const bool own = has_key(entry, "sweep") || defaults_ == nullptr;
    return {find_member(own ? entry : *defaults_, "sweep"),
            sort_with(entry, defaults_) == JobSort::call};
  }

  void add_group(const JsonValue& entry) {
    const Sweep sweep = sweep_of(entry);
    JsonValue pattern = with_defaults(entry, defaults_);
    std::erase_if(pattern.items, [](const JsonValue& member) { return member.key == "sweep"; });
    const JsonValue* name = find_member(pattern, "name");
    const JobGroup group{name != nullptr
                             ? read_word(*name)
                             : shortened(JobReader::default_name(pattern), kLongestDefaultName),
                         sweep.size()};
    const std::size_t first = submission_.jobs.size();
    if (name != nullptr) claim_name(*name, group.name, {first, first + group.size - 1});

    const bool is_call = sort_of(pattern) == JobSort::call;
    if (sort_of(pattern) == JobSort::steps && sweep.has("step"))
      fail_at(entry,
              "among steps, {{step}} is the number of the repeat; give the sweep another name");
    if (!is_call && submission_.warnings.size() < kMostWarnings) {
      const JsonValue* command = find_member(pattern, "command");
      if (find_member(entry, "shell") != nullptr && command != nullptr &&
          command->kind == Kind::list)
        submission_.warnings.push_back(
            fmt::format("job \"{}\": \"shell\" is for a command string, and a list is run as it is",
                        group.name));
      for (const std::string& unused : sweep.describe_unused_names(pattern))
        submission_.warnings.push_back(fmt::format("job \"{}\": {}", group.name, unused));
    }
    for (std::uint64_t combination = 0; combination < sweep.size(); ++combination) {
      JsonValue filled = sweep.fill(pattern, combination);
      if (is_call) sweep.pass_as_keywords(filled, combination);
      JobSpec job = reader_.read(filled);
      if (name != nullptr && job.name != group.name) {
        claim_name(*name, job.name, {first + combination, first + combination});
      } else {
        const std::string label = shortened(sweep.label(combination), 200);
        job.name = label.empty() ? group.name : fmt::format("{}[{}]", group.name, label);
      }
      if (job.name.size() > kMaxNameBytes)
        fail_at(entry, "with its sweep's values, the name is longer than {} bytes", kMaxNameBytes);
      blaming(entry, [&] { budget_.charge(job); });
      submission_.jobs.push_back(std::move(job));
      entries_.push_back(&entry);
    }
    submission_.groups.push_back(group);
  }

  // Jobs may share a name, which then stands for all of them.
  void claim_name(const JsonValue& place, const std::string& name, const Siblings& jobs) {
    if (name.empty() || name.size() > kMaxNameBytes) {
      fail_at(place, "a name has 1 to {} bytes", kMaxNameBytes);
    }
    add_run(names_[name], jobs);
  }

  // Or each of many jobs that wait for many scattered ones would list them all.
  void name_scattered_bearers() {
    constexpr std::size_t kMostListed = 16;
    SiblingIndex index(submission_);
    for (auto& [name, bearers] : names_) {
      const Siblings named{bearers.front().first, bearers.back().last, name};
      // A job that was given no name may have got the same one from its command.
      if (bearers.size() > kMostListed && index.runs_of(named) == bearers) bearers = {named};
    }
  }

  // Null for a job that the queue has.
  const std::vector<Siblings>* find_bearers(const std::string& name, const JsonValue& entry) {
    // The names that sweeps make up are many and seldom wanted, so they are listed only now.
    if (!names_.contains(name) && name.ends_with(']') &&
        !std::exchange(lists_made_up_names_, true)) {
      for (std::size_t job = 0; job < submission_.jobs.size(); ++job) {
        names_.try_emplace(submission_.jobs[job].name, std::vector<Siblings>{{job, job}});
      }
    }
    if (const auto bearers = names_.find(name); bearers != names_.end()) return &bearers->second;
    if (queued_names_.contains(name) || (in_queue_ && in_queue_(name))) {
      queued_names_.insert(name);
      return nullptr;
    }
    std::vector<std::string> known(submission_.groups.size());
    std::ranges::transform(submission_.groups, known.begin(), &JobGroup::name);
    std::erase_if(known, [&](const std::string& group) { return !names_.contains(group); });
    const JsonValue* after = find_member(entry, "after");
    fail_at(after != nullptr ? *after : entry, "there is no job called \"{}\" to wait for{}", name,
            suggest(name, known));
  }

  void resolve_dependencies() {
    for (std::size_t position = 0; position < entries_.size(); ++position) {
      JobSpec& job = submission_.jobs[position];
      for (Dependency& dependency : std::exchange(job.after, {})) {
        const std::vector<Siblings>* bearers =
            find_bearers(std::get<std::string>(dependency), *entries_[position]);
        if (bearers == nullptr) {
          job.after.push_back(std::move(dependency));
          continue;
        }
        job.after.insert(job.after.end(), bearers->begin(), bearers->end());
        budget_.charge(bearers->size() * sizeof(JobRange), "dependencies");
      }
    }
  }

  void check_order_and_files() {
    constexpr std::size_t kMostShown = 8;
    const Ordering ordering(submission_);
    if (const std::vector<std::size_t>& cycle = ordering.cycle(); !cycle.empty()) {
      std::string ring;
      for (std::size_t i = 0; i < std::min(cycle.size(), kMostShown); ++i) {
        ring += submission_.jobs[cycle[i]].name + " -> ";
      }
      fail_at(*entries_[cycle[0]], "\"after\" forms a cycle, so none of these could start: {}{}{}",
              ring, cycle.size() > kMostShown ? "… -> " : "", submission_.jobs[cycle[0]].name);
    }
    try {
      check_files(submission_.jobs, ordering);
    } catch (const JobFileFault& fault) {
      const JsonValue* place = place_of_path(*entries_[fault.job()], fault.path());
      fail_at(place != nullptr ? *place : *entries_[fault.job()], "{}", fault.what());
    }
  }

  JobReader reader_;
  const QueueLookup& in_queue_;
  std::set<std::string> queued_names_;
  bool lists_made_up_names_ = false;
  std::vector<std::string> job_keys_;
  const JsonValue* defaults_ = nullptr;
  Submission submission_;
  std::vector<const JsonValue*> entries_;  // where each job came from
  std::unordered_map<std::string, std::vector<Siblings>> names_;
  SizeBudget budget_;
};

}  // namespace

Submission load_job_file(const std::string& path, const QueueLookup& in_queue) {
  std::string text = read_text_file(path, kMaxJobFileBytes);
  const bool piped = path == "-" || path.starts_with("/dev/fd/") || path == "/dev/stdin";
  const std::string folder = piped ? "." : parent_of(path);
  return parse_job_file(
      path == "-" ? "standard input" : path, std::move(text),
      real_path(folder.starts_with('/') ? folder : path_under(current_folder(), folder)), in_queue);
}

Submission parse_job_file(const std::string& name, std::string text, const std::string& folder,
                          const QueueLookup& in_queue) {
  const JsonDocument document(name, std::move(text));
  try {
    return Expander(folder, in_queue).expand(document.root());
  } catch (const JsonError& error) {
    throw document.explain(error);
  }
}

}  // namespace gpuherd
