#include "gpuherd/dispatcher/store/schema.hpp"

#include <array>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/wire/codec.hpp"
#include "gpuherd/dispatcher/store/format_5.hpp"
#include "gpuherd/dispatcher/store/job_rows.hpp"

namespace gpuherd {
namespace {

// Blobs are in the form of common/wire/codec.hpp. A submission or group has the id of its first
// job.
constexpr const char* kFormat1 = R"sql(
  CREATE TABLE facts (name BLOB PRIMARY KEY, value NOT NULL) WITHOUT ROWID;
  CREATE TABLE submissions (
    id INTEGER PRIMARY KEY, last_job INTEGER NOT NULL, token BLOB NOT NULL UNIQUE, record BLOB NOT NULL);
  CREATE TABLE groups (id INTEGER PRIMARY KEY, last_job INTEGER NOT NULL, name BLOB NOT NULL);
  CREATE INDEX groups_by_name ON groups (name);
  CREATE TABLE kernels (id BLOB, submission INTEGER, source BLOB NOT NULL, PRIMARY KEY (id, submission));
  CREATE TABLE specs (id INTEGER PRIMARY KEY, spec BLOB NOT NULL);
  CREATE TABLE jobs (
    id INTEGER PRIMARY KEY, in_group INTEGER NOT NULL, name BLOB NOT NULL, state INTEGER NOT NULL,
    log_bytes INTEGER NOT NULL, record BLOB NOT NULL);
  CREATE INDEX jobs_by_name ON jobs (name);
  CREATE INDEX jobs_by_state ON jobs (state);
  CREATE INDEX jobs_with_logs ON jobs (id, log_bytes) WHERE log_bytes > 0;

  -- Jobs per state and group, so that `status` counts nothing. Group 0 is all of them.
  CREATE TABLE tallies (
    state INTEGER, in_group INTEGER, jobs INTEGER NOT NULL, PRIMARY KEY (state, in_group)) WITHOUT ROWID;
  CREATE TRIGGER job_changed AFTER UPDATE OF state ON jobs WHEN old.state != new.state BEGIN
    INSERT INTO tallies VALUES (new.state, new.in_group, 1), (new.state, 0, 1)
      ON CONFLICT (state, in_group) DO UPDATE SET jobs = jobs + 1;
    UPDATE tallies SET jobs = jobs - 1 WHERE state = old.state AND in_group = 0;
    DELETE FROM tallies WHERE state = old.state AND in_group = old.in_group AND jobs = 1;
    UPDATE tallies SET jobs = jobs - 1 WHERE state = old.state AND in_group = old.in_group;
  END;
  CREATE TRIGGER job_removed AFTER DELETE ON jobs BEGIN
    DELETE FROM specs WHERE id = old.id;
    UPDATE tallies SET jobs = jobs - 1 WHERE state = old.state AND in_group = 0;
    DELETE FROM tallies WHERE state = old.state AND in_group = old.in_group AND jobs = 1;
    UPDATE tallies SET jobs = jobs - 1 WHERE state = old.state AND in_group = old.in_group;
  END;
  PRAGMA user_version = 1;
)sql";

// The column `record` of the jobs is left empty, since only SQLite 3.35 could drop it.
constexpr const char* kFormat2 = R"sql(
  ALTER TABLE jobs ADD submitted_at INTEGER NOT NULL DEFAULT 0;  -- microseconds since 1970
  ALTER TABLE jobs ADD finished_at INTEGER NOT NULL DEFAULT 0;
  ALTER TABLE jobs ADD attempts INTEGER NOT NULL DEFAULT 0;
  ALTER TABLE jobs ADD last_attempt INTEGER NOT NULL DEFAULT 1;
  ALTER TABLE jobs ADD cancelled INTEGER NOT NULL DEFAULT 0;
  ALTER TABLE jobs ADD foreground INTEGER NOT NULL DEFAULT 0;
  ALTER TABLE jobs ADD log_removed INTEGER NOT NULL DEFAULT 0;
  ALTER TABLE jobs ADD reason BLOB NOT NULL DEFAULT x'';
  ALTER TABLE jobs ADD skipped_for INTEGER NOT NULL DEFAULT 0;
  CREATE INDEX jobs_by_cause ON jobs (skipped_for) WHERE skipped_for > 0;

  -- These find the jobs of a name that did not succeed, however many others did not.
  CREATE INDEX failures_by_name ON jobs (name, state) WHERE state > 2;
  CREATE TABLE failed_groups (
    name BLOB, state INTEGER, id INTEGER, PRIMARY KEY (name, state, id)) WITHOUT ROWID;
  INSERT INTO failed_groups SELECT name, state, id FROM tallies JOIN groups ON id = in_group WHERE state > 2;
  CREATE TRIGGER group_failed AFTER INSERT ON tallies WHEN new.state > 2 BEGIN
    INSERT INTO failed_groups SELECT name, new.state, id FROM groups WHERE id = new.in_group;
  END;
  CREATE TRIGGER group_recovered AFTER DELETE ON tallies WHEN old.state > 2 BEGIN
    DELETE FROM failed_groups WHERE state = old.state AND id = old.in_group
      AND name = (SELECT name FROM groups WHERE id = old.in_group);
  END;

  -- Runs of jobs that did not succeed and are gone, so that nobody takes them for successes.
  CREATE TABLE removed_failures (
    first INTEGER NOT NULL, last INTEGER, cleaned INTEGER, PRIMARY KEY (cleaned, last)) WITHOUT ROWID;

  -- Devices and their rows are separated by commas, and warnings by zero bytes.
  CREATE TABLE attempts (
    job INTEGER, number INTEGER, state INTEGER NOT NULL, reason BLOB NOT NULL,
    started_at INTEGER NOT NULL, finished_at INTEGER NOT NULL, boot BLOB NOT NULL,
    sealed INTEGER NOT NULL, row_count INTEGER NOT NULL, exit_code INTEGER, signal INTEGER,
    timed_out INTEGER NOT NULL, peak_memory INTEGER, output_tail BLOB NOT NULL,
    devices BLOB NOT NULL, rows_by_device BLOB NOT NULL, warnings BLOB NOT NULL,
    PRIMARY KEY (job, number)) WITHOUT ROWID;
  CREATE TRIGGER attempts_removed AFTER DELETE ON jobs BEGIN
    DELETE FROM attempts WHERE job = old.id;
  END;

  CREATE TABLE environments (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, variables BLOB NOT NULL);
  ALTER TABLE submissions ADD environment INTEGER;
  CREATE INDEX submissions_by_environment ON submissions (environment);
  CREATE INDEX kernels_by_submission ON kernels (submission);
  CREATE TRIGGER submission_removed AFTER DELETE ON submissions BEGIN
    DELETE FROM kernels WHERE submission = old.id;
    DELETE FROM environments WHERE id = old.environment
      AND NOT EXISTS (SELECT 1 FROM submissions WHERE environment = old.environment);
  END;
  PRAGMA user_version = 2;
)sql";

constexpr const char* kFormat3 = R"sql(
  CREATE TABLE results (job INTEGER PRIMARY KEY, json BLOB NOT NULL);
  CREATE TRIGGER result_removed AFTER DELETE ON jobs BEGIN
    DELETE FROM results WHERE job = old.id;
  END;
  PRAGMA user_version = 3;
)sql";

constexpr const char* kFormat4 = R"sql(
ALTER TABLE jobs ADD held INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD hook_warning BLOB NOT NULL DEFAULT x'';
-- The "group" that users give, which has nothing to do with the table `groups`.
ALTER TABLE jobs ADD gathered_in BLOB;
CREATE INDEX jobs_by_gathering ON jobs (gathered_in) WHERE gathered_in IS NOT NULL;
ALTER TABLE attempts ADD cpus BLOB NOT NULL DEFAULT x'';
ALTER TABLE groups ADD terms BLOB;
-- The `on_end` commands that are due or running: a job's own, or that of the sweep that it begins.
CREATE TABLE hooks (id INTEGER PRIMARY KEY AUTOINCREMENT, job INTEGER NOT NULL, of_sweep INTEGER NOT NULL);
PRAGMA user_version = 4;
)sql";

constexpr const char* kFormat5 = R"sql(
ALTER TABLE attempts ADD learned_claim INTEGER;
ALTER TABLE attempts ADD moves INTEGER NOT NULL DEFAULT 0;
ALTER TABLE attempts ADD eviction INTEGER NOT NULL DEFAULT 0;
PRAGMA user_version = 5;
)sql";

constexpr const char* kFormat6 = R"sql(
-- A later job with the same `work_key` replaces one that has ended.
ALTER TABLE jobs ADD work INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD replaced INTEGER NOT NULL DEFAULT 0;
-- With the name first, the jobs of a sweep lie together, and their ends write few pages.
CREATE INDEX replaceable_jobs ON jobs (name, work) WHERE state >= 2 AND NOT replaced;
CREATE INDEX replaced_jobs ON jobs (id) WHERE replaced;

-- The class Failures describes these three.
CREATE TABLE unreported (job INTEGER PRIMARY KEY);
CREATE TABLE removed_unreported (job INTEGER PRIMARY KEY);
CREATE TABLE trimmed_failures (name BLOB, job INTEGER, work INTEGER, PRIMARY KEY (name, job)) WITHOUT ROWID;
CREATE INDEX trimmed_by_job ON trimmed_failures (job);
CREATE INDEX trimmed_by_work ON trimmed_failures (work);
CREATE TRIGGER job_failed AFTER UPDATE OF state ON jobs
    WHEN new.state IN (3, 5, 6) AND new.state != old.state AND NOT new.foreground BEGIN
  INSERT OR IGNORE INTO unreported VALUES (new.id);
END;
CREATE TRIGGER job_retried AFTER UPDATE OF state ON jobs WHEN old.state >= 2 AND new.state < 2 BEGIN
  DELETE FROM unreported WHERE job = new.id;
  UPDATE jobs SET replaced = 0 WHERE id = new.id AND replaced;
  UPDATE groups SET ended = NULL WHERE id = new.in_group AND ended IS NOT NULL;
END;

-- Groups leave the history whole, in the order in which they have ended. 0 is for one that is
-- leaving, and null for one that has unfinished jobs.
ALTER TABLE groups ADD ended INTEGER;
UPDATE groups SET ended = id
  WHERE NOT EXISTS (SELECT 1 FROM tallies WHERE state IN (0, 1) AND in_group = groups.id);
CREATE INDEX groups_by_end ON groups (ended) WHERE ended IS NOT NULL;
CREATE INDEX unfinished_sweeps ON groups (id) WHERE ended IS NULL AND last_job > id;
CREATE TRIGGER group_ended AFTER DELETE ON tallies WHEN old.state < 2
    AND NOT EXISTS (SELECT 1 FROM tallies WHERE state IN (0, 1) AND in_group = old.in_group) BEGIN
  UPDATE groups SET ended = (SELECT coalesce(max(ended), 0) + 1 FROM groups WHERE ended IS NOT NULL)
    WHERE id = old.in_group;
END;
PRAGMA user_version = 6;
)sql";

constexpr const char* kFormat7 = R"sql(
  ALTER TABLE attempts ADD host BLOB NOT NULL DEFAULT x'';
  PRAGMA user_version = 7;
)sql";

constexpr const char* kFormat8 = R"sql(
  ALTER TABLE attempts ADD code INTEGER;
  ALTER TABLE attempts ADD inputs BLOB NOT NULL DEFAULT x'';
  CREATE TABLE codes (id INTEGER PRIMARY KEY, tree BLOB NOT NULL, record BLOB NOT NULL UNIQUE);
  CREATE INDEX codes_by_tree ON codes (tree);
  -- A code stays for as long as one of these ranges has a job.
  CREATE TABLE code_users (
    code INTEGER, first INTEGER, last INTEGER NOT NULL, PRIMARY KEY (code, first)) WITHOUT ROWID;
  CREATE INDEX code_users_by_first ON code_users (first);
  CREATE TRIGGER code_unused AFTER DELETE ON code_users
      WHEN NOT EXISTS (SELECT 1 FROM code_users WHERE code = old.code) BEGIN
    DELETE FROM codes WHERE id = old.code;
    REPLACE INTO facts VALUES ('prune', 'due');
  END;
  PRAGMA user_version = 8;
)sql";

constexpr const char* kFormat9 = R"sql(
  ALTER TABLE attempts ADD load_percent INTEGER;
  ALTER TABLE attempts ADD core_percent INTEGER NOT NULL DEFAULT 0;
  ALTER TABLE attempts ADD isolation INTEGER NOT NULL DEFAULT 0;
  PRAGMA user_version = 9;
)sql";

// Format 1 has only the latest attempt of each job.
void spread_into_columns(Database& database, JobId job, JobState state, std::string_view bytes) {
  JobRecord record;
  try {
    record = decode<JobRecord>(bytes);
  } catch (const DecodeError&) {
    record.report.reason = "its record in the queue was damaged";
  }
  JobReport& old = record.report;
  const bool log_removed = std::erase_if(old.warnings, [](const std::string& warning) {
                             return warning.starts_with("its log was removed");
                           }) > 0;
  database.run("UPDATE jobs SET record = x'', submitted_at = ?, log_removed = ? WHERE id = ?",
               old.submitted_at, log_removed, job);
  // "job 7 did not succeed"
  const std::vector<std::string> words = split(old.reason, ' ');
  const JobId skipped_for{
      state == JobState::skipped && words.size() > 1 ? parse_digits(words[1]).value_or(0) : 0};
  write_status(database, job,
               {state, false, record.foreground, old.attempts, record.last_attempt, old.finished_at,
                record.log_bytes, old.reason, skipped_for});
  if (old.attempts == 0) return;
  const bool has_had_another_life = state == JobState::queued || state == JobState::skipped;
  write_attempt(database, job,
                {{old.finished_at, old.exit_code, old.signal, old.command_timed_out,
                  old.output_tail, old.warnings},
                 old.attempts,
                 has_had_another_life ? JobState::failed : state,
                 old.reason,
                 old.started_at,
                 record.boot,
                 record.sealed,
                 old.devices,
                 old.shares,
                 old.rows,
                 old.peak_memory});
}

// Into the current tables.
void convert_records_of_format_1(Database& database) {
  // Row by row, since a table must not be changed under a query of it.
  for (JobId job;
       (job.value = database.number("SELECT min(id) FROM jobs WHERE id > ?", job)) != 0;) {
    std::optional<Rows> row = database.query("SELECT state, record FROM jobs WHERE id = ?", job);
    row->next();
    const JobState state =
        kJobStates.at(std::min<std::uint64_t>(row->number(0), kJobStates.size() - 1));
    const std::string bytes(row->bytes(1));
    row.reset();
    spread_into_columns(database, job, state, bytes);
  }
  for (JobId first; (first.value = database.number("SELECT min(id) FROM submissions WHERE id > ?",
                                                   first)) != 0;) {
    SubmissionRecord record;
    try {
      Rows row = database.query("SELECT record FROM submissions WHERE id = ?", first);
      row.next();
      record = decode<SubmissionRecord>(row.bytes(0));
    } catch (const DecodeError&) {
      continue;  // Its jobs say so when they are looked at.
    }
    const std::uint64_t environment = move_environment(database, record);
    database.run("UPDATE submissions SET record = ?, environment = ? WHERE id = ?", encode(record),
                 environment, first);
  }
}

// Entry n leads from format n to format n + 1. Entries are only ever added.
constexpr std::array kMigrations{kFormat1, kFormat2, kFormat3, kFormat4, kFormat5,
                                 kFormat6, kFormat7, kFormat8, kFormat9};

}  // namespace

void prepare_queue(Database& database, bool fsync) {
  // Exclusive locking also spares WAL its shared memory, which network file systems lack.
  database.run_script("PRAGMA locking_mode = EXCLUSIVE");
  const std::uint64_t format = database.number("PRAGMA user_version");
  if (format > kMigrations.size()) {
    fail(
        "the queue {} has format {}, from a newer gpuherd; this one reads up to format {}. "
        "Upgrade, or set GPUHERD_HOME to another folder",
        database.path(), format, kMigrations.size());
  }
  // A job's start or end changes a few bytes on each of six pages, which the log gets whole.
  if (format == 0) database.run_script("PRAGMA page_size = 1024");
  if (format < kMigrations.size()) database.run_script("PRAGMA auto_vacuum = INCREMENTAL");
  database.run_script("PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 33554432");
  database.run_script("PRAGMA temp_store = MEMORY");
  database.run_script(fsync ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL");
  if (format == kMigrations.size()) return;
  database.transaction([&] {
    for (std::size_t step = format; step < kMigrations.size(); ++step)
      database.run_script(kMigrations.at(step));
    if (format == 1) convert_records_of_format_1(database);
    if (format <= 5) convert_jobs_of_format_5(database);
  });
  // Only that turns auto_vacuum on in an old file. The queue works without.
  if (format == 1) database.try_script("VACUUM");
}

}  // namespace gpuherd
