// Data is not sent to a host that lacks the project. A job there finds stand-ins for it: folders,
// and files of the right name and size that can be written and not read. So it never takes missing
// data for absent data.
#pragma once

#include <functional>
#include <set>

#include "gpuherd/code/copy_manifest.hpp"

namespace gpuherd {

struct ProjectData {
  std::vector<WayBack::StandIn> stand_ins;
  std::vector<std::string> unlisted;      // folders of inputs that have too many files for that
  std::vector<WayBack::StandIn> samples;  // some of the files that were left out
};

// As it is now. The small files among `named` come with their contents.
ProjectData list_project_data(const std::string& root, const std::set<std::string>& named);

// True for a path under a folder that has one of the usual names for what runs write.
bool is_among_outputs(const std::string& path);

// A virtual environment, a cache or a hidden folder, which holds no job's data.
bool is_software(const std::string& folder);

// Those in one frozen copy. They are noted in it, so that what a killed job has left can be told
// from them.
class StandIns {
 public:
  // Makes those that the copy lacks.
  StandIns(const CopyManifest& copy, const WayBack& way_back);
  // Nothing unless the copy has some.
  static std::optional<StandIns> left_in(const CopyManifest& copy);

  [[nodiscard]] const std::string& outbox() const { return made_.outbox; }
  // One without contents, or nothing.
  [[nodiscard]] std::string example() const;
  // Leaves only what the job has written. Where it has added to a file, `on_added` gets that path
  // and a file with just the addition. Returns one that it has read or moved all the same, if any.
  std::string remove(
      const std::function<void(const std::string&, const std::string&)>& on_added) const;

 private:
  explicit StandIns(const CopyManifest& copy)
      : slot_(copy.slot), root_(copy.code.root), in_copy_(copy.prefix() + root_) {}

  void make_file(const WayBack::StandIn& file) const;
  [[nodiscard]] bool has_grown(const WayBack::StandIn& file) const;
  [[nodiscard]] std::string remove_strays() const;

  std::string slot_;
  std::string root_;
  std::string in_copy_;
  WayBack made_;
};

}  // namespace gpuherd
