#pragma once

#include "gpuherd/common/posix/fd.hpp"
#include "gpuherd/model/places.hpp"

namespace gpuherd {

// A state folder on a local disk that lasts as long as this object or this process, however that
// ends. A forked process then stops its dispatcher, with all that it runs, and removes it. So make
// it before any thread, and before MPI starts.
class TemporaryQueue {
 public:
  TemporaryQueue();
  TemporaryQueue(const TemporaryQueue&) = delete;
  TemporaryQueue& operator=(const TemporaryQueue&) = delete;
  ~TemporaryQueue();

  [[nodiscard]] const StateFolder& folder() const { return folder_; }
  // For the queue of the batch itself. It is removed with the other.
  [[nodiscard]] StateFolder folder_of_head() const { return StateFolder(folder_.path() + "/head"); }

  // Has its jobs end, each within its grace. True once they have.
  bool stop();

 private:
  StateFolder folder_;
  Fd lifeline_;
  pid_t cleaner_ = 0;
};

}  // namespace gpuherd
