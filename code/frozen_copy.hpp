#pragma once

#include <chrono>
#include <optional>

#include "gpuherd/code/outputs.hpp"
#include "gpuherd/code/stand_ins.hpp"
#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd {

// A snapshot as files, for one job or warm process at a time. All that is not code is a link to
// the real thing. The next job of that snapshot gets the same copy, unless this one has changed it.
class FrozenCopy {
 public:
  // `copies` is the folder of them all, and `folder` is where the job is to run.
  FrozenCopy(const std::string& copies, const std::string& store, const Code& code,
             const std::string& folder);

  FrozenCopy(const FrozenCopy&) = delete;
  FrozenCopy& operator=(const FrozenCopy&) = delete;
  ~FrozenCopy() = default;

  // Before each job. One that `follows_others` finds what jobs have written in place of the code.
  void begin(std::uint64_t job, bool follows_others);
  // From now on all of the project's paths lead into the copy, and not only those of its code.
  void enclose_project() { encloses_project_ = true; }
  [[nodiscard]] Outputs outputs() const { return {manifest_, *links_}; }
  // Once its outputs have been handed back, and its processes have gone.
  void release(bool is_untouched);

  [[nodiscard]] const CopyManifest& manifest() const { return manifest_; }
  // The path itself unless it leads to frozen code.
  [[nodiscard]] std::string path_for(const std::string& path) const;
  // The same for each absolute path in a text.
  [[nodiscard]] std::string with_own_paths(std::string_view text) const;

  // Hands back what killed jobs have left, and removes the copies that have lain idle so long.
  // Returns whether any are left.
  static bool sweep(const std::string& copies, std::chrono::seconds idle,
                    bool awaits_others = false);
  // Of the copy that this path is in. It has only its slot if the copy has gone.
  static std::optional<CopyManifest> around(const std::string& copies, const std::string& path);

 private:
  void check_out(const std::string& slot, const std::string& store, const Code& code);
  void add_folder(const std::string& folder);
  [[nodiscard]] std::vector<std::string> overwritten_files() const;

  Fd lock_;
  CopyManifest manifest_;
  std::optional<DataLinks> links_;
  bool encloses_project_ = false;
};

// Removes a copy's stand-ins, with what was added to them going into their outbox. Returns one that
// the job has tried to use as data, if any.
std::string settle_stand_ins(const StandIns& stand_ins, const Outbox& outbox);

// Turns the paths of a copy back into the real ones.
std::string without_prefix(std::string text, const std::string& prefix);

}  // namespace gpuherd
