// The `__constant__` and `__device__` variables that a compiled kernel uses.
#pragma once

#include <string>
#include <vector>

namespace gpuherd::cuda {

struct UsedVariable {
  std::string symbol;
  std::string name;  // without its namespace
  // The kernel reads it, and neither it nor the source gives it a value.
  bool lacks_value = false;
  bool may_be_written = false;
  // It is both written and read, so blocks can talk through it.
  bool carries_state = false;
};

// Those of the entry with that symbol, and of all that it calls.
std::vector<UsedVariable> variables_used(const std::string& ptx, const std::string& entry,
                                         const std::string& source);

}  // namespace gpuherd::cuda
