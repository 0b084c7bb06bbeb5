#include "gpuherd/dispatcher/store/job_queries.hpp"

#include <algorithm>

namespace gpuherd {
namespace {

std::vector<JobId> lowest(std::vector<JobId> ids, std::uint64_t most) {
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
  ids.resize(std::min<std::uint64_t>(ids.size(), most));
  return ids;
}

void read_ids(Rows rows, std::vector<JobId>& ids) {
  while (rows.next()) ids.push_back(rows.id<JobId>(0));
}

}  // namespace

std::vector<StoredJob> JobQueries::read(JobRange range, std::uint64_t most) {
  std::vector<StoredJob> jobs;
  for (const JobRange& part : hidden_.visible({range}))
    std::ranges::move(read_jobs(database_, part, most - jobs.size()), std::back_inserter(jobs));
  return jobs;
}

std::vector<JobId> JobQueries::ids_within(JobRange range, std::uint64_t most) {
  std::vector<JobId> ids;
  for (const JobRange& part : hidden_.visible({range}))
    read_ids(database_.query("SELECT id FROM jobs WHERE id BETWEEN ? AND ? ORDER BY id LIMIT ?",
                             part, most - ids.size()),
             ids);
  return ids;
}

std::vector<JobId> JobQueries::in_state(JobState state, JobRange range, std::uint64_t most,
                                        std::string_view bearing) {
  if (!bearing.empty()) return failed_bearers(state, range, most, bearing);
  std::vector<JobId> ids;
  for (const JobRange& part : hidden_.visible({range})) {
    read_ids(database_.query("SELECT id FROM jobs INDEXED BY jobs_by_state WHERE state = ? AND id "
                             "BETWEEN ? AND ? ORDER BY id LIMIT ?",
                             state, part, most - ids.size()),
             ids);
  }
  return ids;
}

std::vector<JobId> JobQueries::failed_bearers(JobState state, JobRange range, std::uint64_t most,
                                              std::string_view name) {
  std::vector<JobId> ids;
  Rows groups = database_.query(
      "SELECT id, last_job FROM failed_groups AS failed CROSS JOIN groups USING (id) "
      "WHERE failed.name = ?1 AND state = ?2 AND id <= ?4 "
      "AND id >= coalesce((SELECT max(id) FROM groups WHERE id <= ?3), 0) ORDER BY id",
      name, state, range);
  while (ids.size() < most && groups.next()) {
    const JobRange part{std::max(range.first, groups.id<JobId>(0)),
                        std::min(range.last, groups.id<JobId>(1))};
    std::ranges::copy(in_state(state, part, most - ids.size()), std::back_inserter(ids));
  }
  read_ids(database_.query("SELECT id FROM jobs INDEXED BY failures_by_name WHERE state > 2 AND "
                           "name = ? AND state = ? AND id BETWEEN ? AND ? ORDER BY id LIMIT ?",
                           name, state, range, most),
           ids);
  return lowest(std::move(ids), most);
}

std::vector<JobId> JobQueries::skipped_for(JobId failed, JobId from, std::uint64_t most) {
  std::vector<JobId> ids;
  read_ids(
      database_.query(
          "SELECT id FROM jobs INDEXED BY jobs_by_cause WHERE skipped_for > 0 AND skipped_for = ? "
          "AND id >= ? AND NOT foreground AND NOT replaced ORDER BY id LIMIT ?",
          failed, from, most),
      ids);
  return ids;
}

std::vector<JobId> JobQueries::replaced_within(JobRange range, std::uint64_t most) {
  std::vector<JobId> ids;
  read_ids(database_.query("SELECT id FROM jobs INDEXED BY replaced_jobs WHERE replaced AND id "
                           "BETWEEN ? AND ? ORDER BY id LIMIT ?",
                           range, most),
           ids);
  return ids;
}

bool JobQueries::bears(JobId job, std::string_view name) {
  return database_.number(
             "SELECT ? IN (name, (SELECT name FROM groups WHERE id = in_group)) FROM jobs WHERE id "
             "= ?",
             name, job) != 0;
}

std::vector<JobId> JobQueries::gathered_in(std::string_view group, JobId from, std::uint64_t most) {
  std::vector<JobId> ids;
  read_ids(database_.query("SELECT id FROM jobs INDEXED BY jobs_by_gathering WHERE gathered_in = ? "
                           "AND id >= ? ORDER BY id LIMIT ?",
                           group, from, most),
           ids);
  return ids;
}

std::vector<std::string> JobQueries::gatherings_within(JobRange range) {
  Rows rows = database_.query(
      "SELECT DISTINCT gathered_in FROM jobs NOT INDEXED WHERE id BETWEEN ? AND ? "
      "AND gathered_in IS NOT NULL",
      range);
  std::vector<std::string> names;
  while (rows.next()) names.emplace_back(rows.bytes(0));
  return names;
}

std::optional<JobRange> JobQueries::span_of(std::string_view name) {
  std::optional<JobRange> span;
  for (const JobRange& part : hidden_.visible({kAllJobs})) {
    const JobRanges first = named(name, part, 1);
    if (first.empty()) continue;
    const JobId last{
        database_.number("SELECT max(last) FROM (SELECT max(id) AS last FROM jobs WHERE name = ?1 "
                         "AND id <= ?2 UNION ALL "
                         "SELECT last_job FROM groups WHERE id = (SELECT max(id) FROM groups WHERE "
                         "name = ?1 AND id <= ?2))",
                         name, part.last)};
    span = {span.value_or(first[0]).first, last};
  }
  return span;
}

JobRanges JobQueries::named(std::string_view name, JobRange range, std::uint64_t most) {
  Rows rows = database_.query(
      "SELECT id, last_job FROM groups INDEXED BY groups_by_name WHERE name = ?1 AND id BETWEEN ?2 "
      "AND ?3 UNION ALL "
      "SELECT id, id FROM jobs INDEXED BY jobs_by_name WHERE name = ?1 AND id BETWEEN ?2 AND ?3 "
      "ORDER BY 1 LIMIT ?4",
      name, range, most);
  JobRanges ranges;
  while (rows.next()) ranges.push_back({rows.id<JobId>(0), rows.id<JobId>(1)});
  return ranges;
}

std::vector<std::uint64_t> JobQueries::latest_run_times(JobRange range, std::uint64_t most) {
  Rows rows = database_.query(
      "SELECT max(latest.finished_at - started_at, 0) FROM jobs INDEXED BY jobs_by_state "
      "CROSS JOIN attempts AS latest ON job = id AND number = attempts "
      "WHERE jobs.state = ? AND id BETWEEN ? AND ? ORDER BY id DESC LIMIT ?",
      JobState::succeeded, range, most);
  std::vector<std::uint64_t> times;
  while (rows.next()) times.push_back(rows.number(0));
  return times;
}

std::uint64_t JobQueries::highest_peak(JobRange range, std::uint64_t most) {
  return database_.number(
      "SELECT max(peak_memory) FROM (SELECT peak_memory FROM jobs INDEXED BY jobs_by_state "
      "CROSS JOIN attempts ON job = id AND number = attempts "
      "WHERE jobs.state = ? AND id BETWEEN ? AND ? ORDER BY id DESC LIMIT ?)",
      JobState::succeeded, range, most);
}

std::uint64_t JobQueries::total_log_bytes() {
  return database_.number("SELECT sum(log_bytes) FROM jobs WHERE log_bytes > 0");
}

std::vector<LogSize> JobQueries::oldest_logs(std::uint64_t most) {
  Rows rows = database_.query(
      "SELECT id, log_bytes FROM jobs INDEXED BY jobs_with_logs "
      "WHERE log_bytes > 0 AND state >= ? ORDER BY id LIMIT ?",
      JobState::succeeded, most);
  std::vector<LogSize> logs;
  while (rows.next()) logs.push_back({rows.id<JobId>(0), rows.number(1)});
  return logs;
}

}  // namespace gpuherd
