#include "gpuherd/client/output/redaction.hpp"

#include <algorithm>
#include <regex>

#include "gpuherd/model/jobs/job_details.hpp"
#include "gpuherd/model/jobs/typed_variables.hpp"

namespace gpuherd {
namespace {

class Redaction {
 public:
  Redaction(const CommandWork& work, const Environment& inherited) {
    static const std::regex secret("TOKEN|KEY|SECRET|PASS|CREDENTIAL|AUTH|DSN|_UR[LI]$|PROXY",
                                   std::regex::icase);
    for (const std::string& entry : inherited.entries) {
      const std::string name = entry.substr(0, entry.find('='));
      if (std::regex_search(name, secret)) add(name, entry.substr(entry.find('=') + 1));
    }
    for (const TypedVariable& variable : variables_typed_in(work)) {
      add(variable.name, variable.as_typed);
      add(variable.name, variable.value);
    }
    for (const std::string& entry : work.variables.entries)
      add(entry.substr(0, entry.find('=')), entry.substr(entry.find('=') + 1));
    // The longest go first, since a short one may be a part of them.
    std::ranges::stable_sort(replacements_, std::greater(),
                             [](const auto& pair) { return pair.first.size(); });
  }

  void apply_to(std::string& text) const {
    for (const auto& [secret, shown] : replacements_) {
      for (std::size_t at = 0; (at = text.find(secret, at)) != std::string::npos;
           at += shown.size())
        text.replace(at, secret.size(), shown);
    }
  }

  // For the end of a longer text, which may begin in the middle of a value.
  void apply_to_tail(std::string& text) const {
    apply_to(text);
    const std::size_t start = std::min(text.find_first_not_of(".…"), text.size());
    std::size_t longest = 0;
    for (const auto& [secret, shown] : replacements_) {
      for (std::size_t size = kShortestAlone; size < std::min(secret.size(), text.size()); ++size) {
        if (text.compare(start, size, secret, secret.size() - size) == 0)
          longest = std::max(longest, size);
      }
    }
    if (longest > 0) text.replace(0, start + longest, "…");
  }

 private:
  // A shorter one, such as 1, would be found in every text, and is taken out only after its name.
  static constexpr std::size_t kShortestAlone = 6;

  void add(const std::string& name, const std::string& value) {
    if (!value.empty()) replacements_.emplace_back(name + "=" + value, name + "=…");
    if (value.size() >= kShortestAlone) replacements_.emplace_back(value, "…");
  }

  std::vector<std::pair<std::string, std::string>> replacements_;
};

}  // namespace

JobReport without_variables(JobReport job, const JobSpec& spec, const Environment& inherited) {
  JobSpec shown = spec;
  auto* work = std::get_if<CommandWork>(&shown.work);
  if (work == nullptr) return job;
  const Redaction redaction(*work, inherited);
  for (std::string& word : work->arguments) redaction.apply_to(word);
  describe_in(job, shown);
  for (std::string& warning : job.warnings) redaction.apply_to(warning);
  redaction.apply_to(job.reason);
  redaction.apply_to_tail(job.output_tail);
  return job;
}

}  // namespace gpuherd
