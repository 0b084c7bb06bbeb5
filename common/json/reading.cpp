#include "gpuherd/common/json/reading.hpp"

#include <algorithm>

#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

using Kind = JsonValue::Kind;

std::string describe(const JsonValue& value) {
  if (value.kind == Kind::list) return "a list";
  if (value.kind == Kind::object) return "an object";
  const std::string text = shortened(value.text, 40);
  return value.kind == Kind::string ? '"' + text + '"' : text;
}

}  // namespace

JsonTypeError::JsonTypeError(const JsonValue& value, const std::string& expectation)
    : JsonError(value.offset,
                fmt::format("{} must be {}", value.key.empty() ? "this" : '"' + value.key + '"',
                            expectation)),
      key_(value.key),
      expectation_(expectation) {}

void fail_type(const JsonValue& value, std::string_view expected) {
  throw JsonTypeError(value, fmt::format("{}, not {}", expected, describe(value)));
}

void check_keys(const JsonValue& object, std::string_view what,
                const std::vector<std::string>& keys) {
  if (object.kind != Kind::object)
    fail_at(object, "{} must be an object, not {}", what, describe(object));
  for (const JsonValue& member : object.items) {
    if (std::ranges::find(keys, member.key) != keys.end()) continue;
    throw JsonError(member.key_offset,
                    fmt::format("unknown key \"{}\" in {}{}", shortened(member.key, 40), what,
                                suggest(member.key, keys)));
  }
}

const JsonValue* find_member(const JsonValue& object, std::string_view key) {
  const auto member = std::ranges::find(object.items, key, &JsonValue::key);
  return member != object.items.end() && member->kind != Kind::null ? &*member : nullptr;
}

const std::string& read_string(const JsonValue& value) {
  if (value.kind != Kind::string) fail_type(value, "a string");
  if (value.text.empty()) fail_type(value, "a string with something in it");
  return value.text;
}

const std::string& read_word(const JsonValue& value) {
  if (value.kind == Kind::null || value.kind >= Kind::list)
    fail_type(value, "a string or a number");
  return value.text;
}

std::vector<std::string> read_words(const JsonValue& value) {
  if (value.kind == Kind::string || value.kind == Kind::number) return {value.text};
  std::vector<std::string> words;
  for (const JsonValue& item : read_list(value)) words.push_back(read_word(item));
  return words;
}

const std::vector<JsonValue>& read_list(const JsonValue& value) {
  if (value.kind != Kind::list) fail_type(value, "a list");
  return value.items;
}

bool read_bool(const JsonValue& value) {
  if (value.kind != Kind::boolean) fail_type(value, "true or false");
  return value.text == "true";
}

std::int64_t read_integer(const JsonValue& value, std::int64_t least, std::int64_t most) {
  const auto number = parse_integer_within(value.text, least, most);
  if (number && value.kind == Kind::string) fail_type(value, "a number without quotes");
  if (number) return *number;
  fail_type(value, fmt::format("a whole number from {} to {}", least, most));
}

std::string read_path(const JsonValue& value, const std::string& folder) {
  const std::string& path = read_string(value);
  const auto home = path.starts_with("~/") ? environment_variable("HOME") : std::nullopt;
  return home ? path_under(*home, path.substr(2)) : path_under(folder, path);
}

std::uint64_t read_size(const JsonValue& value) {
  return blaming(value, [&] { return parse_size(read_word(value)); });
}

std::chrono::milliseconds read_duration(const JsonValue& value) {
  return blaming(value, [&] { return parse_duration(read_word(value)); });
}

}  // namespace gpuherd
