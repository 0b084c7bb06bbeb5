#pragma once

#include "gpuherd/common/posix/tool.hpp"

namespace gpuherd {

// A call of git in the user's repository, which changes nothing there.
ToolCall git_in_project(const std::string& root, std::vector<std::string> words);
// A call of git in gpuherd's own, which none of the user's settings reach.
ToolCall git_in_store(const std::string& store, std::vector<std::string> words);

// git's lists, with -z.
std::vector<std::string> split_at_zeros(std::string_view text);
std::string joined_with_zeros(const auto& items) {
  std::string text;
  for (const std::string& item : items) text.append(item).push_back('\0');
  return text;
}

}  // namespace gpuherd
