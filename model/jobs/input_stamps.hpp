#pragma once

#include <map>
#include <set>
#include <string>

#include "gpuherd/model/jobs/named_files.hpp"
#include "gpuherd/model/jobs/scripts.hpp"

namespace gpuherd {

// Tells whether a job's work still stands: its shell, the files that it names, and the modules and
// files that its scripts name are as the job found them, or as it left them.
class InputStamps {
 public:
  struct Stamp {
    std::string digest;
    std::string version;         // changes with every write
    std::string path;            // of a file that a script names
    bool may_be_edited = false;  // it, or a file in it, changed after the job had read it
  };
  // By the position of the file among those that the job names.
  using Stamps = std::map<std::size_t, Stamp>;

  // Stored in place of them, it has a job count as changed.
  static constexpr const char* kUnsettled = "0:unsettled";

  Stamps at_start(const NamedFiles& files);
  // Of the files and folders that were there at the start, by the numbers of their stamps.
  static std::map<std::size_t, std::string> paths_there(const NamedFiles& files,
                                                        const Stamps& at_start);
  // As they are stored.
  std::string at_end(const NamedFiles& files, const Stamps& at_start);
  // An output that is `shared` with other jobs only has to be there.
  [[nodiscard]] bool have_changed(const JobSpec& job, const std::string& stored,
                                  const std::set<std::string>& shared);

  // First for all jobs that are resumed together, since they may take a script's files in turns.
  void note_run(const JobSpec& job, const std::string& stored);
  // Also first, for any attempt that a job of that name has had.
  void note_attempt(const JobSpec& job, const std::string& stored);
  // The files that the job has read and that then changed while it ran, unless other runs show that
  // such jobs write them.
  std::vector<std::string> possibly_edited(const JobSpec& job, const std::string& stored);
  // True if one of the job's scripts or their modules has that word.
  [[nodiscard]] bool have_word(const NamedFiles& files, const std::string& word);

 private:
  // Of the files that have one number. Jobs go by the names of their sweeps.
  struct Uses {
    std::set<std::string, std::less<>> readers;       // that have left it as it was
    std::set<std::string, std::less<>> later_stages;  // that have written it, after other jobs
    std::set<std::string> left_by_them;               // digests
    std::set<std::string, std::less<>> makers;        // that have made it from nothing
    std::map<std::string, std::set<std::string>, std::less<>> changed_to;  // digests
  };

  bool appends_to(const JobSpec& job, const std::string& path);
  bool were_settings_edited(std::string_view sweep, std::size_t number, const std::string& path,
                            const std::string& before);
  bool has_named_file_changed(std::string_view sweep, std::size_t number, const Stamp& now,
                              const std::string& before);
  // Empty if there is nothing. A folder or a pattern goes by the files that it has.
  Stamp stamp_of(const std::string& path, const std::string& own_folder);
  Stamp stamp_of_spelled_out(const std::string& path, const std::string& own_folder);

  std::map<std::size_t, Uses> uses_;
  Scripts scripts_;
};

}  // namespace gpuherd
