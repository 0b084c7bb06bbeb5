#include "gpuherd/model/jobs/typed_variables.hpp"

#include <algorithm>
#include <ranges>

#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/shell/shell_text.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

constexpr int kDeepestScript = 4;

bool lets_assignments_follow(const std::string& word, bool could_be_one) {
  return is_among(file_name_of(word), {"env", "export", "declare", "sudo"}) ||
         (could_be_one && (word.starts_with('-') || word == "time" || leads_a_command(word)));
}

class VariableFinder {
 public:
  std::vector<TypedVariable> take() && { return std::move(found_); }

  void search_script(std::string_view script, bool is_run, int depth) {
    if (depth > kDeepestScript) return;
    const ShellText text(script);
    for (const ShellText::Command& command : text.commands())
      search_words(command.words, true, is_run, depth);
  }

  void search_words(const std::vector<std::string>& words, bool has_quotes, bool is_run,
                    int depth) {
    const std::size_t first_found = found_.size();
    bool may_assign = has_quotes;
    bool follows_shell = false;
    bool unsets = false;
    std::string previous;
    for (const std::string& typed : words) {
      const std::string word = has_quotes ? unquoted(typed) : typed;
      const bool is_script = follows_shell && previous.starts_with('-') && previous.ends_with('c');
      if (has_quotes && typed.starts_with('(')) {
        search_script(std::string_view(typed).substr(1, typed.rfind(')') - 1), is_run, depth + 1);
      } else if (is_script) {
        search_script(word, is_run, depth + 1);
      } else if (is_assignment(word)) {
        add_assignment(typed, word, may_assign, is_run);
      } else if (unsets || (may_assign && previous == "-u")) {
        found_.push_back({.name = word, .takes_effect = is_run, .is_unset = true});
      } else {
        if (word.find('=') != std::string::npos && word.find(' ') != std::string::npos)
          search_script(word, false, depth + 1);
        // They are then for the jobs that it submits, which have rules of their own.
        if (may_assign && file_name_of(word) == "gpuherd") {
          for (TypedVariable& variable : found_ | std::views::drop(first_found))
            variable.takes_effect = false;
        }
        unsets = may_assign && word == "unset";
        may_assign = lets_assignments_follow(word, may_assign);
        follows_shell =
            follows_shell || (!word.empty() && !word.ends_with('/') && is_bourne_shell(word));
      }
      previous = word;
    }
  }

 private:
  void add_assignment(const std::string& typed, const std::string& word, bool may_assign,
                      bool is_run) {
    const std::string name = word.substr(0, word.find_first_of("+="));
    // As an argument, lr=0.1 is no variable.
    if (!may_assign && to_lower(name) == name) return;
    found_.push_back({.name = name,
                      .as_typed = typed.substr(typed.find('=') + 1),
                      .value = word.substr(word.find('=') + 1),
                      .takes_effect = may_assign && is_run});
  }

  std::vector<TypedVariable> found_;
};

}  // namespace

std::vector<TypedVariable> variables_typed_in(const CommandWork& work) {
  VariableFinder finder;
  if (work.shell) {
    finder.search_script(work.text(), is_bourne_shell(*work.shell), 0);
  } else {
    finder.search_words(work.arguments, false, true, 0);
  }
  return std::move(finder).take();
}

}  // namespace gpuherd
