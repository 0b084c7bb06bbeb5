#include "gpuherd/cluster/journal.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <filesystem>
#include <unordered_set>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/wire/codec.hpp"

namespace gpuherd {
namespace {

constexpr std::string_view kHeading = "gpuherd outcomes 1\n";

// 0.1.0 wrote those up to the name, and 0.2.0 those up to the reason.
enum Column : std::uint8_t {
  kFingerprint,
  kState,
  kId,
  kAttempts,
  kHost,
  kDevices,
  kLog,
  kName,
  kResult,
  kStarted,
  kFinished,
  kPeakMemory,
  kReason,
  kAction,
  kInputs,
  kColumns
};

// By Journal::Action.
constexpr std::array<std::string_view, 4> kActions{"", "held", "released", "cancelled"};
// 0.2.0 had these in the column of the reason.
constexpr std::array<std::string_view, 4> kActionsAsReasons{"", "held", "released",
                                                            "cancelled with `gpuherd cancel`"};

Journal::Action action_in(const std::vector<std::string>& cells) {
  if (cells.size() <= kReason) return Journal::Action::none;
  const auto& words = cells.size() > kAction ? kActions : kActionsAsReasons;
  const auto* const found =
      std::ranges::find(words, cells[cells.size() > kAction ? kAction : kReason]);
  return found != words.end() ? static_cast<Journal::Action>(found - words.begin())
                              : Journal::Action::none;
}

JobReport read_outcome(std::vector<std::string> cells, const std::string& logs) {
  cells.resize(kColumns);
  const auto time = [&](Column column) {
    return static_cast<std::int64_t>(parse_digits(cells[column]).value_or(0));
  };
  return {
      .name = cells[kName],
      .state =
          cells[kState] == name_of(JobState::succeeded) ? JobState::succeeded : JobState::cancelled,
      .attempts = static_cast<std::uint32_t>(parse_digits(cells[kAttempts]).value_or(1)),
      .reason = cells[kReason],
      .devices = cells[kDevices].empty() ? std::vector<std::string>() : split(cells[kDevices], ','),
      .peak_memory = parse_digits(cells[kPeakMemory]),
      .started_at = time(kStarted),
      .finished_at = time(kFinished),
      .result = cells[kResult],
      .log = cells[kLog].empty() ? "" : path_under(logs, cells[kLog]),
      .host = cells[kHost],
      .from_earlier_run = true};
}

void move_aside(const std::string& path) {
  std::error_code absent;
  if (!file_exists(path)) return;
  std::filesystem::remove_all(path + ".old", absent);
  std::filesystem::rename(path, path + ".old");
}

}  // namespace

Journal::Journal(RecordFolder folder, bool resume) : folder_(std::move(folder)) {
  make_folder(folder_.logs(), 0700);
  lock_ = open_file(folder_.lock(), O_RDWR | O_CREAT);
  // Some shared file systems have no locks, which is no reason to refuse.
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    fail("another `gpuherd cluster` is using {}", folder_.path);

  const std::string path = folder_.outcomes();
  if (resume && file_exists(path)) read_earlier(path);
  if (!resume) std::ranges::for_each(std::array{path, folder_.added()}, move_aside);
  file_ = open_file(path, O_WRONLY | O_CREAT);
  if (ftruncate(file_.get(), static_cast<off_t>(size_)) != 0) fail_errno("cannot write {}", path);
  if (size_ == 0) write_at(file_.get(), std::as_bytes(std::span(kHeading)), 0, path);
  size_ = std::max<std::uint64_t>(size_, kHeading.size());
}

void Journal::read_earlier(const std::string& path) {
  std::string text = read_file(path, 4 * kGiB);
  // A line that was cut off is no outcome.
  text.resize(text.rfind('\n') + 1);
  if (!text.empty() && !text.starts_with(kHeading))
    fail("{} is from a newer gpuherd, or is no record of outcomes", path);
  size_ = text.size();
  for (const std::string& line : split(text, '\n')) {
    const std::vector<std::string> cells = split(line, '\t');
    if (cells.size() <= kName) continue;
    const std::string& fingerprint = cells[kFingerprint];
    const Action action = action_in(cells);
    if (action == Action::held || action == Action::released)
      holds_[fingerprint] = action == Action::held;
    if (action == Action::cancelled) holds_.erase(fingerprint);
    earlier_.erase(fingerprint);
    if (cells[kState] == name_of(JobState::succeeded) || action == Action::cancelled)
      earlier_[fingerprint] = {read_outcome(cells, folder_.logs()), action,
                               cells.size() > kInputs ? cells[kInputs] : ""};
  }
}

const Journal::Outcome* Journal::earlier_outcome(const std::string& fingerprint) const {
  const auto outcome = earlier_.find(fingerprint);
  return outcome != earlier_.end() ? &outcome->second : nullptr;
}

std::optional<bool> Journal::earlier_hold(const std::string& fingerprint) const {
  const auto hold = holds_.find(fingerprint);
  return hold != holds_.end() ? std::optional(hold->second) : std::nullopt;
}

std::size_t Journal::outdated(const std::vector<std::string>& fingerprints) const {
  const auto is_success = [](const Outcome* outcome) {
    return outcome != nullptr && outcome->report.state == JobState::succeeded;
  };
  return std::ranges::count_if(earlier_,
                               [&](const auto& entry) { return is_success(&entry.second); }) -
         std::ranges::count_if(fingerprints, [&](const std::string& print) {
           return is_success(earlier_outcome(print));
         });
}

void Journal::void_superseded(const std::vector<std::string>& fingerprints,
                              const std::set<std::string>& names) {
  if (names.empty()) return;
  const std::unordered_set<std::string_view> present(fingerprints.begin(), fingerprints.end());
  for (const auto& [fingerprint, outcome] : earlier_) {
    if (!present.contains(fingerprint) && names.contains(outcome.report.name))
      record(fingerprint, {.report = {.name = outcome.report.name}});
  }
}

void Journal::record(const std::string& fingerprint, const Outcome& outcome) {
  const JobReport& report = outcome.report;
  const bool has_own_log = report.log.starts_with(folder_.logs() + "/");
  const std::string line = fmt::format(
      "{}\t{}\t{}\t{}\t{}\t{}\t{}\t{}\t{}\t{}\t{}\t{}\t{}\t{}\t{}\n", fingerprint,
      name_of(report.state), report.id.value, report.attempts, printable(report.host),
      join(report.devices, ","), has_own_log ? file_name_of(report.log) : printable(report.log),
      printable(report.name), report.result, report.started_at, report.finished_at,
      report.peak_memory ? std::to_string(*report.peak_memory) : "",
      printable(shortened(report.reason, 200)),
      kActions.at(static_cast<std::size_t>(outcome.action)), outcome.inputs);
  write_at(file_.get(), std::as_bytes(std::span(line)), size_, folder_.outcomes());
  size_ += line.size();
}

void Journal::sync(bool now) {
  const auto time = std::chrono::steady_clock::now();
  if (size_ == synced_size_ || (!now && time - synced_at_ < std::chrono::seconds(1))) return;
  if (fdatasync(file_.get()) != 0) fail_errno("cannot write {}", folder_.outcomes());
  synced_size_ = size_;
  synced_at_ = time;
}

void Journal::keep(const AddedJobs& added) const {
  make_folder(folder_.added(), 0700);
  std::uint64_t next = 0;
  for (const std::string& name : list_folder(folder_.added()))
    next = std::max(next, parse_digits(name.substr(0, name.find('.'))).value_or(0) + 1);
  replace_file(fmt::format("{}/{:08}.jobs", folder_.added(), next), encode(added), Flush::yes,
               0600);
}

std::vector<AddedJobs> Journal::added_earlier() const {
  std::vector<AddedJobs> all;
  for (const std::string& name : list_folder(folder_.added())) {
    if (!name.ends_with(".jobs")) continue;
    const std::string path = path_under(folder_.added(), name);
    try {
      all.push_back(decode<AddedJobs>(folder_.read_own(path)));
    } catch (const Error& error) {
      fail("cannot read the added jobs in {}: {}; remove that file to go on without them", path,
           error.what());
    }
  }
  return all;
}

}  // namespace gpuherd
