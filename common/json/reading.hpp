// JSON values become C++ values here. Each function throws a JsonError that names the key, what it
// holds and what it should hold.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/json/document.hpp"

namespace gpuherd {

template <class... Args>
[[noreturn]] void fail_at(const JsonValue& place, fmt::format_string<Args...> text,
                          Args&&... args) {
  throw JsonError(place.offset, fmt::format(text, std::forward<Args>(args)...));
}

// A value is not of the type, or not in the range, that its key takes.
class JsonTypeError : public JsonError {
 public:
  JsonTypeError(const JsonValue& value, const std::string& expectation);

  // Empty for an item of a list.
  [[nodiscard]] const std::string& key() const { return key_; }
  // As in `a list, not 7`.
  [[nodiscard]] const std::string& expectation() const { return expectation_; }

 private:
  std::string key_;
  std::string expectation_;
};

[[noreturn]] void fail_type(const JsonValue& value, std::string_view expected);

// Runs `action`, and lays any error without a place of its own at `place`.
template <class Action>
auto blaming(const JsonValue& place, Action action) {
  try {
    return action();
  } catch (const JsonError&) {
    throw;
  } catch (const Error& error) {
    throw JsonError(place.offset, error.what());
  }
}

// Throws unless `object` is one, with none but these keys.
void check_keys(const JsonValue& object, std::string_view what,
                const std::vector<std::string>& keys);
// Null if the key is absent or set to null.
const JsonValue* find_member(const JsonValue& object, std::string_view key);

const std::string& read_string(const JsonValue& value);
// A string, or a number or boolean as it was written.
const std::string& read_word(const JsonValue& value);
// A list of words, or one word as a list of one.
std::vector<std::string> read_words(const JsonValue& value);
const std::vector<JsonValue>& read_list(const JsonValue& value);
bool read_bool(const JsonValue& value);
std::int64_t read_integer(const JsonValue& value, std::int64_t least, std::int64_t most);
// A relative path starts at `folder`, and ~/ is the user's home.
std::string read_path(const JsonValue& value, const std::string& folder);
std::uint64_t read_size(const JsonValue& value);
std::chrono::milliseconds read_duration(const JsonValue& value);

}  // namespace gpuherd
