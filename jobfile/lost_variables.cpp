#include "gpuherd/jobfile/lost_variables.hpp"

#include <algorithm>
#include <regex>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/jobfile/setting_lines.hpp"

namespace gpuherd {
namespace {

using Command = ShellText::Command;

// Stands for all that a sourced script or an activated environment exports.
constexpr const char* kEnvironment = "environment";

// Empty unless that word is `NAME=value`, also at the start of a subshell.
std::string name_assigned_by(std::string word) {
  if (word.starts_with('(')) word.erase(0, 1);
  return is_assignment(word) ? word.substr(0, word.find_first_of("+=")) : "";
}

bool has_assignment(const Command& command, const std::string& name) {
  return std::ranges::count(command.words, name, name_assigned_by) > 0;
}

bool expands(const Command& command, const std::string& name) {
  const std::string text = join(command.words, " ");
  return text.find(name) != std::string::npos && name != kEnvironment &&
         std::regex_search(
             text, std::regex(fmt::format(R"((\$\{{?|\(\([^)]{{0,80}}\b){0}\b|^{0}\+=)", name)));
}

bool enters_environment(const Command& command) {
  const std::vector<std::string> words = command.call();
  return reads_a_script(command) || (changes_only_its_shell(command) && words.size() > 1 &&
                                     is_among(words[1], {"activate", "load"}));
}

bool runs_program(const Command& command) {
  return !changes_only_its_shell(command) &&
         !is_among(command.program(),
                   {"", "echo", "printf", "sleep", "mkdir", "true", "[", "[[", "test", "for"}) &&
         !closes_compound(command.program());
}

// With whether it exports them.
std::map<std::string, bool> names_set_by(const Command& command) {
  std::map<std::string, bool> names;
  if (enters_environment(command)) return {{kEnvironment, true}};
  const std::vector<std::string> call = command.call();
  const bool exports = command.program() == "export" || std::ranges::count(call, "-x") > 0;
  if (!call.empty() && !is_among(call[0], {"export", "declare"})) return names;
  for (const std::string& word :
       call.empty() ? command.words : std::vector(call.begin() + 1, call.end())) {
    const std::string name =
        name_assigned_by(is_assignment(word) || call.empty() ? word : word + "=");
    if (!name.empty()) names[name] = exports;
  }
  return names;
}

// What is set in the background is set in a shell of its own.
bool ends_in_background(const ShellText& line) {
  return !line.commands().empty() && line.commands().back().in_background &&
         line.without_comment().find(';') == std::string_view::npos;
}

}  // namespace

std::map<std::string, bool> LostVariables::check(const ShellText& line) const {
  std::map<std::string, bool> own;
  for (const Command& command : line.commands()) {
    const bool is_work = runs_program(command);
    for (const auto& [name, number] : lost_) {
      const auto set_here = own.find(name);
      const bool is_passed =
          set_here != own.end() && (set_here->second || exported_for_all_.contains(name));
      const bool misses_export =
          is_work && exported_.contains(name) && !is_passed && !has_assignment(command, name);
      const bool is_bound =
          set_here != own.end() || (name != kEnvironment && command.words[0].starts_with('(') &&
                                    has_assignment(command, name));
      if (misses_export || (!is_bound && expands(command, name)))
        fail(
            "a script would still have the {} of line {} here, but each line is a job of its own. "
            "Set it on a line of its own for all later ones, or in (brackets) for one",
            name, number);
    }
    for (const auto& [name, is_exported] : names_set_by(command)) own[name] |= is_exported;
    if (command.words.size() > 1 && is_among(command.words[0], {"for", "read"}))
      own.try_emplace(command.words[command.words[0] == "for" ? 1 : command.words.size() - 1]);
  }
  return own;
}

void LostVariables::add_job(const ShellText& line, std::size_t number) {
  std::map<std::string, bool> own = check(line);
  if (ends_in_background(line)) return;
  for (const Command& command : line.commands()) {
    if (std::ranges::count(command.words, "deactivate") > 0) own.erase(kEnvironment);
    if (command.program() != "unset") continue;
    for (const std::string& word : command.words) own.erase(word);
  }
  for (const auto& [name, is_exported] : own) {
    lost_[name] = number;
    if (is_exported) exported_.insert(name);
  }
  // Or each line would be checked for as many names as there are lines before it.
  constexpr std::size_t kMostLost = 64;
  while (lost_.size() > kMostLost) lost_.erase(lost_.begin());
}

void LostVariables::add_setting(const ShellText& line) {
  for (const auto& [name, is_exported] : check(line)) {
    lost_.erase(name);
    if (!is_exported) continue;
    exported_.insert(name);
    exported_for_all_.insert(name);
  }
}

}  // namespace gpuherd
