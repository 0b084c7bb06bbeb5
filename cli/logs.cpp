#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/queue_choice.hpp"
#include "gpuherd/client/output/log_reader.hpp"
#include "gpuherd/client/output/terminal.hpp"
#include "gpuherd/client/queue.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/escape.hpp"

namespace gpuherd {
namespace {

void print_log(Queue& queue, JobReport job, bool follow, std::optional<std::uint64_t> last_lines) {
  const JobRanges jobs{{job.id, job.id}};
  LogReader log(job.log);
  if (last_lines) log.skip_to_last_lines(*last_lines);
  const auto print_news = [&] {
    // A batch names a log when its job starts.
    if (job.log.empty() && !queue.record().empty())
      log = LogReader(job.log = queue.reports(jobs).at(0).log);
    for (std::string text = log.read_more(); !text.empty(); text = log.read_more()) print(text);
    flush_output();
  };
  print_news();
  if (follow && !is_finished(job.state)) {
    queue.wait(jobs, {.on_progress = [&](const Progress& /*progress*/) { print_news(); },
                      .reports_outcome = false});
    print_news();
    job = queue.reports(jobs).at(0);
  }
  if (log.exists()) return;
  const bool ran = job.attempts > 0 && job.reason.empty();
  tell(fmt::format("job {} has no log: {}", job.id.value,
                   ran ? "kernel jobs write none, and nor do commands in the foreground or calls "
                         "that print nothing; any other's has been removed"
                       : name_of(job.state) + (job.reason.empty() ? "" : "; " + job.reason)));
}

}  // namespace

int logs_command(CommandLine& line) {
  std::vector<std::string> names;
  bool follow = false;
  std::optional<std::string> tail;
  QueueChoice choice(line);
  line.jobs(names)
      .flag("-f,--follow", follow, "Go on until the job ends")
      .value("-n,--tail", "N", tail, "Only the last lines")
      .parse();
  std::optional<std::uint64_t> last_lines;
  if (tail) last_lines = parse_option("--tail", *tail, 0, INT32_MAX);

  if (names.empty()) fail("name the job whose log to print");
  Queue queue = choice.open();
  const std::vector<JobReport> jobs = queue.reports(queue.select(names));
  for (const JobReport& job : jobs) {
    if (jobs.size() > 1)
      print(styled(fmt::format("==> {} {} <==", job.id.value, printable(job.name)), Style::bold,
                   stdout) +
            '\n');
    print_log(queue, job, follow, last_lines);
  }
  return 0;
}

}  // namespace gpuherd
