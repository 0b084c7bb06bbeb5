// A timeline in the trace-event format: a process per device, with its commands, tiles and idle
// gaps.
#include <algorithm>
#include <map>

#include "gpuherd/cli/commands.hpp"
#include "gpuherd/client/output/job_table.hpp"
#include "gpuherd/client/output/json_writer.hpp"
#include "gpuherd/client/queue.hpp"
#include "gpuherd/common/fail.hpp"

namespace gpuherd {
namespace {

// Shorter gaps are the hand-over between two spans.
constexpr std::int64_t kShortestGapMicroseconds = 1000;

struct Span {
  std::int64_t start = 0;
  std::int64_t end = 0;
  const char* category = "";
  std::string name;
  std::vector<std::pair<const char*, std::uint64_t>> numbers;
};

using Tracks = std::map<std::string, std::vector<Span>>;

Tracks collect(Queue& queue, const std::vector<std::string>& names) {
  Tracks tracks;
  for (const DeviceStatus& status : queue.overview({}, 0).devices)
    tracks[on_host(status.host, status.device.id)];
  std::map<JobId, std::string> kernel_jobs;
  queue.for_each_job(queue.select(names), [&](const JobReport& job) {
    const auto time = run_time(job);
    if (job.rows > 0) kernel_jobs[job.id] = job.name;
    if (job.rows > 0 || !time) return;
    for (const std::string& device :
         job.devices.empty() ? std::vector<std::string>{"no device"} : job.devices) {
      tracks[on_host(job.host, device)].push_back({job.started_at,
                                                   job.started_at + time->count(),
                                                   "command",
                                                   job.name,
                                                   {{"job", job.id.value}}});
    }
  });
  for (const TileSpan& tile : queue.recent_tiles().tiles) {
    const auto job = kernel_jobs.find(tile.job);
    if (job == kernel_jobs.end() && !names.empty()) continue;
    Span span{tile.started_at, tile.finished_at, "tile", "job on buffers"};
    span.numbers = {{"first", tile.first}, {"count", tile.count}};
    if (tile.job != JobId{}) {
      span.name = job != kernel_jobs.end() ? job->second : "removed job";
      span.numbers.emplace_back("job", tile.job.value);
    }
    tracks[tile.device].push_back(std::move(span));
  }
  return tracks;
}

void write_span(JsonWriter& json, const Span& span, std::size_t track, std::size_t row) {
  json.object([&] {
    json.member("ph", "X");
    json.member("name", span.name);
    json.member("cat", span.category);
    json.member("ts", span.start);
    json.member("dur", span.end - span.start);
    json.member("pid", track);
    json.member("tid", (1000 * track) + row);
    json.key("args").object([&] {
      for (const auto& [name, number] : span.numbers) json.member(name, number);
    });
  });
}

void write_track(JsonWriter& json, const std::string& device, std::vector<Span>& spans,
                 std::size_t track) {
  json.object([&] {
    json.member("ph", "M");
    json.member("name", "process_name");
    json.member("pid", track);
    json.key("args").object([&] { json.member("name", device); });
  });
  // Spans in one row must not overlap, so jobs that share a card get rows of their own.
  std::vector<std::int64_t> row_ends;
  std::ranges::sort(spans, {}, &Span::start);
  for (const Span& span : spans) {
    const std::int64_t busy_until = row_ends.empty() ? span.start : std::ranges::max(row_ends);
    if (span.start - busy_until >= kShortestGapMicroseconds)
      write_span(json, {busy_until, span.start, "idle", "idle"}, track, 0);
    auto row = std::ranges::find_if(row_ends, [&](std::int64_t end) { return end <= span.start; });
    if (row == row_ends.end()) row = row_ends.insert(row, 0);
    *row = span.end;
    write_span(json, span, track, row - row_ends.begin());
  }
}

}  // namespace

int trace_command(CommandLine& line) {
  std::vector<std::string> names;
  std::optional<std::string> output;
  line.jobs(names)
      .value("-o,--output", "FILE", output, "Where to write it; - is standard output")
      .parse();

  if (!output) fail("say where to write the trace, as with -o trace.json");
  Queue queue;
  Tracks tracks = collect(queue, names);
  JsonWriter json;
  json.object([&] {
    json.key("traceEvents").list([&] {
      std::size_t track = 0;
      for (auto& [device, spans] : tracks) write_track(json, device, spans, ++track);
    });
  });
  print_to(*output, json.take());
  return 0;
}

}  // namespace gpuherd
