#pragma once

#include <ctime>
#include <string>
#include <utility>

namespace gpuherd {

// Gathers what a job writes on a host that does not have its project, under its paths there.
class Outbox {
 public:
  // Its folders: whole files, what is to be added to files, and files that the host keeps too, so
  // that other jobs may send them as well.
  static constexpr const char* kOwn = "own";
  static constexpr const char* kAdded = "added";
  static constexpr const char* kKept = "kept";

  Outbox(std::string folder, std::string root)
      : folder_(std::move(folder)), root_(std::move(root)) {}

  // False for a path outside the project.
  bool take(const char* part, const std::string& file,
            const std::string& path) const;  // NOLINT(modernize-use-nodiscard)
  // From a file or folder that the host has of its own.
  void add_changed_data(const std::string& path, std::pair<time_t, long> since) const;

 private:
  [[nodiscard]] std::string place_for(const char* part, const std::string& path) const;

  std::string folder_;
  std::string root_;
};

}  // namespace gpuherd
