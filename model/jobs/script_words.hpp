#pragma once

#include <set>
#include <string>
#include <string_view>

namespace gpuherd {

// What a script may mean a file or a variable by.
struct ScriptWords {
  std::set<std::string> words;
  std::set<std::string> modules;  // that it runs with `-m`, as paths without an ending
};

bool is_shell_script(std::string_view path);
ScriptWords words_in_shell(std::string_view source);
// Its string literals that are a single word.
ScriptWords words_in_python(std::string_view source);

}  // namespace gpuherd
