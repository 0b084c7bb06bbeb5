#include "gpuherd/code/git.hpp"

#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

// A git hook that submits jobs has variables that name its own repository and index.
Environment without_gits_variables() {
  Environment environment = Environment::current();
  std::erase_if(environment.entries,
                [](const std::string& entry) { return entry.starts_with("GIT_"); });
  return environment;
}

}  // namespace

ToolCall git_in_project(const std::string& root, std::vector<std::string> words) {
  words.insert(words.begin(), {"git", "--no-optional-locks", "-c", "core.fsmonitor="});
  return {.words = std::move(words),
          .environment = without_gits_variables(),
          .folder = root,
          .limit = std::chrono::minutes(2)};
}

ToolCall git_in_store(const std::string& store, std::vector<std::string> words) {
  words.insert(words.begin(), "git");
  ToolCall call{std::move(words), without_gits_variables()};
  call.environment.set("GIT_DIR", store);
  call.environment.set("GIT_CONFIG_NOSYSTEM", "1");
  call.environment.set("HOME", store);
  call.environment.unset("XDG_CONFIG_HOME");
  return call;
}

std::vector<std::string> split_at_zeros(std::string_view text) {
  std::vector<std::string> items = split(text, '\0');
  std::erase(items, "");
  return items;
}

}  // namespace gpuherd
