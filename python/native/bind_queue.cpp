// Reports cross as the JSON that the `gpuherd` command prints, so that there is one form of them.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "gpuherd/client/output/json_reports.hpp"
#include "gpuherd/client/output/log_reader.hpp"
#include "gpuherd/client/output/result_table.hpp"
#include "gpuherd/client/queue.hpp"
#include "gpuherd/client/rerun.hpp"
#include "gpuherd/client/resume.hpp"
#include "gpuherd/common/json/reading.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/jobfile/command_checks.hpp"
#include "gpuherd/jobfile/job_file.hpp"
#include "gpuherd/jobfile/job_terms.hpp"
#include "gpuherd/model/jobs/job_keys.hpp"
#include "gpuherd/python/native/binding.hpp"

namespace gpuherd::python {
namespace {

using Ranges = std::vector<std::pair<std::uint64_t, std::uint64_t>>;

Ranges as_pairs(const JobRanges& jobs) {
  Ranges pairs;
  for (const JobRange& range : jobs) pairs.emplace_back(range.first.value, range.last.value);
  return pairs;
}

JobRanges as_jobs(const Ranges& pairs) {
  JobRanges jobs;
  for (const auto& [first, last] : pairs) jobs.push_back({{first}, {last}});
  return jobs;
}

// Returns the jobs, and the warnings that they deserve.
nb::tuple submit(Queue& queue, const nb::bytes& given, bool is_path, bool resume,
                 std::vector<std::string> assumed_old) {
  const std::string source = as_text(given);
  Submitter submitter = Submitter::this_process();
  JobRanges jobs;
  std::vector<std::string> warnings;
  {
    const Unlocked unlocked;
    const QueueLookup in_queue = [&](const std::string& name) { return queue.has_job(name); };
    Submission submission = is_path ? load_job_file(source, in_queue)
                                    : parse_job_file("jobs", source, current_folder(), in_queue);
    warnings = std::move(submission.warnings);
    std::ranges::move(check_commands(submission.jobs, submitter.environment),
                      std::back_inserter(warnings));
    if (is_path) assumed_old.push_back(source);
    if (resume) jobs = leave_out_done(queue, submission, assumed_old).unfinished;
    if (!submission.jobs.empty())
      jobs.push_back(queue.submit(std::move(submission), std::move(submitter)));
  }
  nb::list texts;
  for (const std::string& warning : warnings) texts.append(as_bytes(warning));
  return nb::make_tuple(as_pairs(jobs), texts);
}

// Whether they have all ended in time.
bool wait(Queue& queue, const Ranges& jobs, std::optional<double> seconds, bool only_cancelled) {
  struct TimeIsUp {};
  const auto start = std::chrono::steady_clock::now();
  const auto on_progress = [&](const Progress& /*progress*/) {
    check_signals();
    const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
    if (seconds && waited.count() >= *seconds) throw TimeIsUp();
  };
  try {
    return queue.wait(as_jobs(jobs), {.on_progress = on_progress, .only_cancelled = only_cancelled})
        .has_value();
  } catch (const TimeIsUp&) {
    return false;
  }
}

std::string status(Queue& queue, const Ranges& jobs) {
  JsonWriter json(JsonDocument::NonFinite::allowed);
  json.list([&] {
    queue.for_each_job(as_jobs(jobs), [&](const JobReport& job) {
      json.object([&] { write_job_members(json, job); });
    });
  });
  return json.take();
}

std::string details(Queue& queue, const Ranges& jobs) {
  JsonWriter json(JsonDocument::NonFinite::allowed);
  json.list([&] {
    queue.for_each_job_in_detail(as_jobs(jobs), [&](const JobReport& job, const JobDetails& more) {
      json.object([&] { write_detailed_members(json, job, more); });
    });
  });
  return json.take();
}

std::string table(Queue& queue, const Ranges& jobs, const std::vector<std::string>& sort) {
  ResultTable results;
  queue.for_each_job(as_jobs(jobs), [&](const JobReport& job) { results.add(job); });
  const std::vector<ResultTable::Column> columns = results.columns();
  JsonWriter json(JsonDocument::NonFinite::allowed);
  json.list([&] {
    for (const std::size_t row : results.sorted_by(sort)) results.write_row(json, row, columns);
  });
  return json.take();
}

// Returns the new jobs, and the earlier ones without recorded code.
std::pair<Ranges, Ranges> run_again(Queue& queue, const Ranges& jobs, const nb::bytes& terms) {
  const JsonDocument document("the terms", as_text(terms));
  const Unlocked unlocked;
  check_keys(document.root(), "a job's terms", term_keys());
  const Rerun again = rerun(queue, as_jobs(jobs), read_terms(document.root(), current_folder()));
  return {as_pairs(again.jobs), as_pairs(again.without_code)};
}

// `terms` is an object with some of a job's keys.
Ranges change(Queue& queue, const Ranges& jobs, const nb::bytes& terms, bool to_front,
              bool is_retry) {
  const JsonDocument document("the terms", as_text(terms));
  const Unlocked unlocked;
  check_keys(document.root(), "a job's terms", term_keys());
  JobEdit edit = read_terms(document.root(), current_folder());
  if (!is_retry) return as_pairs(queue.update(as_jobs(jobs), std::move(edit), to_front));
  return as_pairs(queue.retry(
      as_jobs(jobs), document.root().items.empty() ? std::nullopt : std::optional(std::move(edit)),
      to_front));
}

// For the script that writes the schema, the man page and the manual's tables.
std::string job_keys_as_json() {
  JsonWriter json;
  json.list([&] {
    for (const JobKey& key : job_keys()) {
      std::vector<const char*> sorts;
      for (const JobSort sort : kJobSorts) {
        if (key.applies_to.has(sort)) sorts.push_back(name_of(sort));
      }
      json.object([&] {
        json.member("name", key.name);
        json.member("form", name_of(key.type.form));
        json.member("least", key.type.least);
        json.member("most", key.type.most);
        json.member("sorts", sorts);
        json.member("option", key.option != nullptr ? std::optional(key.option) : std::nullopt);
        json.member("is_term", key.is_term());
        json.member("is_for_pools", key.is_for_pools);
        json.member("help", key.help);
        json.member("details", key.details);
      });
    }
  });
  return json.take();
}

nb::bytes read_logs(Queue& queue, const Ranges& jobs, std::optional<std::uint64_t> last_lines) {
  std::string log;
  {
    const Unlocked unlocked;
    queue.for_each_job(as_jobs(jobs), [&](const JobReport& job) {
      LogReader reader(job.log);
      if (last_lines) reader.skip_to_last_lines(*last_lines);
      for (std::string more = reader.read_more(); !more.empty(); more = reader.read_more())
        log += more;
    });
  }
  return as_bytes(log);
}

}  // namespace

void bind_queue(nb::module_& module) {
  using Scope = Select::Scope;
  const auto select = [](Scope scope) {
    return [scope](Queue& queue, const std::vector<std::string>& names) {
      return as_pairs(queue.select(names, scope));
    };
  };
  module.def("job_keys", job_keys_as_json);
  module.def("state_folder", [] { return as_bytes(StateFolder::from_environment().path()); });
  nb::class_<Queue>(module, "Queue")
      .def("__init__",
           [](Queue* queue, const nb::bytes& folder) {
             new (queue) Queue(StateFolder(as_text(folder)));
           })
      .def_static("of_batch",
                  [](const nb::bytes& record) { return Queue::of_batch(as_text(record)); })
      .def("submit", submit)
      .def("rerun", run_again)
      .def(
          "finish",
          [](Queue& queue, const Ranges& jobs) { return as_pairs(queue.finish(as_jobs(jobs))); },
          WithoutGil())
      .def("select", select(Scope::all), WithoutGil())
      .def("select_awaitable", select(Scope::awaitable), WithoutGil())
      .def(
          "take_removed_failure",
          [](Queue& queue) { return queue.take_removed_failure().value_or(JobId{}).value; },
          WithoutGil())
      .def("wait", wait, nb::arg("jobs"), nb::arg("seconds").none(), nb::arg("only_cancelled"),
           WithoutGil())
      .def("status", status, WithoutGil())
      .def("details", details, WithoutGil())
      .def("table", table, WithoutGil())
      .def("read_logs", read_logs, nb::arg("jobs"), nb::arg("last_lines").none())
      .def("change", change, nb::arg("jobs"), nb::arg("terms"), nb::arg("to_front"),
           nb::arg("is_retry"))
      .def(
          "cancel",
          [](Queue& queue, const Ranges& jobs) { return as_pairs(queue.cancel(as_jobs(jobs))); },
          WithoutGil())
      .def(
          "set_held",
          [](Queue& queue, const Ranges& jobs, bool held) {
            return as_pairs(queue.set_held(as_jobs(jobs), held));
          },
          WithoutGil());
}

}  // namespace gpuherd::python
