#pragma once

#include <chrono>
#include <map>

#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/model/protocols/keeper_protocol.hpp"

namespace gpuherd {

// The processes of a command whose keeper can no longer end them: those in the keeper's session,
// those that bear the job's key, and their descendants.
class Orphans {
 public:
  // If the keeper died unseen, its pid may have been given out again.
  Orphans(KeeperRecord record, bool died_unseen)
      : record_(std::move(record)), died_unseen_(died_unseen) {}

  // Blocks until they are gone, or for that long. One that is stuck in the kernel may outlast it.
  void kill_all(std::chrono::milliseconds limit);
  [[nodiscard]] bool are_gone() const { return known_.empty(); }

 private:
  void find_by_marks();
  void follow_up();

  KeeperRecord record_;
  bool died_unseen_;
  bool has_searched_ = false;
  std::map<pid_t, std::chrono::milliseconds> known_;  // with when each began
};

}  // namespace gpuherd
