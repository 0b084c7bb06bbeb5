#include "gpuherd/client/output/json_reports.hpp"

#include "gpuherd/client/output/job_request.hpp"
#include "gpuherd/client/output/job_table.hpp"
#include "gpuherd/client/output/live.hpp"
#include "gpuherd/client/output/terminal.hpp"

namespace gpuherd {
namespace {

std::optional<double> seconds_since_1970(std::int64_t microseconds) {
  return microseconds != 0 ? std::optional(static_cast<double>(microseconds) / 1e6) : std::nullopt;
}

}  // namespace

void write_device_members(JsonWriter& json, const Device& device) {
  json.member("index", device.index);
  json.member("id", device.id);
  json.member("pci", device.pci ? std::optional(device.pci->text()) : std::nullopt);
  json.member("uuid", device.uuid);
  json.member("name", device.view().name);
  json.member("kind", name_of(device.view().kind));
  json.member("backends", device.backends());
  json.member("memory_bytes", device.view().memory_bytes);
}

void write_job_members(JsonWriter& json, const JobReport& job) {
  json.member("id", job.id.value);
  json.member("name", job.name);
  json.member("description", job.description);
  json.member("state", name_of(job.state));
  json.member("attempts", job.attempts);
  json.member("exit_code", job.exit_code);
  json.member("signal", job.signal);
  json.member("reason", unless_empty(job.reason));
  json.key("result").embed(job.result);
  json.member("devices", job.devices);
  json.key("shares").object([&] {
    for (const Share& share : job.shares) json.member(share.device, share.rows);
  });
  json.member("peak_memory_bytes", job.peak_memory);
  json.member("load_percent", job.load_percent);
  json.member("warnings", job.warnings);
  json.member("output_tail", unless_empty(job.output_tail));
  json.member("submitted_at", seconds_since_1970(job.submitted_at));
  json.member("started_at", seconds_since_1970(job.started_at));
  json.member("finished_at", seconds_since_1970(is_finished(job.state) ? job.finished_at : 0));
  json.member("seconds", run_seconds(job));
  write_parameters(json, job.parameters);
  json.member("group", unless_empty(job.group));
  json.member("held", job.held);
  json.member("suspended", job.suspended);
  json.member("place", job.place > 0 ? std::optional(job.place) : std::nullopt);
  json.member("expected_start", seconds_since_1970(job.expected_start));
  json.member("log", unless_empty(job.log));
  json.member("host", unless_empty(job.host));
  json.member("resumed", job.from_earlier_run);
  json.member("finished_early", job.finished_early);
  if (!job.code || job.code->id.empty()) return json.key("code").embed("null");
  json.key("code").object([&] {
    json.member("id", job.code->id);
    json.member("commit", unless_empty(job.code->commit));
    json.member("modified", job.code->modified);
  });
}

void write_parameters(JsonWriter& json, const std::vector<Parameter>& parameters) {
  json.key("parameters").object([&] {
    for (const Parameter& parameter : parameters)
      parameter.is_json ? json.key(parameter.name).embed(parameter.value)
                        : json.member(parameter.name, parameter.value);
  });
}

void write_detailed_members(JsonWriter& json, const JobReport& job, const JobDetails& details) {
  write_job_members(json, job);
  json.key("request").object([&] { write_request_members(json, details.spec, details.sweep); });
  const auto* work = std::get_if<CommandWork>(&details.spec.work);
  json.member("image_digest",
              work != nullptr && work->image ? unless_empty(work->image->digest) : std::nullopt);
  json.key("curve").list([&] {
    for (const std::string& line : curve_of(job)) json.embed(line);
  });
  json.key("history").list([&] {
    for (const AttemptReport& attempt : details.attempts) {
      json.object([&] {
        json.member("attempt", attempt.number);
        json.member("state", name_of(attempt.state));
        json.member("reason", unless_empty(attempt.reason));
        json.member("host", unless_empty(attempt.host));
        json.member("devices", attempt.devices);
        json.member("cpus", attempt.cpus);
        json.member("code", unless_empty(attempt.code));
        json.member("started_at", seconds_since_1970(attempt.started_at));
        json.member("finished_at", seconds_since_1970(attempt.finished_at));
        json.member("seconds", run_seconds(attempt));
        json.member("peak_memory_bytes", attempt.peak_memory);
      });
    }
  });
}

void print_jobs_member(JsonWriter& json, Queue& queue, const JobRanges& jobs) {
  json.key("jobs").list([&] {
    queue.for_each_job(jobs, [&](const JobReport& job) {
      json.object([&] { write_job_members(json, job); });
      print(json.take());
    });
  });
}

void print_job_json(const JobReport& job) {
  JsonWriter json;
  json.object(
      [&] { json.key("jobs").list([&] { json.object([&] { write_job_members(json, job); }); }); });
  print(json.take());
}

void print_jobs_json(Queue& queue, const JobRanges& jobs) {
  JsonWriter json;
  json.object([&] { print_jobs_member(json, queue, jobs); });
  print(json.take());
}

}  // namespace gpuherd
