#include "gpuherd/common/shell/shell_call.hpp"

#include <algorithm>
#include <map>
#include <ranges>

#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/shell/shell_text.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

using Command = ShellText::Command;
// Text to put in, by its place.
using Insertions = std::map<std::size_t, std::string>;

const std::string& bash() {
  static const std::string path =
      file_exists("/bin/bash") ? "/bin/bash"
                               : find_program("bash", Environment::current(), "/").value_or("bash");
  return path;
}

// As in `(train &)`.
bool is_detached(const Command& command) {
  const std::string_view word = command.words.front();
  return word.starts_with('(') && word.ends_with(')') &&
         trim(word.substr(0, word.size() - 1)).ends_with('&');
}

// What follows may only note that it was started: after anything more, it was a mere helper.
bool ends_in_background(const std::vector<Command>& commands) {
  for (const Command& command : std::views::reverse(commands)) {
    if (command.in_background || is_detached(command)) return true;
    const std::string program = command.program();
    if (!closes_compound(program) && !is_among(program, {"", "echo", "printf", "disown"})) break;
  }
  return false;
}

// Returns whether that may leave some of them out.
bool await_background(const ShellText& text, Insertions& insertions) {
  const std::vector<Command>& commands = text.commands();
  const auto has = [&](auto test) { return std::ranges::any_of(commands, test); };
  // Then the fate of the earlier ones is its own business.
  const bool manages_them =
      has([](const Command& command) { return is_among(command.program(), {"wait", "kill"}); });
  for (const Command& command : commands) {
    if (command.in_background && (!manages_them || &command == &commands.back()))
      insertions[command.end] +=
          R"( gpuherd_waits="${gpuherd_waits-} wait $! || gpuherd_code=\$?;"; )";
  }
  // That would make the shell forget their exit codes.
  if (has([](const Command& command) { return command.program() == "disown"; }))
    insertions[0] += "disown() { :; }; ";
  insertions[text.text().size()] +=
      "\ngpuherd_code=$?; eval \"${gpuherd_waits-}\"; exit $gpuherd_code";
  // A loop in a pipeline is a shell of its own.
  return manages_them || has(is_detached) ||
         has([](const Command& command) { return closes_compound(command.program()); });
}

// As in Hydra's `+model={depth:2,width:8}` or `--sizes={1,2}`.
bool holds_dictionary(const std::string& word) {
  const std::size_t open = word.find('{');
  if (open == std::string::npos || word.starts_with('\'') || word.starts_with('"') ||
      (open > 0 && word[open - 1] == '$'))
    return false;
  const std::vector<std::string> items = split(word.substr(open, word.find('}', open) - open), ',');
  const auto has_key = [](const std::string& item) {
    return item.find(':') != std::string::npos && item.find("cuda:") == std::string::npos;
  };
  return items.size() > 1 &&
         ((open > 0 && word[open - 1] == '=') || std::ranges::all_of(items, has_key));
}

// Where bash would give another meaning to what works in sh.
void keep_meaning_of_sh(const ShellText& text, Insertions& insertions) {
  for (const Command& command : text.commands()) {
    const std::vector<std::string>& words = command.words;
    if (words.size() > 1 && words[0] == "time" && words[1].starts_with('-') && words[1] != "-p")
      insertions[command.start] += " command ";
    if (std::ranges::any_of(words, holds_dictionary)) insertions[0].insert(0, "set +B; ");
  }
  if (text.text().find("GROUPS=") != std::string_view::npos)
    insertions[0].insert(0, "unset GROUPS; ");
}

}  // namespace

bool has_valid_syntax(const std::string& text) {
  return start_child(
             {bash(), {"bash", "-n", "-c", text}, {}, {kNullDevice, kNullDevice, kNullDevice}})
             .reap() == 0;
}

ShellCall call_for(const CommandWork& work) {
  ShellCall call{work.arguments};
  if (!work.shell || !is_bourne_shell(*work.shell)) return call;

  const ShellText text(work.arguments.back());
  Insertions insertions;
  if (!text.has_here_document() && ends_in_background(text.commands()))
    call.awaits_leftovers = await_background(text, insertions);
  if (work.uses_default_shell()) {
    if (!text.has_here_document()) keep_meaning_of_sh(text, insertions);
    // The options make it more like sh. --posix would too, but breaks `source FILE` and `echo -n`.
    call.arguments = {bash(), "--norc",          "-O", "xpg_echo", "-O", "expand_aliases",
                      "-O",   "inherit_errexit", "-c", ""};
  }
  std::string& script = call.arguments.back() = "";
  std::size_t copied = 0;
  for (const auto& [place, added] : insertions) {
    script.append(text.text().substr(copied, place - copied)).append(added);
    copied = place;
  }
  script += text.text().substr(copied);
  return call;
}

}  // namespace gpuherd
