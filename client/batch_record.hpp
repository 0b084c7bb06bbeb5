#pragma once

// The files through which a cluster's batch and its users on other hosts talk. They share only the
// file system, so each file has one writer, and none needs a lock.

#include <string>
#include <variant>
#include <vector>

#include "gpuherd/model/protocols/client_protocol.hpp"

namespace gpuherd {

struct RecordFolder {
  std::string path;

  [[nodiscard]] std::string lock() const { return path + "/lock"; }
  [[nodiscard]] std::string outcomes() const { return path + "/outcomes.tsv"; }
  [[nodiscard]] std::string logs() const { return path + "/logs"; }
  [[nodiscard]] std::string added() const { return path + "/added"; }
  [[nodiscard]] std::string hook_markers() const { return path + "/on_end"; }
  // One BatchPulse, which is replaced as a whole.
  [[nodiscard]] std::string pulse() const { return path + "/pulse"; }
  // BatchNews, one after the other, each behind its length.
  [[nodiscard]] std::string news(const std::string& run) const { return path + "/news." + run; }
  // A Request in each file, under a name that starts with the run's.
  [[nodiscard]] std::string requests() const { return path + "/requests"; }

  // Refuses a file of anyone but the batch's owner, since it may hold commands.
  [[nodiscard]] std::string read_own(const std::string& file) const;
};

// A submission with the ids that it got. It waits for siblings, and for ids.
struct JobsAdded {
  JobId first;
  Submission submission;
  std::int64_t at = 0;

  static auto fields(auto& self) { return std::tie(self.first, self.submission, self.at); }
};

// One that a user has added, kept for later runs. It waits for names and ids as they were typed.
struct AddedJobs {
  JobId first;
  Submission submission;
  // Each is a fingerprint, a space and a name: a job that the name did not stand for at the time.
  std::vector<std::string> left_out;
  std::optional<Submitter> submitter;  // without one, its jobs get their nodes' variables

  static auto fields(auto& self) {
    return std::tie(self.first, self.submission, self.left_out, self.submitter);
  }
};

// Without what the job's specification has.
struct JobChanged {
  JobReport report;
  std::optional<AttemptReport> ended_attempt;

  static auto fields(auto& self) { return std::tie(self.report, self.ended_attempt); }
};

struct RequestAnswered {
  std::string request;  // the name of its file
  Reply reply;

  static auto fields(auto& self) { return std::tie(self.request, self.reply); }
};

struct JobEdited {
  JobId job;
  JobSpec spec;  // it waits for ids
  SweepTerms sweep;

  static auto fields(auto& self) { return std::tie(self.job, self.spec, self.sweep); }
};

using BatchNews = std::variant<JobsAdded, JobChanged, RequestAnswered, JobEdited>;

// Rank 0 writes it at least every second.
struct BatchPulse {
  std::string run;
  std::uint64_t news_bytes = 0;  // that are on the disk
  std::int64_t written_at = 0;
  std::string host;
  Welcome head;
  bool has_ended = false;
  std::vector<DeviceStatus> devices;
  // Where the running jobs are, and why the next ones wait.
  std::vector<JobReport> unfinished;

  static auto fields(auto& self) {
    return std::tie(self.run, self.news_bytes, self.written_at, self.host, self.head,
                    self.has_ended, self.devices, self.unfinished);
  }
};

}  // namespace gpuherd
