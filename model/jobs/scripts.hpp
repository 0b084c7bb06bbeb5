#pragma once

#include <sys/stat.h>

#include <chrono>
#include <map>
#include <vector>

#include "gpuherd/model/jobs/script_words.hpp"

namespace gpuherd {

// Follows a script to the modules, scripts and settings that it imports or spells out, and on from
// those. A file is read again only when it has changed.
class Scripts {
 public:
  struct Contents {
    std::string version;  // changes with every write
    std::string digest;
    ScriptWords words;
  };
  struct Reach {
    std::string digest;             // of the code, but for the script itself
    std::set<std::string> paths;    // of the files that were followed
    std::set<std::string> guessed;  // those of them that only a worked-out import may lead to
    ScriptWords words;              // of all of them
    // The other files that they spell out, by a hash of the name. A folder ends in a slash.
    std::map<std::size_t, std::string> files;
  };

  static bool is_followed(std::string_view path);

  // Null unless that is a file.
  const Contents* contents_of(const std::string& path);
  // For a job in that folder. It is valid until the next call.
  const Reach& reach_of(const std::string& script, const std::string& folder);

 private:
  struct Known {
    std::chrono::steady_clock::time_point valid_until;
    Reach reach;
  };

  Reach follow(const std::string& script, const std::string& folder);

  std::map<std::string, Contents> contents_;
  std::map<std::pair<std::string, std::string>, Known> known_;
};

std::string time_and_size(const struct stat& status);

}  // namespace gpuherd
