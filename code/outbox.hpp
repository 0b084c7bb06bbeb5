#pragma once

#include <ctime>
#include <utility>

#include "gpuherd/code/copy_manifest.hpp"

namespace gpuherd {

// The folders of a project that a job on another host may expect to find.
std::vector<WayBack::StandIn> list_stand_ins(const std::string& root);

// Gathers what a job writes on a host that does not have its project, under its paths there.
class Outbox {
 public:
  // Its two folders. The second has files that the host keeps too, and that other jobs may send.
  static constexpr const char* kOwn = "own";
  static constexpr const char* kKept = "kept";

  // Makes the stand-ins that the copy lacks.
  Outbox(const CopyManifest& copy, const WayBack& way_back);

  // A stand-in that the job has listed and left empty, although the real folder has files. Empty if
  // there is none.
  [[nodiscard]] std::string find_missed_input() const;
  void remove_unused_stand_ins() const;

  // False for a path outside the project.
  [[nodiscard]] bool take(const std::string& file, const std::string& path) const;
  // From a file or folder that the host has of its own.
  void add_changed_data(const std::string& path, std::pair<time_t, long> since) const;

 private:
  [[nodiscard]] std::string place_for(const char* part, const std::string& path) const;

  std::string root_;
  std::string in_copy_;
  std::string folder_;
  std::vector<WayBack::StandIn> made_;
};

}  // namespace gpuherd
