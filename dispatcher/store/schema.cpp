#include "gpuherd/dispatcher/store/schema.hpp"

#include <array>

#include "gpuherd/common/fail.hpp"

namespace gpuherd {
namespace {

// Entry n leads from format n to format n + 1. Entries are only ever added. Blobs are in the form
// of common/wire/codec.hpp. A submission or group has the id of its first job.
constexpr std::array kMigrations{R"sql(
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
)sql"};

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
  database.run_script("PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 33554432");
  database.run_script("PRAGMA temp_store = MEMORY");
  database.run_script(fsync ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL");
  for (std::size_t step = format; step < kMigrations.size(); ++step) {
    database.transaction([&] { database.run_script(kMigrations.at(step)); });
  }
}

}  // namespace gpuherd
