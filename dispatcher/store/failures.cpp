#include "gpuherd/dispatcher/store/failures.hpp"

#include <algorithm>

namespace gpuherd {
namespace {

std::optional<JobId> first_job(Rows rows) {
  return rows.next() ? std::optional(rows.id<JobId>(0)) : std::nullopt;
}

}  // namespace

std::vector<JobId> Failures::unreported(JobRange range, std::uint64_t most) {
  Rows rows = database_.query(
      "SELECT job FROM unreported WHERE job BETWEEN ? AND ? ORDER BY job LIMIT ?", range, most);
  std::vector<JobId> jobs;
  while (rows.next()) jobs.push_back(rows.id<JobId>(0));
  return jobs;
}

std::optional<JobId> Failures::unreported_and_removed() {
  return first_job(database_.query("SELECT job FROM removed_unreported"));
}

void Failures::note_reported(JobRange range) {
  database_.run("DELETE FROM unreported WHERE job BETWEEN ? AND ?", range);
  database_.run("DELETE FROM removed_unreported WHERE job BETWEEN ? AND ?", range);
}

void Failures::note_removal(JobRange failed, Removal removal) {
  database_.run("REPLACE INTO removed_failures VALUES (?, ?, ?)", failed,
                removal == Removal::cleaned);
  database_.run(
      "INSERT INTO removed_unreported SELECT job FROM unreported WHERE job BETWEEN ? AND ? "
      "AND NOT EXISTS (SELECT 1 FROM removed_unreported) LIMIT 1",
      failed);
  database_.run("DELETE FROM unreported WHERE job BETWEEN ? AND ?", failed);
  if (removal == Removal::cleaned) return;
  database_.run(
      "INSERT OR IGNORE INTO trimmed_failures "
      "SELECT groups.name, jobs.id, work FROM jobs CROSS JOIN groups ON groups.id = in_group "
      "WHERE jobs.id BETWEEN ?1 AND ?2 AND NOT replaced "
      "UNION ALL SELECT name, id, work FROM jobs WHERE id BETWEEN ?1 AND ?2 AND NOT replaced "
      "UNION ALL SELECT gathered_in, id, NULL FROM jobs NOT INDEXED WHERE id BETWEEN ?1 AND ?2 "
      "AND gathered_in IS NOT NULL",
      failed);
}

void Failures::note_replacements(JobRange later) {
  database_.run(
      "DELETE FROM trimmed_failures WHERE work IN (SELECT work FROM jobs WHERE id BETWEEN ? AND ? "
      "AND EXISTS (SELECT 1 FROM trimmed_failures))",
      later);
}

std::optional<JobId> Failures::removed(JobRange range, Removal removal) {
  const std::optional<JobId> first = first_job(database_.query(
      "SELECT first FROM removed_failures WHERE cleaned = ? AND last >= ? ORDER BY last LIMIT 1",
      removal == Removal::cleaned, range.first));
  if (!first || *first > range.last) return std::nullopt;
  return std::max(*first, range.first);
}

JobRanges Failures::cleaned_within(JobRange range) {
  Rows rows = database_.query(
      "SELECT first, last FROM removed_failures WHERE cleaned = 1 AND last >= ? ORDER BY last",
      range.first);
  JobRanges runs;
  while (rows.next() && rows.id<JobId>(0) <= range.last)
    runs.push_back({rows.id<JobId>(0), std::min(rows.id<JobId>(1), range.last)});
  return merge_ranges(std::move(runs));
}

std::optional<JobId> Failures::trimmed_from(std::string_view name) {
  return first_job(database_.query(
      "SELECT job FROM trimmed_failures WHERE name = ? ORDER BY job LIMIT 1", name));
}

void Failures::drop_trimmed(JobRange range) {
  database_.run("DELETE FROM trimmed_failures WHERE job BETWEEN ? AND ?", range);
}

}  // namespace gpuherd
