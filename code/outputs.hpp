#pragma once

#include "gpuherd/code/copy_manifest.hpp"

namespace gpuherd {

// What a job has written in its frozen copy, on its way into the project.
class Outputs {
 public:
  explicit Outputs(const CopyManifest& copy);

  [[nodiscard]] bool has_touched_code() const { return has_touched_code_; }
  // True if a process that has one of them open could go on writing to it in the project.
  [[nodiscard]] bool can_be_renamed() const;

  // A file that somebody else has changed meanwhile stays, and the job's goes beside it. Returns a
  // warning for each of those. If it throws, the rest is still in the copy.
  std::vector<std::string> hand_back();

 private:
  void resolve_links(const std::string& path) const;
  void place(const std::string& path);
  // True if it has dealt with that changed source.
  [[nodiscard]] bool place_code(const std::string& path) const;

  const CopyManifest& copy_;
  std::vector<std::string> paths_;
  bool has_touched_code_ = false;
  std::string job_;
  std::pair<time_t, long> started_at_;
  std::vector<std::string> warnings_;
};

}  // namespace gpuherd
