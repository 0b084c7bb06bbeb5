#include "gpuherd/worker/includes.hpp"

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/source_tokens.hpp"

namespace gpuherd {
namespace {

// Empty if the compiler may look for it.
std::string complaint_about(const std::vector<Token>& words, Api api) {
  std::string target;
  for (const Token word : words) target += word;
  if (!target.starts_with('"') && !target.starts_with('<'))
    return fmt::format("gpuherd does not follow the include of {}; name the file itself", target);
  const bool leaves_folder = target.find('/') == 1 || target.find("..") != std::string::npos;
  if (api == Api::cuda && !leaves_folder) return "";
  return fmt::format("the header {} is missing; give its folder among the options, as -IFOLDER",
                     target);
}

}  // namespace

std::string with_unfollowed_includes_refused(const std::string& source, Api api) {
  std::string result;
  std::size_t copied = 0;
  for (const Token token : tokens_of(source)) {
    const auto words = included_by(token);
    const std::string complaint = words ? complaint_about(*words, api) : "";
    if (complaint.empty()) continue;
    const std::size_t start = token.data() - source.data();
    result.append(source, copied, start - copied).append("#error ").append(complaint);
    result.append(std::ranges::count(token, '\n'), '\n');
    copied = start + token.size();
  }
  return result.append(source, copied);
}

bool includes_in_quotes(const std::string& source, const std::string& header) {
  const std::string quoted = '"' + header + '"';
  return std::ranges::any_of(tokens_of(source), [&](Token token) {
    return included_by(token) == std::vector<Token>{quoted};
  });
}

}  // namespace gpuherd
