#pragma once

#include <memory>
#include <string>
#include <vector>

#include "gpuherd/model/jobs/record_file.hpp"
#include "gpuherd/model/places.hpp"

namespace gpuherd {

// The keepers' record files. They are counted, since a job that no record names has never started
// only if no record is missing.
class KeeperRecords {
 public:
  struct Location {
    std::string path;
    std::shared_ptr<Fd> deleted;  // all that is left of a file that was deleted under its keeper
  };
  struct Inherited {
    Location location;
    KeeperRecord record;
  };

  explicit KeeperRecords(const StateFolder& folder) : folder_(folder) {}

  // What the keepers of earlier dispatchers have left. Has them start nothing more.
  std::vector<Inherited> inherit();
  [[nodiscard]] bool are_complete() const { return missing_ == 0; }
  // Once no job is left that a missing record may have named.
  void forget_missing();

  std::pair<Location, RecordFile> create();
  void remove(const Location& location);

 private:
  [[nodiscard]] std::vector<Location> find_deleted() const;
  void write_count() const;

  const StateFolder& folder_;
  Fd count_file_;  // its size is the count, which so needs no room on a full disk
  std::size_t present_ = 0;
  std::size_t missing_ = 0;
};

}  // namespace gpuherd
