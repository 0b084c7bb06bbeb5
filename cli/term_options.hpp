#pragma once

#include <initializer_list>
#include <map>
#include <string_view>

#include "gpuherd/cli/command_line.hpp"
#include "gpuherd/jobfile/job_options.hpp"

namespace gpuherd {

// The options that say how jobs run. Each stands for the key of its name, and is read as that.
class TermOptions {
 public:
  explicit TermOptions(CommandLine& line, std::initializer_list<std::string_view> without = {});
  TermOptions(const TermOptions&) = delete;
  TermOptions& operator=(const TermOptions&) = delete;

  // Once the line has been parsed.
  [[nodiscard]] GivenOptions given() const;
  // Nothing if none was given.
  [[nodiscard]] std::optional<JobEdit> edit() const;

 private:
  std::map<std::string, std::optional<std::string>> single_;
  std::map<std::string, std::vector<std::string>> lists_;
  std::vector<std::string> variables_;
  bool preemptible_ = false;
  bool not_preemptible_ = false;
};

JsonValue text_member(std::string key, std::string text);
JsonValue list_member(std::string key, const std::vector<std::string>& words);
// From the values of an option that takes NAME=VALUE.
JsonValue object_member(const std::string& key, const std::vector<std::string>& entries,
                        const char* form);

}  // namespace gpuherd
