#include "gpuherd/dispatcher/store/job_rows.hpp"

#include <fmt/ranges.h>

#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/wire/codec.hpp"
#include "gpuherd/dispatcher/store/codes.hpp"

namespace gpuherd {
namespace {

std::vector<std::string> items_of(std::string_view list, char separator) {
  return list.empty() ? std::vector<std::string>() : split(list, separator);
}

std::vector<std::uint32_t> cpus_in(std::string_view list) {
  std::vector<std::uint32_t> cpus;
  for (const std::string& cpu : items_of(list, ','))
    cpus.push_back(static_cast<std::uint32_t>(parse_digits(cpu).value_or(0)));
  return cpus;
}

// Reads a row's columns from left to right.
class Cells {
 public:
  explicit Cells(const Rows& row) : row_(row) {}

  [[nodiscard]] bool is_null() const { return row_.is_null(next_); }
  std::string text() { return std::string(row_.bytes(next_++)); }

  template <class... Values>
  void take(Values&... values) {
    (take_one(values), ...);
  }

 private:
  void take_one(std::string& value) { value = text(); }
  void take_one(JobId& job) { job = row_.id<JobId>(next_++); }
  void take_one(JobState& state) {
    const std::uint64_t number = row_.number(next_++);
    state = number < kJobStates.size() ? kJobStates.at(number) : JobState::lost;
  }
  template <class Number>
  void take_one(Number& number) {
    number = static_cast<Number>(row_.number(next_++));
  }
  template <class Number>
  void take_one(std::optional<Number>& number) {
    if (!is_null()) return take_one(number.emplace());
    ++next_;
  }

  const Rows& row_;
  int next_ = 0;
};

std::shared_ptr<const Code> code_in(std::string_view record) try {
  return record.empty() ? nullptr : std::make_shared<Code>(decode<Code>(record));
} catch (const DecodeError&) {
  return std::make_shared<Code>(Code{.problem = "its record in the queue is damaged"});
}

AttemptRecord read_attempt(Cells& cells) {
  AttemptRecord attempt;
  cells.take(attempt.number, attempt.state, attempt.reason, attempt.started_at, attempt.finished_at,
             attempt.boot, attempt.sealed, attempt.rows, attempt.exit_code, attempt.signal,
             attempt.timed_out, attempt.peak_memory, attempt.output_tail);
  attempt.devices = items_of(cells.text(), ',');
  const std::vector<std::string> rows = items_of(cells.text(), ',');
  for (std::size_t i = 0; i < std::min(rows.size(), attempt.devices.size()); ++i)
    attempt.shares.push_back({attempt.devices[i], parse_digits(rows[i]).value_or(0)});
  attempt.warnings = items_of(cells.text(), '\0');
  attempt.result = cells.text();
  attempt.cpus = cpus_in(cells.text());
  cells.take(attempt.claim, attempt.moves, attempt.eviction, attempt.host, attempt.inputs);
  attempt.code = code_in(cells.text());
  std::optional<std::uint32_t> load;
  std::uint32_t cores = 0;
  cells.take(load, cores, attempt.isolation);
  if (load) attempt.footprint = {*load, cores};
  return attempt;
}

}  // namespace

JobReport StoredJob::report() const {
  const AttemptRecord latest = attempt.value_or(AttemptRecord{});
  JobReport report{id,
                   name,
                   status.state,
                   status.attempts,
                   latest.exit_code,
                   latest.signal,
                   status.reason,
                   latest.output_tail,
                   latest.devices,
                   latest.shares,
                   latest.rows,
                   latest.peak_memory,
                   latest.warnings,
                   submitted_at,
                   latest.started_at,
                   status.finished_at,
                   latest.timed_out};
  if (status.state != JobState::queued) report.result = latest.result;
  report.held = status.held;
  report.host = latest.host;
  report.inputs = latest.inputs;
  report.footprint = latest.footprint;
  report.isolation = latest.isolation;
  if (latest.code) report.code = *latest.code;
  report.finished_early =
      status.state == JobState::succeeded && latest.eviction == Eviction::finished;
  if (!hook_warning.empty()) report.warnings.push_back(hook_warning);
  if (log_removed)
    report.warnings.emplace_back("its log was removed to keep all logs within \"all_logs_size\"");
  return report;
}

void write_status(Database& database, JobId job, const JobStatus& status) {
  database.run(
      "UPDATE jobs SET state = ?, cancelled = ?, foreground = ?, attempts = ?, last_attempt = ?, "
      "finished_at = ?, log_bytes = ?, reason = ?, skipped_for = ?, held = ? WHERE id = ?",
      status.state, status.cancelled, status.foreground, status.attempts, status.last_attempt,
      status.finished_at, status.log_bytes, status.reason, status.skipped_for, status.held, job);
}

void write_attempt(Database& database, JobId job, const AttemptRecord& attempt) {
  if (attempt.state == JobState::queued)
    return database.run("DELETE FROM attempts WHERE job = ? AND number = ?", job, attempt.number);
  std::vector<std::string> rows;
  rows.reserve(attempt.shares.size());
  for (const Share& share : attempt.shares) rows.push_back(std::to_string(share.rows));
  std::optional<std::uint64_t> code;
  if (attempt.code) code = Codes(database).note_use(*attempt.code, {job, job});
  database.run(
      "REPLACE INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, "
      "?, ?, ?, ?, ?, ?, ?)",
      job, attempt.number, attempt.state, attempt.reason, attempt.started_at, attempt.finished_at,
      attempt.boot, attempt.sealed, attempt.rows, attempt.exit_code, attempt.signal,
      attempt.timed_out, attempt.peak_memory, attempt.output_tail, join(attempt.devices, ","),
      join(rows, ","), join(attempt.warnings, std::string(1, '\0')),
      fmt::format("{}", fmt::join(attempt.cpus, ",")), attempt.claim, attempt.moves,
      attempt.eviction, attempt.host, code, attempt.inputs,
      attempt.footprint ? std::optional(attempt.footprint->load_percent) : std::nullopt,
      attempt.footprint.value_or(Footprint{}).core_percent, attempt.isolation);
  if (!attempt.result.empty()) {
    database.run("REPLACE INTO results VALUES (?, ?)", job, attempt.result);
  } else if (attempt.number > 1) {
    database.run("DELETE FROM results WHERE job = ?", job);
  }
}

std::vector<StoredJob> read_jobs(Database& database, JobRange range, std::uint64_t most) {
  Rows rows = database.query(
      "SELECT jobs.id, name, submitted_at, log_removed, hook_warning, jobs.state, cancelled, "
      "foreground, "
      "attempts, last_attempt, jobs.finished_at, log_bytes, jobs.reason, skipped_for, held, "
      "number, latest.state, latest.reason, started_at, latest.finished_at, boot, sealed, "
      "row_count, exit_code, signal, timed_out, peak_memory, output_tail, "
      "devices, rows_by_device, warnings, json, cpus, learned_claim, moves, eviction, host, "
      "inputs, codes.record, load_percent, core_percent, isolation FROM jobs "
      "LEFT JOIN attempts AS latest ON latest.job = jobs.id AND number = attempts "
      "LEFT JOIN codes ON codes.id = code "
      "LEFT JOIN results ON results.job = jobs.id WHERE jobs.id BETWEEN ? AND ? ORDER BY jobs.id",
      range);
  std::vector<StoredJob> jobs;
  for (std::size_t bytes = 0; jobs.size() < most && bytes < kResultBytesAtOnce && rows.next();) {
    StoredJob& job = jobs.emplace_back();
    JobStatus& status = job.status;
    Cells cells(rows);
    cells.take(job.id, job.name, job.submitted_at, job.log_removed, job.hook_warning, status.state,
               status.cancelled, status.foreground, status.attempts, status.last_attempt,
               status.finished_at, status.log_bytes, status.reason, status.skipped_for,
               status.held);
    if (!cells.is_null()) bytes += job.attempt.emplace(read_attempt(cells)).result.size();
  }
  return jobs;
}

std::vector<AttemptReport> read_attempts(Database& database, JobId job) {
  Rows rows = database.query(
      "SELECT number, state, reason, started_at, finished_at, peak_memory, devices, cpus, host, "
      "tree, inputs FROM attempts LEFT JOIN codes ON id = code WHERE job = ? ORDER BY number",
      job);
  std::vector<AttemptReport> attempts;
  while (rows.next()) {
    AttemptReport& attempt = attempts.emplace_back();
    Cells cells(rows);
    cells.take(attempt.number, attempt.state, attempt.reason, attempt.started_at,
               attempt.finished_at, attempt.peak_memory);
    attempt.devices = items_of(cells.text(), ',');
    attempt.cpus = cpus_in(cells.text());
    cells.take(attempt.host, attempt.code, attempt.inputs);
  }
  return attempts;
}

std::uint64_t move_environment(Database& database, SubmissionRecord& record) {
  const std::string variables = encode(std::exchange(record.submitter.environment, {}));
  const std::string key = digest(variables);
  database.run("INSERT OR IGNORE INTO environments (digest, variables) VALUES (?, ?)", key,
               variables);
  return database.number("SELECT id FROM environments WHERE digest = ?", key);
}

}  // namespace gpuherd
