// In a frozen copy a folder of data is a link, which `find`, `tar`, `grep -r`, `cp` and `rsync`
// pass over in silence.
#pragma once

#include <string>
#include <string_view>

#include "gpuherd/code/source_files.hpp"

namespace gpuherd {

// False if that text surely calls none of them.
bool may_walk(std::string_view text);
// The calls of them in a script's strings and lists, as shell text.
std::string walks_in_python(std::string_view source);

struct WalkingText {
  std::string name;  // of where it is from
  std::string text;
  std::string folder;            // in which it starts
  std::set<std::string> values;  // that its variables may have
};

// Throws if that shell text would pass over data.
void refuse_walk_past_data(const WalkingText& script, const std::string& root,
                           const SourceFiles& sources);

}  // namespace gpuherd
