#pragma once

#include <string>

#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd {

// An MPS daemon of this user's for one card, with the server that it starts. It is noted in a
// folder of records, and its own folder is locked, so that it can be ended after a crash.
class OwnServer {
 public:
  // Throws if it cannot be started.
  OwnServer(const std::string& records, const std::string& card);
  OwnServer(const OwnServer&) = delete;
  OwnServer& operator=(const OwnServer&) = delete;
  ~OwnServer();

  [[nodiscard]] const std::string& folder() const { return folder_; }

  // Ends those whose wardens have died.
  static void sweep(const std::string& records);

 private:
  std::string record_;
  std::string folder_;
  Fd lock_;
};

}  // namespace gpuherd
