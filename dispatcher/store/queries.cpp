// Store: what can be asked of it.
#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/wire/codec.hpp"
#include "gpuherd/dispatcher/store/store.hpp"

namespace gpuherd {
namespace {

template <class Value>
Value decode_first(Rows rows, std::string_view what) {
  try {
    if (rows.next()) return decode<Value>(rows.bytes(0));
  } catch (const DecodeError&) {
    fail("its {} in the queue is damaged; submit it again", what);
  }
  fail("its {} is missing from the queue; submit it again", what);
}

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

std::vector<Store::Group> Store::read_groups(Rows rows) const {
  std::vector<Group> groups;
  while (rows.next()) {
    const JobRange jobs{rows.id<JobId>(0), rows.id<JobId>(1)};
    if (!visible({jobs}).empty()) groups.push_back({jobs, std::string(rows.bytes(2))});
  }
  return groups;
}

std::optional<JobRange> Store::find_submission(std::string_view token) {
  Rows rows = database_.query("SELECT id, last_job FROM submissions WHERE token = ?", token);
  if (!rows.next()) return std::nullopt;
  return JobRange{rows.id<JobId>(0), rows.id<JobId>(1)};
}

JobId Store::submission_start(JobId job) {
  return {database_.number("SELECT max(id) FROM submissions WHERE id <= ?", job)};
}

std::shared_ptr<const SubmissionRecord> Store::submission_of(JobId job) {
  if (!cached_range_.contains(job)) {
    const JobId first = submission_start(job);
    auto record = decode_first<SubmissionRecord>(
        database_.query("SELECT record FROM submissions WHERE id = ?", first), "environment");
    record.submitter.environment = decode_first<Environment>(
        database_.query("SELECT variables FROM submissions JOIN environments ON environments.id = "
                        "environment WHERE submissions.id = ?",
                        first),
        "environment");
    cached_submission_ = std::make_shared<SubmissionRecord>(std::move(record));
    cached_range_ = {first,
                     {database_.number("SELECT last_job FROM submissions WHERE id = ?", first)}};
  }
  return cached_submission_;
}

JobSpec Store::spec(JobId job) {
  return decode_first<JobSpec>(database_.query("SELECT spec FROM specs WHERE id = ?", job),
                               "description");
}

KernelSource Store::kernel(std::string_view id) {
  return decode_first<KernelSource>(database_.query("SELECT source FROM kernels WHERE id = ?", id),
                                    "kernel");
}

std::vector<StoredJob> Store::jobs(JobRange range, std::uint64_t most) {
  std::vector<StoredJob> jobs;
  for (const JobRange& part : visible({range}))
    std::ranges::move(read_jobs(database_, part, most - jobs.size()), std::back_inserter(jobs));
  return jobs;
}

std::vector<JobId> Store::ids_within(JobRange range, std::uint64_t most) {
  std::vector<JobId> ids;
  for (const JobRange& part : visible({range}))
    read_ids(database_.query("SELECT id FROM jobs WHERE id BETWEEN ? AND ? ORDER BY id LIMIT ?",
                             part, most - ids.size()),
             ids);
  return ids;
}

std::vector<JobId> Store::jobs_in(JobState state, JobRange range, std::uint64_t most,
                                  std::string_view bearing) {
  if (!bearing.empty()) return failed_bearers(state, range, most, bearing);
  std::vector<JobId> ids;
  for (const JobRange& part : visible({range})) {
    read_ids(database_.query("SELECT id FROM jobs INDEXED BY jobs_by_state WHERE state = ? AND id "
                             "BETWEEN ? AND ? ORDER BY id LIMIT ?",
                             state, part, most - ids.size()),
             ids);
  }
  return ids;
}

std::vector<JobId> Store::failed_bearers(JobState state, JobRange range, std::uint64_t most,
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
    std::ranges::copy(jobs_in(state, part, most - ids.size()), std::back_inserter(ids));
  }
  read_ids(database_.query("SELECT id FROM jobs INDEXED BY failures_by_name WHERE state > 2 AND "
                           "name = ? AND state = ? AND id BETWEEN ? AND ? ORDER BY id LIMIT ?",
                           name, state, range, most),
           ids);
  return lowest(std::move(ids), most);
}

std::vector<JobId> Store::skipped_for(JobId failed, JobId from, std::uint64_t most) {
  std::vector<JobId> ids;
  read_ids(
      database_.query(
          "SELECT id FROM jobs INDEXED BY jobs_by_cause WHERE skipped_for > 0 AND skipped_for = ? "
          "AND id >= ? AND NOT foreground AND NOT replaced ORDER BY id LIMIT ?",
          failed, from, most),
      ids);
  return ids;
}

std::vector<JobId> Store::replaced_within(JobRange range, std::uint64_t most) {
  std::vector<JobId> ids;
  read_ids(database_.query("SELECT id FROM jobs INDEXED BY replaced_jobs WHERE replaced AND id "
                           "BETWEEN ? AND ? ORDER BY id LIMIT ?",
                           range, most),
           ids);
  return ids;
}

bool Store::bears(JobId job, std::string_view name) {
  return database_.number(
             "SELECT ? IN (name, (SELECT name FROM groups WHERE id = in_group)) FROM jobs WHERE id "
             "= ?",
             name, job) != 0;
}

std::vector<JobId> Store::gathered_in(std::string_view group, JobId from, std::uint64_t most) {
  std::vector<JobId> ids;
  read_ids(database_.query("SELECT id FROM jobs INDEXED BY jobs_by_gathering WHERE gathered_in = ? "
                           "AND id >= ? ORDER BY id LIMIT ?",
                           group, from, most),
           ids);
  return ids;
}

std::vector<std::string> Store::gatherings_within(JobRange range) {
  Rows rows = database_.query(
      "SELECT DISTINCT gathered_in FROM jobs NOT INDEXED WHERE id BETWEEN ? AND ? "
      "AND gathered_in IS NOT NULL",
      range);
  std::vector<std::string> names;
  while (rows.next()) names.emplace_back(rows.bytes(0));
  return names;
}

std::optional<JobRange> Store::span_of(std::string_view name) {
  std::optional<JobRange> span;
  for (const JobRange& part : visible({kAllJobs})) {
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

JobRanges Store::named(std::string_view name, JobRange range, std::uint64_t most) {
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

Tally Store::stored_tally(JobRange groups) {
  Tally tally;
  for (const JobState state : kJobStates) {
    tally[state] = database_.number(
        "SELECT sum(jobs) FROM tallies WHERE state = ? AND in_group BETWEEN ? AND ?", state,
        groups);
  }
  return tally;
}

Tally Store::tally() {
  Tally tally = stored_tally({});
  for (const auto& [ids, stored] : hidden_) tally[JobState::queued] -= stored;
  return tally;
}

Tally Store::tally(const Group& group) {
  return stored_tally({group.jobs.first, group.jobs.first});
}

Tally Store::tally(JobRange range) {
  constexpr std::uint64_t kFewJobs = 1000;
  Tally tally;
  for (const JobRange& part : visible({range})) {
    // Only the jobs outside of whole groups have to be counted.
    JobRange whole{kAllJobs.last, {}};
    if (part.size() > kFewJobs) {
      whole = {{database_.number("SELECT coalesce(min(id), ?2) FROM groups WHERE id >= ?1", part)},
               {database_.number("SELECT last_job FROM groups WHERE id <= ?1 AND last_job <= ?1 "
                                 "ORDER BY id DESC LIMIT 1",
                                 part.last)}};
    }
    if (whole.first >= whole.last) {
      tally += count(part);
      continue;
    }
    tally += stored_tally(whole);
    for (const JobRange& end : without({part}, {whole})) tally += count(end);
  }
  return tally;
}

Tally Store::count(JobRange range) {
  Tally tally;
  for (const JobState state : kJobStates) {
    tally[state] = database_.number(
        "SELECT count(*) FROM jobs INDEXED BY jobs_by_state WHERE state = ? AND id BETWEEN ? AND ?",
        state, range);
  }
  return tally;
}

std::vector<Store::Group> Store::groups_in(JobState state, std::uint64_t most) {
  return read_groups(
      database_.query("SELECT id, last_job, name FROM tallies CROSS JOIN groups ON id = in_group "
                      "WHERE state = ? ORDER BY in_group LIMIT ?",
                      state, most));
}

std::vector<Store::Group> Store::latest_groups_in(JobState state, std::uint64_t most) {
  return read_groups(
      database_.query("SELECT id, last_job, name FROM tallies CROSS JOIN groups ON id = in_group "
                      "WHERE state = ? ORDER BY in_group DESC LIMIT ?",
                      state, most));
}

std::vector<Store::Group> Store::latest_groups(std::uint64_t most) {
  return read_groups(
      database_.query("SELECT id, last_job, name FROM groups ORDER BY id DESC LIMIT ?", most));
}

std::vector<Store::Group> Store::groups_within(JobRange range, std::uint64_t most) {
  return read_groups(
      database_.query("SELECT id, last_job, name FROM groups WHERE id >= coalesce((SELECT max(id) "
                      "FROM groups WHERE id <= ?1), 0) "
                      "AND id <= ?2 AND last_job >= ?1 ORDER BY id LIMIT ?3",
                      range, most));
}

void Store::for_each_ended_group(const std::function<bool(const Group&)>& visit) {
  Rows rows = database_.query(
      "SELECT id, last_job FROM groups INDEXED BY groups_by_end WHERE ended IS NOT NULL "
      "ORDER BY ended");
  while (rows.next() && visit({{rows.id<JobId>(0), rows.id<JobId>(1)}})) continue;
}

std::uint64_t Store::jobs_in_ended_groups() {
  const Tally all = tally();
  return all.total() - all.unfinished() -
         database_.number(
             "SELECT sum(jobs) FROM groups INDEXED BY unfinished_sweeps CROSS JOIN tallies "
             "ON state IN (2, 3, 4, 5, 6) AND in_group = id WHERE ended IS NULL AND last_job > id");
}

JobRanges Store::leaving() {
  Rows row = database_.query(
      "SELECT id, last_job FROM groups INDEXED BY groups_by_end WHERE ended IS NOT NULL AND ended "
      "= 0");
  return row.next() ? JobRanges{{row.id<JobId>(0), row.id<JobId>(1)}} : JobRanges();
}

Store::Group Store::group_of(JobId job) {
  std::vector<Group> groups = groups_within({job, job}, 1);
  if (groups.empty()) fail("there is no job {}", job.value);
  return std::move(groups.front());
}

std::vector<Store::Group> Store::latest_successful_groups(std::string_view name,
                                                          std::uint64_t most) {
  // From the last success down, or a long queue of that name would be read each time.
  return read_groups(
      database_.query("SELECT id, last_job, name FROM groups INDEXED BY groups_by_name CROSS JOIN "
                      "tallies ON state = ?1 AND in_group = id "
                      "WHERE name = ?2 AND id <= (SELECT max(in_group) FROM tallies WHERE state = "
                      "?1) ORDER BY id DESC LIMIT ?3",
                      JobState::succeeded, name, most));
}

std::vector<Store::Sweep> Store::sweeps_within(JobRange range) {
  Rows rows = database_.query(
      "SELECT id, last_job, terms FROM groups WHERE terms IS NOT NULL AND id <= ?2 AND last_job >= "
      "?1 "
      "AND id >= coalesce((SELECT max(id) FROM groups WHERE id <= ?1), 0) ORDER BY id",
      range);
  std::vector<Sweep> sweeps;
  while (rows.next()) {
    try {
      sweeps.push_back({{rows.id<JobId>(0), rows.id<JobId>(1)}, decode<SweepTerms>(rows.bytes(2))});
    } catch (const DecodeError&) {
      continue;  // Its jobs can still run.
    }
  }
  return sweeps;
}

std::vector<std::uint64_t> Store::latest_run_times(JobRange range, std::uint64_t most) {
  Rows rows = database_.query(
      "SELECT max(latest.finished_at - started_at, 0) FROM jobs INDEXED BY jobs_by_state "
      "CROSS JOIN attempts AS latest ON job = id AND number = attempts "
      "WHERE jobs.state = ? AND id BETWEEN ? AND ? ORDER BY id DESC LIMIT ?",
      JobState::succeeded, range, most);
  std::vector<std::uint64_t> times;
  while (rows.next()) times.push_back(rows.number(0));
  return times;
}

std::uint64_t Store::highest_peak(JobRange range, std::uint64_t most) {
  return database_.number(
      "SELECT max(peak_memory) FROM (SELECT peak_memory FROM jobs INDEXED BY jobs_by_state "
      "CROSS JOIN attempts ON job = id AND number = attempts "
      "WHERE jobs.state = ? AND id BETWEEN ? AND ? ORDER BY id DESC LIMIT ?)",
      JobState::succeeded, range, most);
}

std::vector<Store::DueHook> Store::hooks_after(std::uint64_t hook, std::uint64_t most) {
  Rows rows = database_.query(
      "SELECT id, job, of_sweep FROM hooks WHERE id > ? ORDER BY id LIMIT ?", hook, most);
  std::vector<DueHook> hooks;
  while (rows.next()) hooks.push_back({rows.number(0), rows.id<JobId>(1), rows.number(2) != 0});
  return hooks;
}

std::uint64_t Store::total_log_bytes() {
  return database_.number("SELECT sum(log_bytes) FROM jobs WHERE log_bytes > 0");
}

std::vector<Store::LogSize> Store::oldest_logs(std::uint64_t most) {
  Rows rows = database_.query(
      "SELECT id, log_bytes FROM jobs INDEXED BY jobs_with_logs "
      "WHERE log_bytes > 0 AND state >= ? ORDER BY id LIMIT ?",
      JobState::succeeded, most);
  std::vector<LogSize> logs;
  while (rows.next()) logs.push_back({rows.id<JobId>(0), rows.number(1)});
  return logs;
}

}  // namespace gpuherd
