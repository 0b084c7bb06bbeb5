#include "gpuherd/cli/term_options.hpp"

#include <algorithm>

#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/jobfile/job_terms.hpp"

namespace gpuherd {
namespace {

using Kind = JsonValue::Kind;
using Form = KeyType::Form;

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

void TermOptions::Option::declare(CommandLine& line) {
  const std::string name = key.option_name();
  if (key.type.form == Form::flag) {
    line.flag(name.c_str(), is_on, key.help)
        .flag(("--no-" + name.substr(2)).c_str(), is_off, ("The opposite of " + name).c_str());
  } else if (key.type.form == Form::list || key.type.form == Form::variables) {
    line.values(name.c_str(), key.option, words, key.help);
  } else {
    line.value(name.c_str(), key.option, word, key.help);
  }
}

std::optional<JsonValue> TermOptions::Option::given() const {
  const std::string name(key.name);
  if (is_on && is_off) fail("give --{0} or --no-{0}, not both", key.option_name().substr(2));
  if (is_on || is_off)
    return JsonValue{.kind = Kind::boolean, .key = name, .text = is_on ? "true" : "false"};
  if (!word && words.empty()) return std::nullopt;

  const bool says_none = word == "none" || (words.size() == 1 && words[0] == "none");
  if (says_none && key.unset_by == JobKey::UnsetBy::null_or_none)
    return JsonValue{.kind = Kind::null, .key = name};
  if (key.type.form == Form::variables) return object_member(name, words, key.option);
  if (key.type.form == Form::list) return list_member(name, split_commas(words));
  JsonValue member = text_member(name, *word);
  // A placeholder stays a string until its sweep fills it in.
  if (key.type.form == Form::integer && word->find('{') == std::string::npos)
    member.kind = Kind::number;
  return member;
}

TermOptions::TermOptions(CommandLine& line, std::initializer_list<std::string_view> without) {
  for (const JobKey& key : job_keys()) {
    if (key.is_term() && key.option != nullptr && std::ranges::count(without, key.name) == 0)
      options_.emplace_back(Option{key}).declare(line);
  }
}

GivenOptions TermOptions::given() const {
  GivenOptions options;
  for (const Option& option : options_) {
    if (std::optional<JsonValue> member = option.given())
      options.keys.items.push_back(std::move(*member));
  }
  const JsonValue* folder = find_member(options.keys, "cwd");
  if (folder != nullptr && folder->text.find('{') == std::string::npos &&
      !file_exists(folder->text + "/."))
    fail("the folder {} does not exist", folder->text);
  return options;
}

std::optional<JobEdit> TermOptions::edit() const {
  const GivenOptions options = given();
  if (options.keys.items.empty()) return std::nullopt;
  return GivenOptions::blamed([&] { return read_terms(options.keys, current_folder()); });
}

}  // namespace gpuherd
