#include "gpuherd/model/jobs/shell_call.hpp"

#include <algorithm>
#include <map>
#include <ranges>

#include <fmt/core.h>

#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/shell/shell_context.hpp"
#include "gpuherd/common/shell/shell_text.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/typed_variables.hpp"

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

// The shell would forget the failure of one that ends before it does. With `waits`, it also waits
// for those that still run. Returns whether that may leave some of them out.
bool check_background(const ShellText& text, bool waits, Insertions& insertions) {
  const std::vector<Command>& commands = text.commands();
  const auto has = [&](auto test) { return std::ranges::any_of(commands, test); };
  // Then the fate of the earlier ones is its own business.
  const bool manages_them = has([](const Command& command) {
    return command.program() == "wait" && command.call().size() > 1;
  });
  if (!waits &&
      (manages_them || !has([](const Command& command) { return command.in_background; })))
    return false;
  for (const Command& command : commands) {
    if (command.in_background && (!manages_them || &command == &commands.back()))
      insertions[command.end] += R"( gpuherd_pids="${gpuherd_pids-} $!"; )";
  }
  const bool kills = text.text().find("kill") != std::string_view::npos;
  insertions[0] += fmt::format(
      R"(gpuherd_check() {{ eval "set -- $1 ${{gpuherd_pids-}}"; for gpuherd_pid in "$@"; do [ $gpuherd_pid = $1 ] || )"
      R"({{ [ $1 = ended ] && kill -0 $gpuherd_pid; }} || command wait $gpuherd_pid || )"
      R"(case $? in {}) ;; *) gpuherd_failed=$?;; esac; done 2>/dev/null; gpuherd_pids=; }}; )",
      kills ? "129|130|137|143" : "0");
  // A bare `wait` would drop their exit codes.
  if (!manages_them && has([](const Command& command) { return command.program() == "wait"; }))
    insertions[0] += R"(wait() { [ $# != 0 ] || gpuherd_check all; command wait "$@"; }; )";
  // That would make the shell forget their exit codes.
  if (has([](const Command& command) { return command.program() == "disown"; }))
    insertions[0] += "disown() { :; }; ";
  insertions[text.text().size()] +=
      fmt::format("\ngpuherd_code=$?; gpuherd_check {}; exit ${{gpuherd_failed:-$gpuherd_code}}",
                  waits ? "all" : "ended");
  if (!waits) return false;
  // A loop in a pipeline is a shell of its own.
  return manages_them || kills || has(is_detached) ||
         has([](const Command& command) { return closes_compound(command.program()); });
}

// The exit code of a <(…) means nothing, but one that outlives its shell looks like any orphan.
void excuse_process_substitutions(const ShellText& text, Insertions& insertions) {
  for (const Command& command : text.commands()) {
    // Then the text may ask for that code.
    if (command.program() == "wait" && command.call().size() > 1) return;
  }
  const std::string_view all = text.text();
  ShellContext context;
  bool compares = false;  // within [[ ]]
  int open_brackets = 0;  // of (( ))
  for (std::size_t at = 0; at < all.size(); context.pass(all[at++])) {
    if (!context.is_unquoted()) continue;
    const std::string_view pair = all.substr(at, 2);
    if (is_among(pair, {"[[", "]]"})) compares = pair == "[[";
    if (pair == "((" || (open_brackets > 0 && pair[0] == '(')) ++open_brackets;
    if (open_brackets > 0 && pair[0] == ')') --open_brackets;
    if (pair != "<(" || compares || open_brackets > 0 || at == 0 ||
        std::string_view(" \t=\"'").find(all[at - 1]) == std::string_view::npos)
      continue;
    // A command before these would change their meaning.
    const std::string_view body = trim(all.substr(at + 2, all.find(')', at) - at - 2));
    if (!body.starts_with('<') && body.find("$?") == std::string_view::npos)
      insertions[at + 2] += "trap 'exit 0' EXIT; ";
    // Or else the shell would become its last program, which reaps none of them.
    insertions.try_emplace(all.size(), "\nexit");
  }
}

}  // namespace

void ShellCall::hide_script() {
  if (variables.get("GPUHERD_SCRIPT")) return;
  variables.set("GPUHERD_SCRIPT", arguments.back());
  arguments.back() = R"(eval "unset GPUHERD_SCRIPT; $GPUHERD_SCRIPT")";
}

bool has_valid_syntax(const std::string& text) {
  return start_child(
             {bash(), {"bash", "-n", "-c", text}, {}, {kNullDevice, kNullDevice, kNullDevice}})
             .reap() == 0;
}

ShellCall call_for(const CommandWork& work) {
  ShellCall call{work.words()};
  if (!work.shell || !is_bourne_shell(*work.shell)) return call;

  const ShellText text(work.text());
  Insertions insertions;
  if (!text.has_here_document())
    call.awaits_leftovers = check_background(text, ends_in_background(text.commands()), insertions);
  if (!text.has_here_document()) excuse_process_substitutions(text, insertions);
  if (work.uses_default_shell()) call.arguments = {bash(), "--norc", "-o", "pipefail", "-c", ""};
  std::string& script = call.arguments.back() = "";
  std::size_t copied = 0;
  for (const auto& [place, added] : insertions) {
    script.append(text.text().substr(copied, place - copied)).append(added);
    copied = place;
  }
  script += text.text().substr(copied);
  // For a lone command, the shell becomes that program, and its script is gone.
  const bool keeps_shell = text.commands().size() > 1 || !insertions.empty() ||
                           text.text().find_first_of("<>(") != std::string_view::npos;
  if (keeps_shell && text.text().find('=') != std::string_view::npos &&
      !variables_typed_in(work).empty())
    call.hide_script();
  return call;
}

}  // namespace gpuherd
