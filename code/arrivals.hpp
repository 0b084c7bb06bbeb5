#pragma once

#include <cstdint>
#include <set>

#include "gpuherd/code/code_store.hpp"
#include "gpuherd/code/moving.hpp"
#include "gpuherd/code/written_code.hpp"

namespace gpuherd {

// Moves what a job has written on another host into its project. Nothing there is lost by it.
class Arrivals {
 public:
  struct Origin {
    Code code;
    std::string store;
    std::string notes;  // a folder of its host's own
    std::uint64_t job = 0;
    std::int64_t started_at = 0;  // in microseconds since 1970
  };

  explicit Arrivals(Origin origin)
      : origin_(std::move(origin)), written_(origin_.store), from_host_(origin_.notes) {}

  // From a folder that is laid out as an Outbox. Returns warnings. If it throws, the rest is still
  // in that folder.
  std::vector<std::string> deliver(const std::string& folder);
  [[nodiscard]] const Renames& renames() const { return renames_; }

 private:
  [[nodiscard]] bool has_changed_since_start(const std::string& path) const;
  [[nodiscard]] bool has_clash(const std::string& from, const std::string& path) const;
  void add_all(const std::string& from, const std::string& path);
  void place_all(const std::string& from, const std::string& path);
  void place(const std::string& from, const std::string& path);
  // True if it has dealt with that file.
  bool replace(const std::string& from, const std::string& path);
  void move_in(const std::string& from, const std::string& path) const;

  Origin origin_;
  WrittenCode written_;
  WrittenCode from_host_;
  std::optional<std::set<std::string>> frozen_;
  bool is_kept_by_host_ = false;
  Renames renames_;
  std::vector<std::string> warnings_;
};

}  // namespace gpuherd
