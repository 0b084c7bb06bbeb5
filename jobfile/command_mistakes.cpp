#include "gpuherd/jobfile/command_mistakes.hpp"

#include <algorithm>

#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/jobfile/setting_lines.hpp"
#include "gpuherd/jobfile/typed_containers.hpp"
#include "gpuherd/model/jobs/submission_checks.hpp"
#include "gpuherd/model/jobs/typed_variables.hpp"

namespace gpuherd {
namespace {

void refuse_id_in_f_string(std::string_view text) {
  for (const std::string_view opening : {"(f\"", "(f'", "=f\"", "=f'", " f\"", " f'"}) {
    const std::size_t at = text.find(opening);
    const std::string_view rest =
        at == std::string_view::npos ? "" : text.substr(at + opening.size());
    if (has_job_id(rest.substr(0, rest.find(opening.back()))))
      fail(
          "{{id}} in this f-string would become the job's id; write {{ id }} for Python's "
          "variable, "
          "or read GPUHERD_JOB_ID");
  }
}

bool sources_a_script(const ShellText::Command& command) {
  const std::vector<std::string> words = command.call();
  return words.size() > 1 && is_among(words[0], {".", "source"}) && !words[1].ends_with("activate");
}

void refuse_missing_source(const ShellText& text, const std::string& folder) {
  const ShellText::Command& first = text.commands().front();
  const std::vector<std::string> words = first.call();
  if (words.size() < 2 || !is_among(words[0], {".", "source"})) return;
  const std::string& path = words[1];
  const std::string_view start = text.text().substr(0, first.end);
  if (!start.ends_with("&&") && !start.ends_with("||") && shell_word(path) == path &&
      path.find('/') != std::string::npos && !file_exists(path_under(folder, path)))
    fail(
        "{} does not exist, and bash would go on without it; mend the path, or put && after it if "
        "the file comes later",
        path);
}

}  // namespace

void refuse_typed_mask(const CommandWork& work) {
  refuse_typed_container(work);
  for (const std::string_view mask : kMaskVariables) {
    const auto mentions = [&](const std::string& word) {
      return word.find(mask) != std::string::npos;
    };
    if (std::ranges::none_of(work.arguments, mentions)) continue;
    for (const TypedVariable& variable : variables_typed_in(work)) {
      // A part of the job's own mask, or one that hides all cards, can meet no other job.
      const bool is_harmless =
          !variable.is_unset && (mentions(variable.value) || is_among(variable.value, {"", "-1"}));
      if (variable.name == mask && variable.takes_effect && !is_harmless)
        refuse_mask(variable.name);
    }
  }
}

void refuse_mistakes(const CommandWork& work, bool waits_for_others) {
  refuse_typed_mask(work);
  if (work.fills_id) std::ranges::for_each(work.arguments, refuse_id_in_f_string);
  if (!work.shell || !is_bourne_shell(*work.shell)) return;
  if (work.uses_default_shell()) refuse_bare_dictionary(work.text());
  const ShellText text(work.text());
  if (text.commands().empty()) return;
  const auto only_sets = [](const ShellText::Command& command) {
    return (changes_only_its_shell(command) && !sources_a_script(command)) ||
           command.program() == "exit";
  };
  if (only_changes_its_shell(text) && std::ranges::all_of(text.commands(), only_sets))
    fail(
        "what `{}` sets holds for no other job, since each has a shell of its own; put it before "
        "the commands that need it with &&, or use \"cwd\" and \"env\"",
        shortened(trim(text.text()), 60));
  if (trim(text.text()) == "wait")
    fail("`wait` holds up no other job; give the later ones \"after\"");
  if (!waits_for_others) refuse_missing_source(text, work.folder);
}

}  // namespace gpuherd
