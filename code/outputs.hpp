#pragma once

#include "gpuherd/code/data_links.hpp"
#include "gpuherd/code/moving.hpp"
#include "gpuherd/code/outbox.hpp"
#include "gpuherd/code/written_code.hpp"

namespace gpuherd {

// What a job has written in its frozen copy, on its way into the project.
class Outputs {
 public:
  Outputs(const CopyManifest& copy, const DataLinks& links);

  [[nodiscard]] bool has_touched_code() const { return has_touched_code_; }
  // True if a process that has one of them open could go on writing to it in the project.
  [[nodiscard]] bool can_be_renamed() const;

  // Nothing is deleted, and a file that somebody else has changed meanwhile stays. Returns warnings
  // for what has had to go beside such a file. If it throws, the rest is still in the copy.
  std::vector<std::string> hand_back();
  // The same into an outbox, for a project that is on another host.
  std::vector<std::string> hand_to(const Outbox& outbox);
  [[nodiscard]] const Renames& renames() const { return renames_; }
  // Why the job cannot have done what it meant to, once its files have been handed back.
  [[nodiscard]] const std::string& problem() const { return problem_; }

 private:
  [[nodiscard]] bool has_changed_since_start(const std::string& path) const;
  // A job that has moved or copied a link meant the data.
  void resolve_link(const std::string& link);
  void resolve_links_in_copy(const std::string& own);
  void resolve_links_in_data(const std::string& folder, bool looks_everywhere);
  void resolve_links();
  [[nodiscard]] std::string frozen_text_of(const std::string& path) const;
  // Only those files that the project still has as they were frozen.
  [[nodiscard]] std::set<std::string> removed_tracked_data() const;
  // What the job has removed must not pass for a part of its output.
  void set_removed_aside();
  void place(const std::string& path, bool is_top);
  // True if it has dealt with that changed source.
  [[nodiscard]] bool place_code(const std::string& path) const;
  [[nodiscard]] bool has_clash(const std::string& folder) const;
  void move_in(const std::string& path) const;

  const CopyManifest& copy_;
  const DataLinks& links_;
  WrittenCode written_;
  std::vector<std::string> paths_;
  std::set<std::string> unlinked_;  // the data whose links the job has moved or removed
  bool has_touched_code_ = false;
  Renames renames_;
  std::string problem_;
  std::string job_;
  std::pair<time_t, long> started_at_;
  std::size_t entries_walked_ = 0;
  std::vector<std::string> warnings_;
};

}  // namespace gpuherd
