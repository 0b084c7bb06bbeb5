#include <ctime>

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/queue_choice.hpp"
#include "gpuherd/client/output/job_request.hpp"
#include "gpuherd/client/output/job_table.hpp"
#include "gpuherd/client/output/json_reports.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kLongestResult = 2000;

std::string local_time(std::int64_t microseconds) {
  const std::time_t time = microseconds / 1'000'000;
  std::tm local{};
  return microseconds == 0 ? "" : fmt::format("{:%Y-%m-%d %H:%M:%S}", *localtime_r(&time, &local));
}

// Nothing for an empty text.
void print_fact(std::string_view label, const std::string& text) {
  for (const std::string& line :
       text.empty() ? std::vector<std::string>() : split(printable_lines(text), '\n'))
    print(fmt::format("{}{}\n",
                      styled(fmt::format("{:<12}", std::exchange(label, "")), Style::dim, stdout),
                      line));
}

void print_request(const JobReport& job, const JobDetails& details) {
  const JobSpec& spec = details.spec;
  const auto* command = std::get_if<CommandWork>(&spec.work);
  std::vector<std::string> terms = terms_of(spec, details.sweep);
  if (command == nullptr) {
    print_fact("kernel", job.description);
  } else {
    print_fact(command->call ? "call" : "command", describe(spec));
    if (command->call)
      print_fact("python",
                 command->arguments[0] +
                     (command->call->init.empty() ? "" : ", with " + command->call->init));
    print_fact("shell", command->shell.value_or(""));
    print_fact("folder", command->folder);
    print_fact("variables", shell_line(command->variables.entries));
    if (command->gpus == 1) terms.insert(terms.begin(), "1 GPU");
  }
  std::vector<std::string> parameters;
  parameters.reserve(job.parameters.size());
  for (const Parameter& parameter : job.parameters)
    parameters.push_back(parameter.name + "=" + shell_word(parameter.value));
  print_fact("parameters", join(parameters, " "));
  print_fact("request", join(terms, "; "));
  print_fact("on_end", spec.on_end.command);
  if (!details.sweep.on_end.command.empty())
    print_fact("on_end", details.sweep.on_end.command + "  (after its sweep)");
}

void print_code(const JobReport& job, const JobSpec& spec) {
  const auto* work = std::get_if<CommandWork>(&spec.work);
  if (work == nullptr) return;
  if (work->image) print_fact("image", work->image->digest);
  const std::optional<Code>& code =
      job.attempts > 0 || !work->runs_snapshot() ? job.code : std::optional<Code>(work->code);
  if (!code) return;
  if (code->id.empty()) return print_fact("code", "not recorded: " + code->problem);
  std::string text = code->short_id();
  if (!code->commit.empty())
    text += fmt::format(", commit {}{}", code->commit.substr(0, 12),
                        code->modified ? " with changes" : "");
  print_fact("code", text);
}

void print_attempts(const std::vector<AttemptReport>& attempts) {
  Table table({">ATTEMPT", "STATE", "STARTED", ">TIME", "DEVICES", ">PEAK MEMORY", "DETAIL"});
  for (const AttemptReport& attempt : attempts) {
    std::vector<std::string> detail{attempt.reason.substr(0, attempt.reason.find('\n'))};
    if (!attempt.cpus.empty())
      detail.push_back(fmt::format("on the CPUs {}", fmt::join(attempt.cpus, ",")));
    std::erase(detail, "");
    const auto time = run_time(attempt);
    table.add({std::to_string(attempt.number),
               {name_of(attempt.state), style_of(attempt.state)},
               local_time(attempt.started_at),
               time ? format_duration(*time) : "",
               on_host(attempt.host, join(attempt.devices, ",")),
               attempt.peak_memory ? format_size(*attempt.peak_memory) : "",
               join(detail, "; ")});
  }
  if (!table.empty()) print('\n' + table.text_within(terminal_width(stdout)));
}

void print_job(const JobReport& job, const JobDetails& details) {
  print(styled(fmt::format("job {}  {}", job.id.value, printable(job.name)), Style::bold, stdout) +
        '\n');
  print_fact("state", name_of(job.state) + (job.finished_early ? ", finished early" : "") +
                          (job.reason.empty() ? "" : ": " + job.reason));
  if (job.place > 0)
    print_fact("in line",
               fmt::format("place {}{}", job.place,
                           job.expected_start == 0
                               ? ""
                               : ", to start at about " + local_time(job.expected_start)));
  print_request(job, details);
  print_code(job, details.spec);
  print_fact("log", job.log + (job.log.empty() || file_exists(job.log) ? "" : "  (nothing in it)"));
  print_fact("submitted", local_time(job.submitted_at));
  if (is_finished(job.state)) print_fact("finished", local_time(job.finished_at));
  print_fact("result", shortened(job.result, kLongestResult));
  print_fact("warnings", join(job.warnings, "\n"));
  if (job.state != JobState::succeeded) print_fact("last lines", job.output_tail);
  print_attempts(details.attempts);
}

}  // namespace

int show_command(CommandLine& line) {
  std::vector<std::string> names;
  bool as_json = false;
  QueueChoice choice(line);
  line.jobs(names).json(as_json).parse();
  if (names.empty()) fail("name the job to show");

  Queue queue = choice.open();
  const JobRanges jobs = queue.select(names);
  if (!as_json) {
    const char* gap = "";
    queue.for_each_job_in_detail(jobs, [&](const JobReport& job, const JobDetails& details) {
      print(std::exchange(gap, "\n"));
      print_job(job, details);
    });
    return 0;
  }
  JsonWriter json;
  json.object([&] {
    json.key("jobs").list([&] {
      queue.for_each_job_in_detail(jobs, [&](const JobReport& job, const JobDetails& details) {
        json.object([&] { write_detailed_members(json, job, details); });
        print(json.take());
      });
    });
  });
  print(json.take());
  return 0;
}

}  // namespace gpuherd
