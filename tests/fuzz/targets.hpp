// The parsers written here, each with what must hold for any input. libFuzzer drives them at length
// (scripts/fuzz), and the unit tests briefly.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpuherd {

struct FuzzTarget {
  const char* name;
  // May throw an Error, as for any bad input. Anything else is a fault.
  void (*parse)(std::string_view input);
  // Inputs that it accepts.
  std::vector<std::string> seeds;
};

std::vector<FuzzTarget> fuzz_targets();

}  // namespace gpuherd
