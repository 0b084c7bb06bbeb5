#include "gpuherd/dispatcher/store/store.hpp"

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/wire/codec.hpp"
#include "gpuherd/dispatcher/store/schema.hpp"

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

std::vector<JobId> read_ids(Rows rows) {
  std::vector<JobId> ids;
  while (rows.next()) ids.push_back(rows.job(0));
  return ids;
}

std::vector<Store::Group> read_groups(Rows rows) {
  std::vector<Store::Group> groups;
  while (rows.next()) groups.push_back({{rows.job(0), rows.job(1)}, std::string(rows.bytes(2))});
  return groups;
}

}  // namespace

Store::Store(const std::string& path, bool fsync) : database_(path) {
  prepare_queue(database_, fsync);
  last_id_ = {parse_digits(fact("last_job")).value_or(0)};
}

JobRange Store::add(SubmissionRecord origin, const Submission& submission, bool foreground) {
  const JobRange ids{next_id(), {last_id_.value + submission.jobs.size()}};
  database_.transaction([&] {
    const std::uint64_t environment = move_environment(database_, origin);
    database_.run("INSERT INTO submissions VALUES (?, ?, ?, ?, ?)", ids, origin.token,
                  encode(origin), environment);
    for (const KernelSource& source : submission.kernels) {
      database_.run("REPLACE INTO kernels VALUES (?, ?, ?)", source.id(), ids.first,
                    encode(source));
    }
    const std::int64_t now = microseconds_now();
    JobId id = ids.first;
    for (const JobGroup& group : submission.groups) {
      const JobRange members{id, {id.value + group.size - 1}};
      database_.run("INSERT INTO groups VALUES (?, ?, ?)", members, group.name);
      database_.run("INSERT INTO tallies VALUES (0, ?, ?)", members.first, group.size);
      for (; id <= members.last; ++id) {
        const JobSpec& spec = submission.jobs[id.value - ids.first.value];

        database_.run("INSERT INTO specs VALUES (?, ?)", id, encode(spec));
        database_.run(
            "INSERT INTO jobs (id, in_group, name, state, log_bytes, record, submitted_at, "
            "last_attempt, foreground) VALUES (?, ?, ?, 0, 0, x'', ?, ?, ?)",
            id, members.first, spec.name, now, spec.retries + 1, foreground);
      }
    }
    database_.run(
        "INSERT INTO tallies VALUES (0, 0, ?1) "
        "ON CONFLICT (state, in_group) DO UPDATE SET jobs = jobs + ?1",
        ids.size());
    set_fact("last_job", std::to_string(ids.last.value));
  });
  last_id_ = ids.last;
  return ids;
}

void Store::update(const std::vector<JobChange>& changes) {
  database_.transaction([&] {
    for (const JobChange& change : changes) {
      write_status(database_, change.job, change.status);
      if (change.attempt) write_attempt(database_, change.job, *change.attempt);
    }
  });
}

void Store::note_log_removed(JobId job) {
  database_.run("UPDATE jobs SET log_bytes = 0, log_removed = 1 WHERE id = ?", job);
}

void Store::remove(const std::vector<JobId>& jobs) {
  if (jobs.empty()) return;
  const auto [lowest, highest] = std::ranges::minmax(jobs);
  const JobRange touched{submission_start(lowest), highest};
  database_.transaction([&] {
    for (const JobId job : jobs) database_.run("DELETE FROM jobs WHERE id = ?", job);
    database_.run(
        "DELETE FROM groups WHERE id BETWEEN ? AND ? AND NOT EXISTS "
        "(SELECT 1 FROM jobs WHERE jobs.id BETWEEN groups.id AND groups.last_job)",
        touched);
    database_.run(
        "DELETE FROM submissions WHERE id BETWEEN ? AND ? AND NOT EXISTS "
        "(SELECT 1 FROM jobs WHERE jobs.id BETWEEN submissions.id AND submissions.last_job)",
        touched);
    database_.run("DELETE FROM kernels WHERE submission NOT IN (SELECT id FROM submissions)");
    database_.run(
        "DELETE FROM environments WHERE NOT EXISTS (SELECT 1 FROM submissions WHERE environment = "
        "environments.id)");
  });
}

std::string Store::fact(std::string_view name) {
  Rows rows = database_.query("SELECT value FROM facts WHERE name = ?", name);
  return rows.next() ? std::string(rows.bytes(0)) : "";
}

void Store::set_fact(std::string_view name, std::string_view value) {
  database_.run("REPLACE INTO facts VALUES (?, ?)", name, value);
}

std::optional<JobRange> Store::find_submission(std::string_view token) {
  Rows rows = database_.query("SELECT id, last_job FROM submissions WHERE token = ?", token);
  if (!rows.next()) return std::nullopt;
  return JobRange{rows.job(0), rows.job(1)};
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

std::vector<JobId> Store::jobs_in(JobState state, JobRange range, std::uint64_t most) {
  return read_ids(
      database_.query("SELECT id FROM jobs INDEXED BY jobs_by_state "
                      "WHERE state = ? AND id BETWEEN ? AND ? ORDER BY id LIMIT ?",
                      state, range, most));
}

std::vector<JobId> Store::jobs_in(std::span<const JobState> states, const JobRanges& ranges) {
  std::vector<JobId> jobs;
  for (const JobRange& range : ranges) {
    for (const JobState state : states)
      std::ranges::copy(jobs_in(state, range), std::back_inserter(jobs));
  }
  std::ranges::sort(jobs);
  return jobs;
}

std::vector<std::pair<JobId, JobState>> Store::finished_within(JobRange range, std::uint64_t most) {
  Rows rows = database_.query(
      "SELECT id, state FROM jobs WHERE id BETWEEN ? AND ? AND +state >= ? ORDER BY id LIMIT ?",
      range, JobState::succeeded, most);
  std::vector<std::pair<JobId, JobState>> jobs;
  while (rows.next()) jobs.emplace_back(rows.job(0), static_cast<JobState>(rows.number(1)));
  return jobs;
}

JobRanges Store::named(std::string_view name) {
  Rows rows = database_.query(
      "SELECT id, last_job FROM groups WHERE name = ?1 "
      "UNION SELECT id, id FROM jobs WHERE name = ?1 ORDER BY 1",
      name);
  JobRanges ranges;
  while (rows.next()) ranges.push_back({rows.job(0), rows.job(1)});
  return ranges;
}

Tally Store::stored_tally(JobId group) {
  Tally tally;
  for (const JobState state : kJobStates) {
    tally[state] =
        database_.number("SELECT jobs FROM tallies WHERE state = ? AND in_group = ?", state, group);
  }
  return tally;
}

Tally Store::tally() {
  return stored_tally({});
}

Tally Store::tally(const Group& group) {
  return stored_tally(group.jobs.first);
}

Tally Store::tally(JobRange range) {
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

std::uint64_t Store::total_log_bytes() {
  return database_.number("SELECT sum(log_bytes) FROM jobs WHERE log_bytes > 0");
}

std::vector<Store::LogSize> Store::oldest_logs(std::uint64_t most) {
  Rows rows = database_.query(
      "SELECT id, log_bytes FROM jobs INDEXED BY jobs_with_logs "
      "WHERE log_bytes > 0 AND state >= ? ORDER BY id LIMIT ?",
      JobState::succeeded, most);
  std::vector<LogSize> logs;
  while (rows.next()) logs.push_back({rows.job(0), rows.number(1)});
  return logs;
}

}  // namespace gpuherd
