#include "gpuherd/dispatcher/store/group_queries.hpp"

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/wire/codec.hpp"

namespace gpuherd {

std::vector<JobGroupRow> GroupQueries::read(Rows rows) const {
  std::vector<JobGroupRow> groups;
  while (rows.next()) {
    const JobRange jobs{rows.id<JobId>(0), rows.id<JobId>(1)};
    if (!hidden_.visible({jobs}).empty()) groups.push_back({jobs, std::string(rows.bytes(2))});
  }
  return groups;
}

Tally GroupQueries::stored_tally(JobRange groups) {
  Tally tally;
  for (const JobState state : kJobStates) {
    tally[state] = database_.number(
        "SELECT sum(jobs) FROM tallies WHERE state = ? AND in_group BETWEEN ? AND ?", state,
        groups);
  }
  return tally;
}

Tally GroupQueries::tally() {
  Tally tally = stored_tally({});
  for (const auto& [ids, stored] : hidden_.stored) tally[JobState::queued] -= stored;
  return tally;
}

Tally GroupQueries::tally(const JobGroupRow& group) {
  return stored_tally({group.jobs.first, group.jobs.first});
}

Tally GroupQueries::tally(JobRange range) {
  constexpr std::uint64_t kFewJobs = 1000;
  Tally tally;
  for (const JobRange& part : hidden_.visible({range})) {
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

Tally GroupQueries::count(JobRange range) {
  Tally tally;
  for (const JobState state : kJobStates) {
    tally[state] = database_.number(
        "SELECT count(*) FROM jobs INDEXED BY jobs_by_state WHERE state = ? AND id BETWEEN ? AND ?",
        state, range);
  }
  return tally;
}

std::vector<JobGroupRow> GroupQueries::in_state(JobState state, std::uint64_t most) {
  return read(
      database_.query("SELECT id, last_job, name FROM tallies CROSS JOIN groups ON id = in_group "
                      "WHERE state = ? ORDER BY in_group LIMIT ?",
                      state, most));
}

std::vector<JobGroupRow> GroupQueries::latest_in_state(JobState state, std::uint64_t most) {
  return read(
      database_.query("SELECT id, last_job, name FROM tallies CROSS JOIN groups ON id = in_group "
                      "WHERE state = ? ORDER BY in_group DESC LIMIT ?",
                      state, most));
}

std::vector<JobGroupRow> GroupQueries::latest(std::uint64_t most) {
  return read(
      database_.query("SELECT id, last_job, name FROM groups ORDER BY id DESC LIMIT ?", most));
}

std::vector<JobGroupRow> GroupQueries::within(JobRange range, std::uint64_t most) {
  return read(
      database_.query("SELECT id, last_job, name FROM groups WHERE id >= coalesce((SELECT max(id) "
                      "FROM groups WHERE id <= ?1), 0) "
                      "AND id <= ?2 AND last_job >= ?1 ORDER BY id LIMIT ?3",
                      range, most));
}

void GroupQueries::for_each_ended(const std::function<bool(const JobGroupRow&)>& visit) {
  Rows rows = database_.query(
      "SELECT id, last_job FROM groups INDEXED BY groups_by_end WHERE ended IS NOT NULL "
      "ORDER BY ended");
  while (rows.next() && visit({{rows.id<JobId>(0), rows.id<JobId>(1)}})) continue;
}

std::uint64_t GroupQueries::jobs_in_ended() {
  const Tally all = tally();
  return all.total() - all.unfinished() -
         database_.number(
             "SELECT sum(jobs) FROM groups INDEXED BY unfinished_sweeps CROSS JOIN tallies "
             "ON state IN (2, 3, 4, 5, 6) AND in_group = id WHERE ended IS NULL AND last_job > id");
}

JobRanges GroupQueries::leaving() {
  Rows row = database_.query(
      "SELECT id, last_job FROM groups INDEXED BY groups_by_end WHERE ended IS NOT NULL AND ended "
      "= 0");
  return row.next() ? JobRanges{{row.id<JobId>(0), row.id<JobId>(1)}} : JobRanges();
}

JobGroupRow GroupQueries::of(JobId job) {
  std::vector<JobGroupRow> groups = within({job, job}, 1);
  if (groups.empty()) fail("there is no job {}", job.value);
  return std::move(groups.front());
}

std::vector<JobGroupRow> GroupQueries::latest_successful(std::string_view name,
                                                         std::uint64_t most) {
  // From the last success down, or a long queue of that name would be read each time.
  return read(
      database_.query("SELECT id, last_job, name FROM groups INDEXED BY groups_by_name CROSS JOIN "
                      "tallies ON state = ?1 AND in_group = id "
                      "WHERE name = ?2 AND id <= (SELECT max(in_group) FROM tallies WHERE state = "
                      "?1) ORDER BY id DESC LIMIT ?3",
                      JobState::succeeded, name, most));
}

std::vector<SweepRow> GroupQueries::sweeps_within(JobRange range) {
  Rows rows = database_.query(
      "SELECT id, last_job, terms FROM groups WHERE terms IS NOT NULL AND id <= ?2 AND last_job >= "
      "?1 "
      "AND id >= coalesce((SELECT max(id) FROM groups WHERE id <= ?1), 0) ORDER BY id",
      range);
  std::vector<SweepRow> sweeps;
  while (rows.next()) {
    try {
      sweeps.push_back({{rows.id<JobId>(0), rows.id<JobId>(1)}, decode<SweepTerms>(rows.bytes(2))});
    } catch (const DecodeError&) {
      continue;  // Its jobs can still run.
    }
  }
  return sweeps;
}

}  // namespace gpuherd
