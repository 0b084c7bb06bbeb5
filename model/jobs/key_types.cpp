#include "gpuherd/model/jobs/key_types.hpp"

#include <algorithm>
#include <array>

#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/json/reading.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/model/jobs/ranges.hpp"
#include "gpuherd/model/jobs/submission_checks.hpp"

namespace gpuherd {

const char* name_of(KeyType::Form form) {
  constexpr std::array kNames{"flag", "integer",  "size", "duration",  "word",
                              "text", "function", "list", "variables", "custom"};
  return kNames.at(static_cast<std::size_t>(form));
}

std::string read_function_name(const JsonValue& value) {
  return blaming(value, [&] { return checked_function_name(read_string(value)); });
}

namespace key_types {
namespace {

using Form = KeyType::Form;

// A claim of less than a MiB must have lost its unit.
std::uint64_t read_claim(const JsonValue& value, const char* what) {
  const std::uint64_t bytes = read_size(value);
  if (bytes < kMiB)
    fail_at(value, "{} of {} is less than 1MiB; give a unit, as in 20GiB", counted(bytes, "byte"),
            what);
  return bytes;
}

KeyValue read_gpu_memory(const GivenValue& given) {
  if (to_lower(given.value.text) == "auto") return std::string("auto");
  return read_claim(given.value, "GPU memory");
}

KeyValue read_variables(const GivenValue& given) {
  if (given.value.kind != JsonValue::Kind::object)
    fail_type(given.value, R"(an object such as {"NAME": "value"})");
  const JsonValue* gpus = find_member(given.job, "gpus");
  const bool has_no_gpus = gpus != nullptr && parse_integer_within(gpus->text, 0, 0).has_value();
  std::vector<std::string> entries;
  for (const JsonValue& member : given.value.items) {
    if (member.key.empty() || member.key.find('=') != std::string::npos)
      throw JsonError(member.key_offset, "a variable's name cannot be empty or hold a =");
    const bool agrees = has_no_gpus && is_among(member.text, {"", "-1"});
    if (std::ranges::count(kMaskVariables, member.key) > 0 && !agrees)
      blaming(member, [&] { refuse_mask(member.key); });
    entries.push_back(member.key + "=" + read_word(member));
  }
  return entries;
}

KeyValue read_names(const GivenValue& given) {
  std::vector<std::string> names;
  for (const std::string& list : read_words(given.value))
    std::ranges::move(split(list, ','), std::back_inserter(names));
  if (names.empty()) fail_at(given.value, "\"{}\" is empty; leave it out for any", given.value.key);
  return names;
}

KeyValue read_group(const GivenValue& given) {
  const std::string& name = read_word(given.value);
  if (name.empty() || name.size() > kMaxNameBytes)
    fail_at(given.value, "a group's name has 1 to {} bytes", kMaxNameBytes);
  if (parse_range(name))
    fail_at(given.value,
            "the group \"{0}\" would pass for an id; call it something like \"run{0}\"", name);
  return name;
}

// In a folder, each job gets a file that is named after its id.
KeyValue read_log_file(const GivenValue& given) {
  JsonValue file = given.value;
  if (!file.text.ends_with('/') && file_exists(read_path(file, given.folder) + "/."))
    file.text += '/';
  if (file.text.ends_with('/')) file.text += fmt::format("{}.log", kIdPlaceholder);
  return read_path(file, given.folder);
}

KeyValue read_program(const GivenValue& given) {
  const std::string& name = read_string(given.value);
  return name.find('/') != std::string::npos ? read_path(given.value, given.folder) : name;
}

KeyValue read_end_hook(const GivenValue& given) {
  blaming(given.value, [&] { refuse_bare_dictionary(read_string(given.value)); });
  return EndHook{given.value.text, given.folder};
}

KeyValue read_image(const GivenValue& given) {
  const std::string& name = read_string(given.value);
  if (name.empty() || name.starts_with('-'))
    fail_at(given.value, "\"container\" is the name of an image, or its path");
  const bool is_path = name.find("://") == std::string::npos &&
                       (name.starts_with('/') || name.starts_with('.') || name.starts_with('~') ||
                        name.ends_with(".sif") || name.ends_with('/'));
  return is_path ? read_path(given.value, given.folder) : name;
}

KeyValue read_paths(const GivenValue& given) {
  std::vector<std::string> paths;
  for (std::string& word : read_words(given.value)) {
    if (word.find(':') != std::string::npos)
      fail_at(given.value,
              "a mount is one path, without a colon, since it has the same path inside");
    paths.push_back(read_path(
        {.kind = JsonValue::Kind::string, .offset = given.value.offset, .text = std::move(word)},
        given.folder));
  }
  return paths;
}

template <auto Read>
KeyValue read_with(const GivenValue& given) {
  return Read(given.value);
}

}  // namespace

KeyType flag() {
  return {Form::flag, read_with<read_bool>};
}

KeyType integer(std::int64_t least, std::int64_t most) {
  const auto read = [](const GivenValue& given) -> KeyValue {
    return read_integer(given.value, given.type.least, given.type.most);
  };
  return {Form::integer, read, least, most};
}

KeyType duration() {
  return {Form::duration, read_with<read_duration>};
}

KeyType word() {
  return {Form::word, read_with<read_word>};
}

KeyType text() {
  return {Form::text, read_with<read_string>};
}

KeyType path() {
  return {Form::text,
          [](const GivenValue& given) -> KeyValue { return read_path(given.value, given.folder); }};
}

KeyType paths() {
  return {Form::list, read_paths};
}

KeyType image() {
  return {Form::text, read_image};
}

KeyType function() {
  return {Form::function, read_with<read_function_name>};
}

KeyType words() {
  return {Form::list, read_with<read_words>};
}

KeyType variables() {
  return {Form::variables, read_variables};
}

KeyType ram() {
  return {Form::size,
          [](const GivenValue& given) -> KeyValue { return read_claim(given.value, "RAM"); }};
}

KeyType gpu_memory() {
  return {Form::size, read_gpu_memory};
}

KeyType devices() {
  return {Form::list, read_names};
}

KeyType hosts() {
  return {Form::list, read_names};
}

KeyType group() {
  return {Form::word, read_group};
}

KeyType log_file() {
  return {Form::text, read_log_file};
}

KeyType program() {
  return {Form::text, read_program};
}

KeyType end_hook() {
  return {Form::text, read_end_hook};
}

KeyType custom() {
  return {};
}

}  // namespace key_types
}  // namespace gpuherd
