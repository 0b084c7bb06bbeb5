#include "gpuherd/jobfile/setting_lines.hpp"

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

// Moves redirections out of `words`. Returns whether any of them writes a file.
bool take_redirections(std::vector<std::string>& words) {
  const auto first = std::ranges::find_if(words, [](const std::string& word) {
    const std::size_t at = word.find_first_not_of("012&");
    return at != std::string::npos && word[at] == '>';
  });
  const bool writes = std::any_of(first, words.end(), [](const std::string& word) {
    return !word.ends_with('>') && !word.ends_with("/dev/null") &&
           word.find(">&") == std::string::npos;
  });
  words.erase(first, words.end());
  return writes;
}

bool gives_a_new_value_each_time(const std::string& word) {
  const bool is_quoted_whole = word.find("='") != std::string::npos && word.ends_with('\'');
  const auto has = [&](std::string_view part) { return word.find(part) != std::string::npos; };
  std::string without_sums = word;
  for (std::size_t at = 0; (at = without_sums.find("$((", at)) != std::string::npos;)
    without_sums.erase(at, 1);
  return !is_quoted_whole && (without_sums.find("$(") != std::string::npos || has("`") ||
                              has("$RANDOM") || has("${RANDOM") || has("$$"));
}

bool changes_folder(const ShellText::Command& command) {
  return is_among(command.program(), {"cd", "pushd", "popd"});
}

}  // namespace

bool changes_only_its_shell(const ShellText::Command& command) {
  std::vector<std::string> words = command.call();
  if (command.in_background || take_redirections(words)) return false;
  if (words.empty()) return true;
  const std::string& program = words[0];
  const std::string second = words.size() > 1 ? words[1] : "";
  if (is_among(program, {"conda", "mamba", "micromamba", "pyenv"}))
    return is_among(second, {"activate", "deactivate", "shell"});
  if (is_among(program, {"module", "spack"}))
    return is_among(second, {"load", "add", "unload", "rm", "purge", "swap", "switch", "use",
                             "reset", "restore"});
  if (is_among(program, {"cd", "pushd", "popd", "deactivate"})) return true;
  if (is_among(program, {"set", "unset", "source", ".", "shopt"})) return words.size() > 1;
  // Without a value, these print what is set.
  return is_among(program, {"export", "declare", "readonly", "alias", "ulimit", "umask"}) &&
         words.size() > 1 && !words.back().starts_with('-');
}

bool only_changes_its_shell(const ShellText& text) {
  const std::vector<ShellText::Command>& commands = text.commands();
  return !commands.empty() && changes_only_its_shell(commands.front()) &&
         std::ranges::all_of(commands, [](const ShellText::Command& command) {
           return changes_only_its_shell(command) || command.program() == "exit";
         });
}

void SettingLines::add(const ShellText& line) {
  for (const ShellText::Command& command : line.commands()) {
    const auto word = std::ranges::find_if(command.words, gives_a_new_value_each_time);
    if (word != command.words.end() && !is_among(command.program(), {"source", "."}))
      fail(
          "each later job would work out {} anew, and might get another value; write the value "
          "itself, or set it before you run gpuherd",
          shortened(*word, 60));
  }
  const std::string_view own = line.without_comment();
  text_ += line.commands().size() == 1 ? fmt::format("{} || exit; ", own)
                                       : fmt::format("{{ {}; }} || exit; ", own);
  if (text_.size() > kMaxSettingLinesBytes)
    fail(
        "the lines that only set something are longer than the limit of {} together; write "
        "`cd FOLDER && COMMAND` on one line",
        format_size(kMaxSettingLinesBytes));
}

void refuse_setting_at_end(const ShellText& line) {
  const std::vector<ShellText::Command>& commands = line.commands();
  if (commands.size() < 2 || !changes_only_its_shell(commands.back())) return;
  const ShellText::Command& last = commands.back();
  // As in `cd a && make && cd ..`, which puts back what it has changed.
  if (changes_folder(last) && std::ranges::count_if(commands, changes_folder) > 1) return;
  if (changes_folder(last) || last.program() == "export")
    fail(
        "`{}` at the end of this line would hold for no other; give it a line of its own, and run "
        "what it needs beforehand",
        shortened(join(last.words, " "), 60));
}

}  // namespace gpuherd
