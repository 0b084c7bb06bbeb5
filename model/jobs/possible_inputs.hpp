#pragma once

#include "gpuherd/model/jobs/job.hpp"
#include "gpuherd/model/jobs/scripts.hpp"

namespace gpuherd {

// A script may put the name of a file together, as "data/{n}.csv", list a folder, or take names
// from a manifest. No stamp shows which of those files a job has read, so a resume is refused if
// one was changed while no job ran.
class PossibleInputs {
 public:
  // The files that match a pattern of `assumed_old`, or lie under a match, never count.
  PossibleInputs(const std::vector<JobSpec>& jobs, const std::vector<std::string>& assumed_old);

  // First for all earlier runs of those jobs, in microseconds since 1970.
  void note_run(std::int64_t started_at, std::int64_t ended_at);
  // For a job whose earlier run is to stand.
  void refuse_if_changed(const JobSpec& job, std::int64_t started_at);
  // For such a job too, and the files that changed after it had read them.
  void refuse_if_edited(const JobSpec& job, const std::vector<std::string>& paths) const;

 private:
  struct Change {
    std::int64_t at = 0;
    std::string path;
    bool is_removal = false;  // from that folder

    auto operator<=>(const Change&) const = default;
  };
  struct Search {
    bool is_linked_by_snapshots;
    std::set<std::string> stamped;
    std::set<std::pair<dev_t, ino_t>> folders_seen;
    Change latest;
  };

  // Of the files that a script or a manifest leads to.
  Change latest_change(const std::string& named, const CommandWork& work);
  void look_at_spelled_out(const std::string& script, const CommandWork& work, Search& search);
  void look_at_listed(const std::string& manifest, const CommandWork& work, Search& search);
  void look_at(const std::string& path, Search& search);
  void look_into(const std::string& folder, const struct stat& status, Search& search);
  [[nodiscard]] bool is_assumed_old(const std::string& path) const;
  [[nodiscard]] bool is_during_run(std::int64_t time) const;

  const std::vector<JobSpec>& jobs_;
  std::vector<std::string> assumed_old_;
  std::optional<std::set<std::string>> named_;  // by one of the jobs, whose stamps have it
  std::map<std::int64_t, std::int64_t> runs_;   // ends by starts, without overlaps
  Scripts scripts_;
  std::map<std::pair<std::string, std::string>, Change> latest_;  // by named file and folder
};

}  // namespace gpuherd
