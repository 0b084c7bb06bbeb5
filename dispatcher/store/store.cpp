#include "gpuherd/dispatcher/store/store.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "gpuherd/common/error.hpp"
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

struct InsertSql {
  InsertSql(std::string_view table, const std::string& row, std::size_t rows)
      : one(fmt::format("INSERT OR FAIL INTO {} VALUES {}", table, row)),
        many(one + ", " + join(std::vector(rows - 1, row), ", ")) {}

  std::string one;
  std::string many;
};

std::optional<std::string> encoded_if_any(const SweepTerms& terms) {
  return terms.any() ? std::optional(encode(terms)) : std::nullopt;
}

std::optional<std::string_view> group_or_null(const JobSpec& job) {
  return job.group.empty() ? std::nullopt : std::optional<std::string_view>(job.group);
}

}  // namespace

Store::Store(const std::string& path, bool fsync) : database_(path) {
  prepare_queue(database_, fsync);
  database_.keep_reserve();
  last_id_ = {parse_digits(fact("last_job")).value_or(0)};
  for (Rows rows = database_.query("SELECT id, last_job FROM submissions WHERE token < ''");
       rows.next();)
    abandoned_.push_back({rows.id<JobId>(0), rows.id<JobId>(1)});
  for (const JobRange& ids : abandoned_) hidden_.stored[ids] = groups().count(ids).total();
}

JobRange Store::reserve_ids(std::size_t count) {
  const JobRange ids{next_id(), {last_id_.value + count}};
  last_id_ = ids.last;
  hidden_.stored[ids] = 0;
  return ids;
}

// Until it is complete, it has a number in place of its token. SQLite sorts those before all text.
void Store::add_submission(JobRange ids, SubmissionRecord origin,
                           const std::vector<KernelSource>& kernels) {
  const std::uint64_t environment = move_environment(database_, origin);
  database_.run("INSERT INTO submissions VALUES (?1, ?2, ?1, ?3, ?4)", ids, encode(origin),
                environment);
  for (const KernelSource& source : kernels)
    database_.run("REPLACE INTO kernels VALUES (?, ?, ?)", source.id(), ids.first, encode(source));
  for (const Pins::OfFolder& pin : origin.pins.codes) codes().note_use(pin.code, ids);
  set_fact("last_job", std::to_string(last_id_.value));
}

void Store::note_own_code(JobId id, const JobSpec& job) {
  const auto* work = std::get_if<CommandWork>(&job.work);
  if (work != nullptr && work->code && !work->on_behalf_of) codes().note_use(*work->code, {id, id});
}

void Store::add_to_tally(JobId group, std::uint64_t queued) {
  database_.run(
      "INSERT INTO tallies VALUES (0, ?1, ?2) ON CONFLICT (state, in_group) DO UPDATE SET jobs = "
      "jobs + ?2",
      group, queued);
}

// Many rows to a statement, since much of its time goes into opening the indexes.
void Store::insert_jobs(const Arrival& arrival, JobId first, std::span<const JobSpec> jobs) {
  constexpr std::size_t kManyRows = 50;
  static const InsertSql kSpecs("specs", "(?, ?)", kManyRows);
  static const InsertSql kJobs(
      "jobs (id, in_group, name, state, log_bytes, record, submitted_at, last_attempt, foreground, "
      "held, gathered_in, work)",
      "(?, ?, ?, 0, 0, x'', ?, ?, ?, ?, ?, ?)", kManyRows);
  for (JobId id = first; !jobs.empty();) {
    const bool many = jobs.size() >= kManyRows;
    Rows specs = database_.query((many ? kSpecs.many : kSpecs.one).c_str());
    Rows rows = database_.query((many ? kJobs.many : kJobs.one).c_str());
    std::vector<std::string> encoded(many ? kManyRows : 1);
    for (std::string& bytes : encoded) {
      const JobSpec& job = jobs.front();
      bytes = encode(job);
      note_own_code(id, job);
      specs.bind_all(id, bytes);
      rows.bind_all(id, arrival.group.first, job.name, arrival.time, job.retries + 1,
                    arrival.foreground, job.held, group_or_null(job), work_key(job));
      jobs = jobs.subspan(1);
      ++id;
    }
    specs.next();
    rows.next();
  }
}

void Store::add(Arrival& arrival, const SubmissionRecord& origin, const Submission& submission,
                std::size_t count) try {
  const JobRange ids = arrival.ids;
  database_.transaction([&] {
    if (arrival.stored == 0) add_submission(ids, origin, submission.kernels);
    const JobId last{ids.first.value + arrival.stored + count - 1};
    for (JobId id{ids.first.value + arrival.stored}; id <= last;) {
      if (id > arrival.group.last) {
        const JobGroup& group = submission.groups[arrival.groups_stored++];
        arrival.group = {id, {id.value + group.size - 1}};
        database_.run("INSERT INTO groups VALUES (?, ?, ?, ?, NULL)", arrival.group, group.name,
                      encoded_if_any(group.terms));
      }
      const JobRange members{id, std::min(last, arrival.group.last)};
      add_to_tally(arrival.group.first, members.size());
      insert_jobs(arrival, id,
                  std::span(submission.jobs).subspan(id.value - ids.first.value, members.size()));
      id.value += members.size();
    }
    add_to_tally({}, count);
    if (last != ids.last) return;
    database_.run("UPDATE submissions SET token = ? WHERE id = ?", origin.token, ids.first);
    replace_earlier({{last.value + 1 - count}, last}, ids.first);
  });
  hidden_.stored[ids] = arrival.stored += count;
} catch (const std::exception&) {
  if (arrival.stored > 0) {
    abandoned_.push_back(arrival.ids);
  } else {
    hidden_.stored.erase(arrival.ids);
    if (last_id_ == arrival.ids.last) last_id_ = {arrival.ids.first.value - 1};
  }
  throw;
}

void Store::remove_abandoned_jobs(std::uint64_t most) {
  const JobRange ids = abandoned_.back();
  std::uint64_t& stored = hidden_.stored.at(ids);
  std::vector<JobId> latest;
  while (latest.size() < std::min(most, stored))
    latest.push_back({ids.first.value + stored - 1 - latest.size()});
  remove(latest);
  stored -= latest.size();
  if (stored > 0) return;
  hidden_.stored.erase(ids);
  abandoned_.pop_back();
}

void Store::update(const std::vector<const JobChange*>& changes) {
  database_.transaction([&] {
    for (const JobChange* change : changes) {
      write_status(database_, change->job, change->status);
      if (change->attempt) write_attempt(database_, change->job, *change->attempt);
      if (change->calls_own_hook)
        database_.run("INSERT INTO hooks VALUES (NULL, ?, 0)", change->job);
      if (change->ended_sweep != JobId{})
        database_.run("INSERT INTO hooks VALUES (NULL, ?, 1)", change->ended_sweep);
    }
  });
}

void Store::rewrite(const std::vector<std::pair<JobId, JobSpec>>& jobs) {
  ++revision_;
  database_.transaction([&] {
    for (const auto& [id, job] : jobs) {
      database_.run("UPDATE specs SET spec = ? WHERE id = ?", encode(job), id);
      note_own_code(id, job);
      database_.run("UPDATE jobs SET gathered_in = ?, work = ? WHERE id = ?", group_or_null(job),
                    work_key(job), id);
    }
  });
}

void Store::rewrite(const SweepRow& sweep) {
  database_.transaction([&] {
    database_.run("UPDATE groups SET terms = ? WHERE id = ?", encoded_if_any(sweep.terms),
                  sweep.jobs.first);
  });
}

void Store::end_hook(std::uint64_t hook, JobId job, std::string_view warning) {
  database_.transaction([&] {
    database_.run("UPDATE jobs SET hook_warning = ?1 WHERE id = ?2 AND hook_warning != ?1", warning,
                  job);
    database_.run("DELETE FROM hooks WHERE id = ?", hook);
  });
}

void Store::replace_earlier(JobRange jobs, JobId before) {
  database_.run(
      "UPDATE jobs SET replaced = 1 WHERE id IN (SELECT earlier.id FROM jobs AS later "
      "CROSS JOIN jobs AS earlier INDEXED BY replaceable_jobs "
      "ON earlier.name = later.name AND earlier.work = later.work "
      "WHERE later.id BETWEEN ? AND ? AND earlier.state >= 2 AND NOT earlier.replaced "
      "AND earlier.id < ?)",
      jobs, before);
  failures().note_replacements(jobs);
}

void Store::begin_removal(JobRange group) {
  ++revision_;
  database_.run("UPDATE groups SET ended = 0 WHERE id = ?", group.first);
}

void Store::note_log_removed(JobId job) {
  database_.run("UPDATE jobs SET log_bytes = 0, log_removed = 1 WHERE id = ?", job);
}

std::uint64_t Store::remove(const std::vector<JobId>& jobs, const JobRanges& failures,
                            Removal removal) {
  if (jobs.empty()) return 0;
  ++revision_;
  const auto [lowest, highest] = std::ranges::minmax(jobs);
  const JobRange their_groups{
      {database_.number("SELECT max(id) FROM groups WHERE id <= ?", lowest)}, highest};
  const JobRange submissions{submission_start(lowest), highest};
  std::uint64_t log_bytes = 0;
  const auto erase = [&] {
    log_bytes = 0;
    for (const JobRange& run : failures) this->failures().note_removal(run, removal);
    for (const JobId job : jobs) {
      log_bytes += database_.number("SELECT log_bytes FROM jobs WHERE id = ?", job);
      database_.run("DELETE FROM jobs WHERE id = ?", job);
    }
    database_.run(
        "DELETE FROM groups WHERE id BETWEEN ? AND ? AND NOT EXISTS "
        "(SELECT 1 FROM jobs WHERE jobs.id BETWEEN groups.id AND groups.last_job)",
        their_groups);
    database_.run(
        "DELETE FROM submissions WHERE id BETWEEN ? AND ? AND NOT EXISTS "
        "(SELECT 1 FROM jobs WHERE jobs.id BETWEEN submissions.id AND submissions.last_job)",
        submissions);
    codes().forget_unused({lowest, highest});
  };
  try {
    database_.transaction(erase);
  } catch (const Error&) {
    database_.use_reserve();
    database_.transaction(erase);
  }
  return log_bytes;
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

std::vector<Store::DueHook> Store::hooks_after(std::uint64_t hook, std::uint64_t most) {
  Rows rows = database_.query(
      "SELECT id, job, of_sweep FROM hooks WHERE id > ? ORDER BY id LIMIT ?", hook, most);
  std::vector<DueHook> hooks;
  while (rows.next()) hooks.push_back({rows.number(0), rows.id<JobId>(1), rows.number(2) != 0});
  return hooks;
}

}  // namespace gpuherd
