#pragma once

#include <initializer_list>

#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd {

// From now on Ctrl-C, SIGTERM and SIGHUP make a descriptor readable instead of ending the process.
class Interrupts {
 public:
  explicit Interrupts(std::initializer_list<int> further = {});

  [[nodiscard]] int fd() const { return signals_.get(); }
  // The signal that has arrived, or 0.
  int take();

 private:
  Fd signals_;
};

}  // namespace gpuherd
