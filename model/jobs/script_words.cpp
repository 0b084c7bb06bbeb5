#include "gpuherd/model/jobs/script_words.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

namespace gpuherd {
namespace {

// `take` gets each run of the letters that paths and names have, and what stands around it.
template <class Take>
void for_each_word(std::string_view source, const Take& take) {
  const auto is_of_word = [](unsigned char letter) {
    return letter > 127 || std::isalnum(letter) != 0 || letter == '_' || letter == '.' ||
           letter == '/' || letter == '-';
  };
  for (std::size_t start = 0, end = 0; start < source.size(); start = ++end) {
    while (end < source.size() && is_of_word(source[end])) ++end;
    if (end > start)
      take(start > 0 ? source[start - 1] : ' ', std::string(source.substr(start, end - start)),
           end < source.size() ? source[end] : ' ');
  }
}

}  // namespace

bool is_shell_script(std::string_view path) {
  return std::ranges::any_of(std::array{".sh", ".bash", ".zsh", ".sbatch", ".slurm"},
                             [&](const char* ending) { return path.ends_with(ending); });
}

ScriptWords words_in_shell(std::string_view source) {
  ScriptWords found;
  bool is_module = false;
  for_each_word(source, [&](char before, std::string word, char /*after*/) {
    if (before == '$') found.words.insert(word.substr(0, word.find_first_of("./-")));
    found.words.insert(word);
    if (!std::exchange(is_module, word == "-m")) return;
    std::ranges::replace(word, '.', '/');
    found.modules.insert(std::move(word));
  });
  return found;
}

ScriptWords words_in_python(std::string_view source) {
  ScriptWords found;
  for_each_word(source, [&](char before, std::string word, char after) {
    if (before == after && (before == '"' || before == '\'')) found.words.insert(std::move(word));
  });
  return found;
}

}  // namespace gpuherd
