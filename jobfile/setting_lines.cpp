#include "gpuherd/jobfile/setting_lines.hpp"

#include <algorithm>
#include <ranges>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/encoding.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

using Command = ShellText::Command;

bool holds(std::string_view word, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(
      parts, [&](std::string_view part) { return word.find(part) != std::string_view::npos; });
}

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

bool gives_a_new_value_each_time(std::string word) {
  if (holds(word, {"='"}) && word.ends_with('\'')) return false;
  for (const char* steady : {"$((", "$(pwd)", "$(nproc)", "$(hostname)", "$(whoami)"}) {
    for (std::size_t at = 0; (at = word.find(steady, at)) != std::string::npos;) word.erase(at, 1);
  }
  return holds(word, {"$(", "`", "$RANDOM", "${RANDOM", "$$"});
}

bool changes_folder(const Command& command) {
  return is_among(command.program(), {"cd", "pushd", "popd"});
}

bool is_test(const Command& command) {
  return is_among(command.program(), {"[", "[[", "test"});
}

bool only_tests_or_tells(const Command& command) {
  std::vector<std::string> words = command.call();
  if (command.in_background || take_redirections(words) || words.empty()) return false;
  const bool tells = is_among(words[0], {"echo", "printf", "pwd"}) &&
                     std::ranges::none_of(words, gives_a_new_value_each_time);
  return tells || is_test(command) || closes_compound(words[0]) ||
         is_among(words[0], {"true", "false", ":", "exit"});
}

bool defines_a_function(const ShellText& text) {
  const std::vector<std::string>& first = text.commands().front().words;
  return (first[0].ends_with("()") || first[0] == "function") &&
         text.commands().back().words.front() == "}";
}

// Such a script is made for being run once.
void refuse_work_in_sourced(const Command& command) {
  const std::vector<std::string> words = command.call();
  if (!is_among(words[0], {"source", "."}) || !file_exists(unquoted(words.at(1)))) return;
  const std::string script = read_text_file(unquoted(words[1]), kMaxJobFileBytes);
  const ShellText text(script);
  for (const Command& step : text.commands()) {
    const auto varies = [](const std::string& word) {
      return holds(word, {"$(date", "`date", "mktemp", "uuidgen", "$RANDOM"});
    };
    if (is_among(step.program(), {"rm", "mv", "cp", "truncate"}) ||
        std::ranges::any_of(step.words, varies))
      fail("each later job would run `{}` of {} anew; source that before you run gpuherd",
           shortened(join(step.words, " "), 60), words[1]);
  }
}

// As in `test -f model.pt && exit 0`, where the first job may make that file.
void refuse_successful_exit(const ShellText& line) {
  std::size_t start = 0;
  for (const Command& command : line.commands()) {
    const std::vector<std::string> words = command.call();
    const bool follows_failure = trim(line.text().substr(0, start)).ends_with("||");
    if (command.program() == "exit" && (words.size() > 1 ? words[1] == "0" : !follows_failure))
      fail(
          "each later job would make this test anew, and might succeed without running; end with "
          "`exit 1`, or leave out what is done with --resume");
    start = command.end;
  }
}

}  // namespace

bool reads_a_script(const Command& command) {
  const std::vector<std::string> words = command.call();
  return words.size() > 1 && (is_among(words[0], {"source", "."}) ||
                              (words[0] == "eval" && unquoted(words[1]).starts_with("$(") &&
                               holds(words[1], {"hook", "init", "env", "export", ".sh"})));
}

bool changes_only_its_shell(const Command& command) {
  std::vector<std::string> words = command.call();
  if (command.in_background || take_redirections(words)) return false;
  if (words.empty() || reads_a_script(command)) return true;
  const std::string& program = words[0];
  const std::string second = words.size() > 1 ? words[1] : "";
  if (is_among(program, {"conda", "mamba", "micromamba", "pyenv"}))
    return is_among(second, {"activate", "deactivate", "shell"});
  if (is_among(program, {"module", "spack"}))
    return is_among(second, {"load", "add", "unload", "rm", "purge", "swap", "switch", "use",
                             "reset", "restore"});
  if (is_among(program, {"cd", "pushd", "popd", "deactivate", "let", "shift", "mapfile"}))
    return true;
  if (program == ":") return holds(second, {"="});
  if (program == "printf") return second == "-v";
  if (program.starts_with("((")) return holds(program, {"++", "--", "="});
  // A branch of a `case`.
  if (words.size() > 1 && words[words.size() - 2].ends_with(')') && is_assignment(words.back()))
    return program == "case" || words.size() == 2;
  if (is_among(program, {"set", "unset", "shopt", "read"})) return words.size() > 1;
  // Without a value, these print what is set.
  return is_among(program, {"export", "declare", "readonly", "alias", "ulimit", "umask"}) &&
         words.size() > 1 && !words.back().starts_with('-');
}

bool only_changes_its_shell(const ShellText& text) {
  const std::vector<Command>& commands = text.commands();
  if (commands.empty()) return false;
  if (defines_a_function(text)) return true;
  // Unless it has a `cd` or an `export`, a line that prints values is there to print them.
  const auto prints_values = [](const Command& command) {
    return is_among(command.program(), {"echo", "printf"}) &&
           holds(join(command.call(), " "), {"$"});
  };
  const auto is_lasting = [](const Command& command) {
    return changes_folder(command) || command.program() == "export";
  };
  if (prints_values(commands.back()) && !changes_only_its_shell(commands.back()) &&
      std::ranges::none_of(commands, is_lasting))
    return false;
  bool sets = false;
  bool handles_failure = false;
  for (const Command& command : commands) {
    const bool sets_here = changes_only_its_shell(command);
    if (!sets_here && !handles_failure && !only_tests_or_tells(command)) return false;
    sets = sets || sets_here;
    handles_failure = sets_here && trim(text.text().substr(0, command.end)).ends_with("||");
  }
  return sets;
}

bool is_guard(const ShellText& text) {
  const std::vector<Command>& commands = text.commands();
  return commands.size() > 1 && is_test(commands[0]) &&
         std::ranges::all_of(commands, only_tests_or_tells) &&
         std::ranges::count(commands, "exit", &Command::program) > 0;
}

void SettingLines::add(const ShellText& line) {
  const std::vector<Command>& commands = line.commands();
  const bool is_function = defines_a_function(line);
  if (is_guard(line)) refuse_successful_exit(line);
  for (const Command& command : is_function ? std::vector<Command>() : commands) {
    const auto word = std::ranges::find_if(command.words, gives_a_new_value_each_time);
    if (reads_a_script(command)) {
      refuse_work_in_sourced(command);
    } else if (word != command.words.end()) {
      fail(
          "each later job would work out {} anew, and might get another value; write the value "
          "itself, or set it before you run gpuherd",
          shortened(*word, 60));
    }
  }
  const std::string_view own = line.without_comment();
  const std::string first = commands[0].program();
  if (is_function || is_test(commands[0]) || first == "let" || first.starts_with("((")) {
    // Their exit codes tell of no failure.
    text_ += fmt::format("{}; ", own);
  } else if (std::ranges::any_of(commands, reads_a_script)) {
    // Before `||`, the script's own `set -e` would be ignored.
    text_ += fmt::format("{}; [ $? = 0 ] || exit; ", own);
  } else {
    text_ += commands.size() == 1 ? fmt::format("{} || exit; ", own)
                                  : fmt::format("{{ {}; }} || exit; ", own);
  }
  if (text_.size() > kMaxSettingLinesBytes)
    fail(
        "the lines that only set something are longer than the limit of {} together; write "
        "`cd FOLDER && COMMAND` on one line",
        format_size(kMaxSettingLinesBytes));
}

void refuse_what_only_later_lines_could_use(const ShellText& line) {
  const std::vector<Command>& commands = line.commands();
  const auto matters = [](const Command& command) {
    return !only_tests_or_tells(command) || changes_only_its_shell(command) ||
           holds(join(command.words, " "), {"$", "pwd"});
  };
  const auto last = std::ranges::find_if(commands.rbegin(), commands.rend(), matters);
  if (last == commands.rend()) return;
  const std::vector<std::string> words = last->call();
  const std::string shown = shortened(join(last->words, " "), 60);
  if (words.size() > 1 &&
      (words[0] == "trap" || (words[0] == "exec" && holds(words[1], {">", "<"}))))
    fail("`{}` would hold for no other line, since each is a job of its own; remove it", shown);

  // As in `cd a && make && cd ..`, which puts back what it has changed.
  const bool tidies =
      (changes_folder(*last) && std::ranges::count_if(commands, changes_folder) > 1) ||
      holds(shown, {"deactivate", "unset", "unload"});
  // A sourced script may be the line's work, and `out=$(train)` is.
  const bool works = reads_a_script(*last) || (words.empty() && holds(shown, {"$(", "$?"}));
  if (commands.size() > 1 && changes_only_its_shell(*last) && !tidies && !works)
    fail(
        "`{}` at the end of this line would hold for no other; give it a line of its own, and run "
        "what it needs beforehand",
        shown);
}

}  // namespace gpuherd
