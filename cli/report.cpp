// One page with its data, style and script; cli/report/ has those.

#include <map>

#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/queue_choice.hpp"
#include "gpuherd/cli/report_curves.hpp"
#include "gpuherd/client/output/job_table.hpp"
#include "gpuherd/client/output/redaction.hpp"
#include "gpuherd/client/output/result_table.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "report_page.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kLongestCell = 300;
constexpr std::size_t kMostFailures = 500;

class PageData {
 public:
  explicit PageData(const std::vector<DeviceStatus>& devices) {
    for (const DeviceStatus& status : devices)
      track(on_host(status.host, status.device.id)).model = status.device.view().name;
  }

  void add(const JobReport& job, const JobDetails& details, Queue& queue) {
    for (const AttemptReport& attempt : details.attempts) {
      const auto time = run_time(attempt);
      if (!time) continue;
      const Span span{results_.size(), attempt.started_at, time->count(), attempt.state,
                      attempt.number};
      for (const std::string& device : attempt.devices)
        track(on_host(attempt.host, device)).spans.push_back(span);
      if (attempt.devices.empty()) track(on_host(attempt.host, "no device")).spans.push_back(span);
    }
    const bool has_failed = job.state == JobState::failed || job.state == JobState::lost;
    if (has_failed || !job.warnings.empty())
      (has_failed ? failures_ : warned_).add(job, details.spec, queue);
    curves_.add(results_.size(), job);
    results_.add(job);
  }

  std::string json(const std::string& title) {
    JsonWriter json;
    json.object([&] {
      json.member("title", title);
      json.member("made_at", microseconds_now() / 1000);
      write_results(json);
      curves_.write(json.key("curves"));
      json.key("tracks").list([&] {
        for (const Track& own : tracks_) json.object([&] { write_track(json, own); });
      });
      write_troubled(json.key("failures"), failures_);
      write_troubled(json.key("warnings"), warned_);
    });
    return json.take();
  }

 private:
  struct Span {
    std::size_t row = 0;
    std::int64_t start = 0;
    std::int64_t length = 0;
    JobState state = JobState::running;
    std::uint32_t attempt = 0;
  };

  struct Track {
    std::string device;
    std::string model;
    std::vector<Span> spans;
  };

  struct Troubled {
    std::vector<JobReport> first;
    std::size_t count = 0;

    void add(const JobReport& job, const JobSpec& spec, Queue& queue) {
      if (++count > kMostFailures) return;
      // A batch's record has no variables.
      const Environment inherited =
          queue.record().empty() ? queue.submitter_of(job.id).environment : Environment::current();
      first.push_back(without_variables(job, spec, inherited));
    }
  };

  Track& track(const std::string& device) {
    const auto [position, is_new] = positions_.try_emplace(device, tracks_.size());
    return is_new ? tracks_.emplace_back(Track{device}) : tracks_[position->second];
  }

  // Numbers go as text too, since a script would round long ones.
  void write_results(JsonWriter& json) const {
    constexpr std::array kRoles{"identity", "parameter", "result", "circumstance", "cost"};
    const std::vector<ResultTable::Column> columns = results_.columns();
    json.key("columns").list([&] {
      for (const ResultTable::Column& column : columns) {
        json.object([&] {
          json.member("name", column.name);
          json.member("role", kRoles.at(static_cast<std::size_t>(column.role)));
          json.member("numeric", column.has_only_numbers);
        });
      }
    });
    json.key("rows").list([&] {
      for (std::size_t row = 0; row < results_.size(); ++row) {
        json.list([&] {
          for (const ResultTable::Column& column : columns)
            json.value(shortened(results_.cell(row, column).text, kLongestCell));
        });
      }
    });
  }

  static void write_track(JsonWriter& json, const Track& own) {
    json.member("device", own.device);
    json.member("model", own.model);
    json.key("spans").list([&] {
      for (const Span& span : own.spans) {
        json.list([&] {
          json.value(span.row);
          json.value(static_cast<double>(span.start) / 1000);
          json.value(static_cast<double>(span.length) / 1000);
          json.value(name_of(span.state));
          json.value(span.attempt);
        });
      }
    });
  }

  static void write_troubled(JsonWriter& json, const Troubled& jobs) {
    json.object([&] {
      json.member("count", jobs.count);
      json.key("jobs").list([&] {
        for (const JobReport& job : jobs.first) {
          json.object([&] {
            json.member("id", job.id.value);
            json.member("name", job.name);
            json.member("command", job.description);
            json.member("reason",
                        printable_lines(job.state == JobState::succeeded ? "" : job.reason));
            json.member("warnings", job.warnings);
            json.member("last_lines", printable_lines(job.output_tail));
          });
        }
      });
    });
  }

  ResultTable results_;
  ReportCurves curves_;
  std::vector<Track> tracks_;
  std::map<std::string, std::size_t> positions_;
  Troubled failures_;
  Troubled warned_;
};

// In JSON a < can only be inside a string, where it could end the element that holds the data.
void append_within_script(std::string& page, std::string_view json) {
  for (std::size_t at = 0; (at = json.find('<')) != std::string_view::npos;
       json.remove_prefix(at + 1))
    page.append(json.substr(0, at)).append("\\u003c");
  page += json;
}

}  // namespace

int report_command(CommandLine& line) {
  std::vector<std::string> names;
  std::optional<std::string> output;
  QueueChoice choice(line);
  line.jobs(names)
      .value("-o,--output", "FILE", output, "Where to write the page; - is standard output")
      .parse();
  if (!output) fail("say where to write the report, as with -o report.html");

  Queue queue = choice.open();
  const JobRanges jobs = queue.select(names);
  const Overview overview = queue.overview(jobs, 0);
  if (overview.tally.total() > kMaxReportedJobs)
    fail("a report has at most {} jobs, and those are {}; name fewer",
         with_commas(kMaxReportedJobs), with_commas(overview.tally.total()));
  PageData data(overview.devices);
  queue.for_each_job_in_detail(jobs, [&](const JobReport& job, const JobDetails& details) {
    data.add(job, details, queue);
  });

  constexpr std::string_view kMark = "GPUHERD_DATA";
  std::string page(kReportPage.substr(0, kReportPage.find(kMark)));
  append_within_script(page,
                       data.json(names.empty() ? "All jobs" : shortened(join(names, ", "), 100)));
  page += kReportPage.substr(kReportPage.find(kMark) + kMark.size());
  print_to(*output, page);
  return 0;
}

}  // namespace gpuherd
