#include "gpuherd/jobfile/lost_variables.hpp"

#include <algorithm>
#include <regex>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/jobfile/setting_lines.hpp"

namespace gpuherd {
namespace {

using Command = ShellText::Command;
using Names = LostVariables::Names;

// Stands for all that a sourced script or an activated environment exports.
constexpr const char* kEnvironment = "environment";

// Empty unless that word is `NAME=value`.
std::string name_assigned_by(const std::string& word) {
  return is_assignment(word) ? word.substr(0, word.find_first_of("+=")) : "";
}

bool has_assignment(const Command& command, const std::string& name) {
  return std::ranges::count(command.words, name, name_assigned_by) > 0;
}

// In `PATH=$PATH:bin`, each line means the value that all have begun with. In `i=$((i+1))` none
// does.
bool expands(const Command& command, const std::string& name) {
  std::string text;
  for (const std::string& word : command.words) text += word.starts_with('\'') ? "" : word + " ";
  if (name == kEnvironment || text.find(name) == std::string::npos) return false;
  const std::string counts = fmt::format(R"(\(\([^)]{{0,80}}\b{0}\b|^{0}\+=)", name);
  const std::string plainly =
      has_assignment(command, name) ? "" : fmt::format(R"(|\$\{{?{}\b)", name);
  return std::regex_search(text, std::regex(counts + plainly));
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

Names names_set_by(const Command& command) {
  Names names;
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

// As the variable of a loop, or in brackets.
bool sets_for_itself(const ShellText& line, const std::string& name) {
  const std::string text(line.without_comment());
  static const std::regex kEntersOne(R"(\( *(source|\.|\w+ activate) )");
  if (name == kEnvironment) return std::regex_search(text, kEntersOne);
  return text.find(name) != std::string::npos &&
         std::regex_search(text, std::regex(fmt::format(
                                     R"(\b(for|read( -r)?) +{0}\b|\( *(export +)?{0}=)", name)));
}

// What is set in the background is set in a shell of its own.
bool ends_in_background(const ShellText& line) {
  return !line.commands().empty() && line.commands().back().in_background &&
         line.without_comment().find(';') == std::string_view::npos;
}

Names names_set_by(const ShellText& line) {
  Names names;
  for (const Command& command : line.commands()) {
    for (const auto& [name, is_exported] : names_set_by(command)) names[name] |= is_exported;
  }
  return names;
}

}  // namespace

bool LostVariables::is_used_by(const ShellText& line, const Names& own,
                               const std::string& name) const {
  if (sets_for_itself(line, name)) return false;
  const bool is_passed_on =
      own.contains(name) && (own.at(name) || exported_for_all_.contains(name));
  bool is_set = false;
  for (const Command& command : line.commands()) {
    if (!is_set && expands(command, name)) return true;
    if (exported_.contains(name) && !is_passed_on && runs_program(command) &&
        !has_assignment(command, name))
      return true;
    is_set |= names_set_by(command).contains(name);
  }
  return false;
}

void LostVariables::check(const ShellText& line, const Names& own) const {
  for (const auto& [name, number] : lost_) {
    if (is_used_by(line, own, name))
      fail(
          "a script would still have the {} of line {} here, but each line is a job of its own. "
          "Set it on a line of its own for all later ones, or in (brackets) for one",
          name, number);
  }
}

void LostVariables::add_job(const ShellText& line, std::size_t number) {
  Names own = names_set_by(line);
  check(line, own);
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
  const Names own = names_set_by(line);
  check(line, own);
  for (const auto& [name, is_exported] : own) {
    lost_.erase(name);
    if (!is_exported) continue;
    exported_.insert(name);
    exported_for_all_.insert(name);
  }
}

}  // namespace gpuherd
