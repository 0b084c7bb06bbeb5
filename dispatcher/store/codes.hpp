#pragma once

#include "gpuherd/common/sqlite/sqlite.hpp"
#include "gpuherd/model/jobs/pins.hpp"
#include "gpuherd/model/jobs/ranges.hpp"

namespace gpuherd {

// The code that jobs have run or are to run. Its files are in the code store.
class Codes {
 public:
  explicit Codes(Database& database) : database_(database) {}

  // It is kept for as long as any of these jobs is. Returns its row.
  std::uint64_t note_use(const Code& code, JobRange jobs);
  // After jobs of that range have been removed.
  void forget_unused(JobRange removed);

  [[nodiscard]] bool is_prune_due() const;
  // The ids that the code store has to keep.
  std::vector<std::string> begin_prune();
  void end_prune();

 private:
  Database& database_;
};

}  // namespace gpuherd
