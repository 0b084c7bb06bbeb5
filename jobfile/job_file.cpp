#include "gpuherd/jobfile/job_file.hpp"

#include <algorithm>
#include <unordered_map>

#include "gpuherd/common/json/reading.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/encoding.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/jobfile/command_mistakes.hpp"
#include "gpuherd/jobfile/file_checks.hpp"
#include "gpuherd/jobfile/id_placeholder.hpp"
#include "gpuherd/jobfile/job_defaults.hpp"
#include "gpuherd/jobfile/job_options.hpp"
#include "gpuherd/jobfile/job_reader.hpp"
#include "gpuherd/jobfile/job_terms.hpp"
#include "gpuherd/jobfile/placeholders.hpp"
#include "gpuherd/jobfile/sibling_names.hpp"
#include "gpuherd/jobfile/size_budget.hpp"
#include "gpuherd/jobfile/sweep.hpp"

namespace gpuherd {
namespace {

using Kind = JsonValue::Kind;

constexpr std::size_t kMostWarnings = 10;

// The value in `job` that names `path`, if one does.
const JsonValue* place_of_path(const JsonValue& job, const std::string& path) {
  for (const JsonValue& member : job.items) {
    const bool names_file = member.key != "name" && member.kind == Kind::string;
    if (names_file && path.ends_with("/" + file_name_of(member.text))) return &member;
    if (const JsonValue* inner = place_of_path(member, path)) return inner;
  }
  return nullptr;
}

JsonValue without_axes(JsonValue job) {
  std::erase_if(job.items, [](const JsonValue& member) { return is_axis_key(member.key); });
  return job;
}

bool has_axes(const JsonValue* job) {
  return job != nullptr && std::ranges::any_of(job->items, is_axis_key, &JsonValue::key);
}

// An `on_end` that has a value of the sweep in it is each job's own.
void give_terms(JobEdit edit, const JsonValue& pattern, JobSpec& job, JobGroup& group) {
  const JsonValue* hook = find_member(pattern, "on_end");
  edit.on_end_is_per_job =
      edit.on_end_is_per_job ||
      (hook != nullptr && edit.on_end && (group.size == 1 || edit.on_end->command != hook->text));
  edit.apply_to(job);
  edit.apply_to(group.terms);
}

class Expander {
 public:
  Expander(const std::string& folder, const QueueLookup& in_queue, const GivenOptions& options)
      : folder_(folder),
        options_(options),
        option_terms_(without_axes(options.keys)),
        option_folder_(options.keys.items.empty() ? folder : current_folder()),
        reader_(folder),
        names_(submission_, in_queue) {
    for (const JobKey& key : job_keys()) job_keys_.emplace_back(key.name);
  }

  Submission expand(const JsonValue& root) {
    const std::vector<JsonValue>& entries = read_outline(root);
    for (const JsonValue& entry : entries) check_keys(entry, "a job", job_keys_);
    read_option_axes(entries);
    std::uint64_t total = 0;
    for (const JsonValue& entry : entries) {
      if (has_axes(&entry) || has_axes(defaults_) || !option_axes_.empty())
        sweeps_[&entry] = sweep_of(entry, entries.size() == 1);
      total += sweeps_.contains(&entry) ? sweeps_[&entry].size() : 1;
      if (total > kMaxJobsPerFile) {
        fail_at(entry, "the file has more than the limit of {} jobs", with_commas(kMaxJobsPerFile));
      }
    }
    for (const auto& axis : option_axes_) {
      if (axis.use_count() == 1)
        fail("no job of the file uses {{{}}}, which an option gives values", axis->names[0]);
    }

    refuse_unused_options(entries);
    submission_.jobs.reserve(total);
    for (const JsonValue& entry : entries) add_group(entry);
    names_.finish();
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

  void add_use(const JsonValue& job, AxisUse& use) const {
    collect_placeholders(without_axes(job), use.placeholders);
    collect_placeholders(option_terms_, use.placeholders);
    use.is_for_call = use.is_for_call || sort_of(job) == JobSort::call;
    use.runs_elsewhere = use.runs_elsewhere || find_member(job, "cwd") != nullptr ||
                         find_member(option_terms_, "cwd") != nullptr;
  }

  void read_option_axes(const std::vector<JsonValue>& entries) {
    if (!has_axes(&options_.keys)) return;
    AxisUse use{.runs_elsewhere = folder_ != option_folder_};
    for (const JsonValue& entry : entries) add_use(with_defaults(entry, defaults_), use);
    for (Axis& axis :
         GivenOptions::blamed([&] { return read_axes(options_.keys, option_folder_, use); })) {
      if (axis.source == Axis::Source::list) axis.recognize_values(0, use);
      option_axes_.push_back(std::make_shared<Axis>(std::move(axis)));
    }
  }

  // An option's axis is for the jobs that use it, and takes the place of their own of that name.
  [[nodiscard]] Sweep sweep_of(const JsonValue& entry, bool is_only_job) const {
    JsonValue job = with_defaults(entry, defaults_);
    AxisUse use;
    add_use(job, use);
    const bool had_table =
        find_member(options_.keys, "each") != nullptr &&
        std::erase_if(job.items, [](const JsonValue& member) { return member.key == "each"; }) > 0;
    Sweep::Axes axes;
    for (Axis& axis : read_axes(job, folder_, use))
      axes.push_back(std::make_shared<Axis>(std::move(axis)));

    for (const auto& given : option_axes_) {
      const bool is_table = given->source == Axis::Source::table;
      const auto own = std::ranges::find(axes, given->names, &Axis::names);
      const auto is_used = [&](const std::string& name) { return use.placeholders.contains(name); };
      if (own != axes.end() && !is_table) {
        *own = given;
      } else if (is_only_job || (is_table && had_table) ||
                 std::ranges::any_of(given->names, is_used)) {
        axes.insert(is_table ? axes.begin() : axes.end(), given);
      }
    }
    const auto place = std::ranges::find_if(job.items, is_axis_key, &JsonValue::key);
    return blaming(place != job.items.end() ? *place : entry,
                   [&] { return Sweep(std::move(axes), use); });
  }

  void refuse_unused_options(const std::vector<JsonValue>& entries) const {
    for (const JsonValue& option : option_terms_.items) {
      const auto takes_it = [&](const JsonValue& entry) {
        if (!takes_key(sort_with(entry, defaults_), option.key)) return false;
        return option.key != "shell" ||
               find_member(with_defaults(entry, defaults_), "command")->kind == Kind::string;
      };
      if (entries.empty() || std::ranges::any_of(entries, takes_it)) continue;
      const char* owners = takes_key(JobSort::command, option.key) ? "commands and calls" : "calls";
      fail("{} is for {}, and the file has none; leave it out", key_named(option.key).option_name(),
           option.key == "shell" ? "command strings" : owners);
    }
  }

  void warn(const JobGroup& group, const std::string& warning) {
    if (submission_.warnings.size() < kMostWarnings)
      submission_.warnings.push_back(fmt::format("job \"{}\": {}", group.name, warning));
  }

  void add_group(const JsonValue& entry) {
    const auto own_sweep = sweeps_.extract(&entry);
    const Sweep sweep = own_sweep ? std::move(own_sweep.mapped()) : Sweep();
    const JsonValue pattern = without_axes(with_defaults(entry, defaults_));
    const JsonValue* name = find_member(pattern, "name");
    JobGroup group{name != nullptr
                       ? read_word(*name)
                       : shortened(JobReader::default_name(pattern), kLongestDefaultName),
                   sweep.size()};
    const std::size_t first = submission_.jobs.size();
    if (name != nullptr)
      blaming(*name, [&] { names_.claim(group.name, {first, first + group.size - 1}); });

    if (sort_of(pattern) == JobSort::steps && sweep.has("step"))
      fail_at(entry,
              "among steps, {{step}} is the number of the repeat; give the sweep another name");
    const JsonValue* command = find_member(pattern, "command");
    if (find_member(entry, "shell") != nullptr && command != nullptr && command->kind == Kind::list)
      fail_at(*find_member(entry, "shell"),
              "\"shell\" is for a command string, and a list is run as it is; write the command "
              "as one string");
    for (const std::string& warning : sweep.warnings()) warn(group, warning);

    const bool fills_id = !sweep.has("id") && uses_id(pattern);
    for (std::uint64_t combination = 0; combination < sweep.size(); ++combination) {
      JobSpec job = read_job(entry, pattern, sweep, combination, group);
      if (auto* work = std::get_if<CommandWork>(&job.work)) {
        work->fills_id = fills_id;
        blaming(command != nullptr ? *command : entry,
                [&] { check_command(job, combination == 0); });
      }
      if (name != nullptr && job.name != group.name) {
        blaming(*name, [&] { names_.claim(job.name, {first + combination, first + combination}); });
      } else {
        const std::string label = shortened(sweep.label(combination), 200);
        job.name = label.empty() ? group.name : fmt::format("{}[{}]", group.name, label);
      }
      if (job.name.size() > kMaxNameBytes)
        fail_at(entry, "with its sweep's values, the name is longer than {} bytes", kMaxNameBytes);
      blaming(entry, [&] { budget_.charge(job); });
      submission_.jobs.push_back(std::move(job));
    }
    submission_.groups.push_back(std::move(group));
  }

  [[nodiscard]] bool uses_id(const JsonValue& pattern) const {
    const bool is_call = sort_of(pattern) == JobSort::call;
    const bool in_options =
        GivenOptions::blamed([&] { return uses_job_id(option_terms_, is_call); });
    return uses_job_id(pattern, is_call) || in_options;
  }

  // Values are quoted, so the other jobs of a sweep differ from its first only in a mask's value.
  static void check_command(const JobSpec& job, bool is_first) {
    const auto& work = std::get<CommandWork>(job.work);
    if (is_first) {
      refuse_mistakes(work, job.has_dependencies());
    } else {
      refuse_typed_mask(work);
    }
    for (const Parameter& parameter : job.parameters) {
      if (work.fills_id && has_job_id(parameter.value))
        fail(
            "a value of \"{}\" has {{id}} in it, which would be filled in too; use "
            "$GPUHERD_JOB_ID for the job's id",
            parameter.name);
    }
  }

  JobSpec read_job(const JsonValue& entry, const JsonValue& pattern, const Sweep& sweep,
                   std::uint64_t combination, JobGroup& group) {
    JsonValue filled = sweep.fill(pattern, combination);
    if (sort_of(pattern) == JobSort::call) sweep.pass_as_keywords(filled, combination);
    JobSpec job = reader_.read(filled);
    job.parameters = sweep.parameters(combination);
    give_terms(read_terms(filled, folder_), pattern, job, group);
    origins_.push_back({&entry, {job.after.size(), job.after_any.size()}});
    if (option_terms_.items.empty()) return job;

    give_terms(GivenOptions::blamed([&] {
                 return read_terms(sweep.fill(option_terms_, combination), option_folder_);
               }),
               option_terms_, job, group);
    job.held = job.held || find_member(option_terms_, "held") != nullptr;
    return job;
  }

  void resolve_dependencies() {
    constexpr std::array kKeys{"after", "after_any"};
    for (std::size_t position = 0; position < origins_.size(); ++position) {
      JobSpec& job = submission_.jobs[position];
      const auto& [entry, own_dependencies] = origins_[position];
      for (std::size_t list = 0; list < kKeys.size(); ++list) {
        std::vector<Dependency>& resolved = *job.dependencies().at(list);
        const JsonValue* place = find_member(*entry, kKeys.at(list));
        for (std::size_t done = 0; const Dependency& dependency : std::exchange(resolved, {})) {
          const auto& name = std::get<std::string>(dependency);
          if (done++ < own_dependencies.at(list)) {
            blaming(place != nullptr ? *place : *entry,
                    [&] { names_.resolve(name, job, resolved); });
          } else {
            resolved.emplace_back(with_own_values(name, job));
          }
        }
        budget_.charge(resolved.size() * sizeof(JobRange), "dependencies");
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
      fail_at(*origins_[cycle[0]].entry,
              "\"after\" forms a cycle, so none of these could start: {}{}{}", ring,
              cycle.size() > kMostShown ? "… -> " : "", submission_.jobs[cycle[0]].name);
    }
    try {
      check_files(submission_.jobs, ordering);
    } catch (const JobFileFault& fault) {
      const JsonValue& entry = *origins_[fault.job()].entry;
      const JsonValue* place = place_of_path(entry, fault.path());
      fail_at(place != nullptr ? *place : entry, "{}", fault.what());
    }
  }

  struct Origin {
    const JsonValue* entry;
    std::array<std::size_t, 2> own_dependencies;  // in each list, before those of the options
  };

  const std::string& folder_;
  const GivenOptions& options_;
  JsonValue option_terms_;
  std::string option_folder_;
  Sweep::Axes option_axes_;
  JobReader reader_;
  std::vector<std::string> job_keys_;
  const JsonValue* defaults_ = nullptr;
  std::unordered_map<const JsonValue*, Sweep> sweeps_;
  Submission submission_;
  std::vector<Origin> origins_;
  SiblingNames names_;
  SizeBudget budget_;
};

Submission expand_text(const std::string& name, std::string text, const std::string& folder,
                       const QueueLookup& in_queue, const GivenOptions& options) {
  const JsonDocument document(name, std::move(text));
  try {
    return Expander(folder, in_queue, options).expand(document.root());
  } catch (const JsonError& error) {
    throw document.explain(error);
  }
}

}  // namespace

Submission load_job_file(const std::string& path, const QueueLookup& in_queue) {
  return load_job_file(path, in_queue, {});
}

Submission load_job_file(const std::string& path, const QueueLookup& in_queue,
                         const GivenOptions& options) {
  std::string text = read_text_file(path, kMaxJobFileBytes);
  const bool piped = path == "-" || path.starts_with("/dev/fd/") || path == "/dev/stdin";
  const std::string folder = piped ? "." : parent_of(path);
  return expand_text(
      path == "-" ? "standard input" : path, std::move(text),
      real_path(folder.starts_with('/') ? folder : path_under(current_folder(), folder)), in_queue,
      options);
}

Submission parse_job_file(const std::string& name, std::string text, const std::string& folder,
                          const QueueLookup& in_queue) {
  return expand_text(name, std::move(text), folder, in_queue, {});
}

Submission expand_job(const JsonValue& job, const GivenOptions& options) {
  return GivenOptions::blamed([&] {
    return Expander(current_folder(), {}, options).expand({.kind = Kind::list, .items = {job}});
  });
}

}  // namespace gpuherd
