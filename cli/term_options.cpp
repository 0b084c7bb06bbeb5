#include "gpuherd/cli/term_options.hpp"

#include <algorithm>
#include <array>

#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/jobfile/job_terms.hpp"

namespace gpuherd {
namespace {

using Kind = JsonValue::Kind;

struct Option {
  // With `or_none`, the word "none" takes the term away.
  enum class Form : std::uint8_t { text, text_or_none, number, number_or_none, list };

  const char* name;
  const char* placeholder;
  Form form;
  const char* help;

  [[nodiscard]] std::string key() const {
    std::string key = name + 2;
    std::ranges::replace(key, '-', '_');
    return key;
  }
};

using enum Option::Form;

constexpr std::array<Option, 21> kOptions{{
    {"--gpus", "N", number, "Devices that a command gets: 1 by default, 0 for none"},
    {"--memory", "SIZE", text_or_none,
     "GPU memory per device, or auto; with it, jobs share a card"},
    {"--cpus", "N", number_or_none, "Cores of its own, next to its card"},
    {"--ram", "SIZE", text_or_none, "Host memory to book"},
    {"--devices", "DEVICE,...", list, "Devices it may use, in order of preference"},
    {"--model", "TEXT", text_or_none, "Only cards with this in their name, such as A100"},
    {"--after", "JOB,...", list, "Jobs that must succeed first"},
    {"--after-any", "JOB,...", list, "Jobs that must end first, in any way"},
    {"--priority", "N", number, "Higher runs first"},
    {"--retries", "N", number, "Extra attempts after a failure"},
    {"--timeout", "TIME", text_or_none, "Limit per attempt, such as 90s or 2h"},
    {"--grace", "TIME", text_or_none, "From SIGTERM to SIGKILL, when it is ended"},
    {"--group", "NAME", text_or_none, "A name that gathers jobs over many submissions"},
    {"--max-running", "N", number_or_none, "At most so many of the sweep at once"},
    {"--max-failures", "N", number_or_none, "Cancel the rest of the sweep after so many"},
    {"--log", "FILE", text_or_none, "Where the output goes; {id} is the job's id"},
    {"--on-end", "COMMAND", text_or_none,
     "Run after the sweep; with {id} or a value, after each job"},
    {"--cwd", "FOLDER", text, "Where the command runs"},
    {"--shell", "PROGRAM", text, "What runs lines and command strings; bash by default"},
    {"--init", "FILE.py:FUNCTION", text, "What a call's process runs once, at its start"},
    {"--python", "PROGRAM", text, "A call's interpreter; python3 by default"},
}};

JsonValue member_for(const Option& option, const std::string& given) {
  JsonValue member = text_member(option.key(), given);
  if ((option.form == number || option.form == number_or_none) &&
      given.find('{') == std::string::npos)
    member.kind = Kind::number;
  if ((option.form == text_or_none || option.form == number_or_none) && given == "none")
    member.kind = Kind::null;
  return member;
}

}  // namespace

JsonValue text_member(std::string key, std::string text) {
  return {.kind = Kind::string, .key = std::move(key), .text = std::move(text)};
}

JsonValue list_member(std::string key, const std::vector<std::string>& words) {
  JsonValue member{.kind = Kind::list, .key = std::move(key)};
  for (const std::string& word : words) member.items.push_back(text_member("", word));
  return member;
}

JsonValue object_member(const std::string& key, const std::vector<std::string>& entries,
                        const char* form) {
  JsonValue member{.kind = Kind::object, .key = key};
  for (const std::string& entry : entries) {
    const std::size_t equals = entry.find('=');
    if (equals == std::string::npos || equals == 0)
      fail("--{} takes {}, not \"{}\"", key, form, entry);
    member.items.push_back(text_member(entry.substr(0, equals), entry.substr(equals + 1)));
  }
  return member;
}

TermOptions::TermOptions(CommandLine& line, std::initializer_list<std::string_view> without) {
  for (const Option& option : kOptions) {
    if (option.form == list) {
      line.values(option.name, option.placeholder, lists_[option.name], option.help);
      continue;
    }
    std::optional<std::string>& value = single_[option.name];
    if (std::ranges::count(without, option.name) == 0)
      line.value(option.name, option.placeholder, value, option.help);
  }
  line.values("--env", "NAME=VALUE", variables_, "A variable for the command")
      .flag("--preemptible", preemptible_, "It may be suspended for work that outranks it")
      .flag("--no-preemptible", not_preemptible_, "It may not");
}

GivenOptions TermOptions::given() const {
  GivenOptions options;
  std::vector<JsonValue>& members = options.keys.items;
  for (const Option& option : kOptions) {
    if (option.form != list) {
      if (const std::optional<std::string>& given = single_.at(option.name))
        members.push_back(member_for(option, *given));
    } else if (const std::vector<std::string> words = split_commas(lists_.at(option.name));
               !words.empty()) {
      members.push_back(list_member(option.key(), words));
      if (option.key() == "devices" && words == std::vector<std::string>{"none"})
        members.back().kind = Kind::null;
    }
  }
  if (!variables_.empty()) members.push_back(object_member("env", variables_, "NAME=VALUE"));

  if (preemptible_ && not_preemptible_) fail("give --preemptible or --no-preemptible, not both");
  if (preemptible_ || not_preemptible_)
    members.push_back(
        {.kind = Kind::boolean, .key = "preemptible", .text = preemptible_ ? "true" : "false"});
  const std::optional<std::string>& folder = single_.at("--cwd");
  if (folder && folder->find('{') == std::string::npos && !file_exists(*folder + "/."))
    fail("the folder {} does not exist", *folder);
  return options;
}

std::optional<JobEdit> TermOptions::edit() const {
  const GivenOptions options = given();
  if (options.keys.items.empty()) return std::nullopt;
  return GivenOptions::blamed([&] { return read_terms(options.keys, current_folder()); });
}

}  // namespace gpuherd
