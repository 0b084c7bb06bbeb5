// What became of a job.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "gpuherd/model/jobs/parameter.hpp"
#include "gpuherd/model/jobs/pins.hpp"
#include "gpuherd/model/jobs/ranges.hpp"
#include "gpuherd/model/scheduling/sharing.hpp"

namespace gpuherd {

enum class JobState : std::uint8_t { queued, running, succeeded, failed, cancelled, skipped, lost };

inline constexpr std::array kJobStates{JobState::queued, JobState::running,   JobState::succeeded,
                                       JobState::failed, JobState::cancelled, JobState::skipped,
                                       JobState::lost};

inline constexpr std::array kUnfinishedStates{JobState::queued, JobState::running};
inline constexpr std::array kUnsuccessfulStates{JobState::failed, JobState::cancelled,
                                                JobState::skipped, JobState::lost};

std::string name_of(JobState state);

inline bool is_finished(JobState state) {
  return state >= JobState::succeeded;
}

struct Share {
  std::string device;
  std::uint64_t rows = 0;

  static auto fields(auto& self) { return std::tie(self.device, self.rows); }
};

struct JobReport {
  JobId id;
  std::string name;
  JobState state = JobState::queued;
  std::uint32_t attempts = 0;
  std::optional<std::int32_t> exit_code;
  std::optional<std::int32_t> signal;
  std::string reason;  // why it waits, or why it did not succeed
  std::string output_tail;
  std::vector<std::string> devices;
  std::vector<Share> shares;
  std::uint64_t rows = 0;
  std::optional<std::uint64_t> peak_memory;  // on any one device
  std::vector<std::string> warnings;
  // Microseconds since 1970; 0 for not yet.
  std::int64_t submitted_at = 0;
  std::int64_t started_at = 0;
  std::int64_t finished_at = 0;
  bool command_timed_out = false;
  std::string description;  // its command or its files
  std::string result;       // as JSON; empty for none
  std::vector<Parameter> parameters;
  std::string group;
  std::string log;  // empty for a kernel job
  bool held = false;
  std::uint32_t place = 0;          // 1 if it is the next to start; 0 if that is not known
  std::int64_t expected_start = 0;  // going by like jobs; 0 if there are none
  std::string host;  // empty for the dispatcher's own; several have commas between them
  bool from_earlier_run = false;
  bool suspended = false;         // it is running, but has left its GPU
  std::string why_not_suspended;  // if the latest order to suspend this attempt has failed
  std::optional<Code> code;       // that its latest attempt ran
  bool finished_early = false;
  std::string result_file;
  std::string inputs;                  // of a job that is run for another queue; see InputStamps
  std::optional<Footprint> footprint;  // once it has settled, or has ended
  std::optional<std::uint32_t> load_percent;  // now
  bool leaves_card_idle = false;              // it has one alone, and could share it
  Isolation isolation = Isolation::none;

  [[nodiscard]] std::uint64_t rows_done() const;
  // Of a kernel job's rows, from 0 to 1.
  [[nodiscard]] double part_done() const;

  static auto fields(auto& self) {
    return std::tie(
        self.id, self.name, self.state, self.attempts, self.exit_code, self.signal, self.reason,
        self.output_tail, self.devices, self.shares, self.rows, self.peak_memory, self.warnings,
        self.submitted_at, self.started_at, self.finished_at, self.command_timed_out,
        self.description, self.result, self.parameters, self.group, self.log, self.held, self.place,
        self.expected_start, self.host, self.from_earlier_run, self.suspended,
        self.why_not_suspended, self.code, self.finished_early, self.result_file, self.inputs,
        self.footprint, self.load_percent, self.leaves_card_idle, self.isolation);
  }
};

struct AttemptReport {
  std::uint32_t number = 0;
  JobState state = JobState::running;
  std::string reason;
  std::int64_t started_at = 0;
  std::int64_t finished_at = 0;
  std::vector<std::string> devices;
  std::vector<std::uint32_t> cpus;  // those that it had booked
  std::optional<std::uint64_t> peak_memory;
  std::string host;
  std::string code;    // its id
  std::string inputs;  // see InputStamps

  static auto fields(auto& self) {
    return std::tie(self.number, self.state, self.reason, self.started_at, self.finished_at,
                    self.devices, self.cpus, self.peak_memory, self.host, self.code, self.inputs);
  }
};

AttemptReport latest_attempt(const JobReport& job);

// The clock of a JobReport.
std::int64_t microseconds_now();

// How many jobs are in each state.
struct Tally {
  std::array<std::uint64_t, kJobStates.size()> counts{};

  std::uint64_t& operator[](JobState state) { return counts.at(static_cast<std::size_t>(state)); }
  std::uint64_t operator[](JobState state) const {
    return counts.at(static_cast<std::size_t>(state));
  }
  Tally& operator+=(const Tally& other);
  [[nodiscard]] std::uint64_t total() const;
  [[nodiscard]] std::uint64_t unfinished() const;
  // "3 running, 12 succeeded".
  [[nodiscard]] std::string text() const;

  static auto fields(auto& self) { return std::tie(self.counts); }
};

}  // namespace gpuherd
