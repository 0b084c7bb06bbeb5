#pragma once

#include <initializer_list>
#include <list>
#include <string_view>

#include "gpuherd/cli/command_line.hpp"
#include "gpuherd/jobfile/job_options.hpp"
#include "gpuherd/model/jobs/job_keys.hpp"

namespace gpuherd {

// The options that say how jobs run. Each stands for the key of its name, and is read as that.
class TermOptions {
 public:
  // `without` are the names of keys that get no option.
  explicit TermOptions(CommandLine& line, std::initializer_list<std::string_view> without = {});
  TermOptions(const TermOptions&) = delete;
  TermOptions& operator=(const TermOptions&) = delete;

  // Once the line has been parsed.
  [[nodiscard]] GivenOptions given() const;
  // Nothing if none was given.
  [[nodiscard]] std::optional<JobEdit> edit() const;

 private:
  // The form of its key decides which of the members the command line fills.
  struct Option {
    const JobKey& key;
    std::optional<std::string> word;
    std::vector<std::string> words;
    bool is_on = false;
    bool is_off = false;

    void declare(CommandLine& line);
    // Nothing if it was not given.
    [[nodiscard]] std::optional<JsonValue> given() const;
  };

  std::list<Option> options_;  // the command line refers to them, so they must not move
};

JsonValue text_member(std::string key, std::string text);
JsonValue list_member(std::string key, const std::vector<std::string>& words);
// From the values of an option that takes NAME=VALUE.
JsonValue object_member(const std::string& key, const std::vector<std::string>& entries,
                        const char* form);

}  // namespace gpuherd
