#pragma once

#include <set>
#include <string>
#include <string_view>

namespace gpuherd {

// What a script may mean a file or a variable by.
struct ScriptWords {
  std::set<std::string> words;
  std::set<std::string> patterns;  // names that it puts together, with `*` for what it fills in
  std::set<std::string> folders;   // words that it makes, or builds paths on
  std::set<std::string> added_to;  // files that it appends to, and SQLite databases
  // Those that it may run or load by name, as paths without an ending. `*` is all of a package.
  std::set<std::string> modules;
};

// A Makefile counts as one.
bool is_shell_script(std::string_view path);
// Of a kind that people write, and programs rarely do.
bool is_settings_file(std::string_view path);
bool is_folder_of_settings(std::string_view path);
// As "best.pt" has, and unlike most words of a command.
bool has_ending(std::string_view path);

// Also for a file of settings.
ScriptWords words_in_shell(std::string_view source);
// Its string literals that are a single word.
ScriptWords words_in_python(std::string_view source);

}  // namespace gpuherd
