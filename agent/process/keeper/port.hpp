#pragma once

#include <cstdint>

#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd {

// A TCP port that is free, and that no other job on this machine is given meanwhile. Nothing
// listens on it: what reserves it is the name of a local socket.
class Port {
 public:
  // The same one as before, if that is still free. 0 if there is none.
  std::uint16_t take();

 private:
  Fd reservation_;
  std::uint16_t number_ = 0;
};

}  // namespace gpuherd
