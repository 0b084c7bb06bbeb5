#pragma once

#include <stdexcept>

namespace gpuherd {

// Its text is written for the user: what failed, on what, and what to do next.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The machine is short of descriptors, processes, memory or disk space, which may pass.
class Shortage : public Error {
 public:
  using Error::Error;
};

}  // namespace gpuherd
