// JSON as people write it, with comments and trailing commas. Every value remembers its place, so
// that an error can point at it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gpuherd/common/error.hpp"

namespace gpuherd {

struct JsonValue {
  enum class Kind : std::uint8_t { null, boolean, number, string, list, object };

  Kind kind = Kind::null;
  std::uint32_t offset = 0;
  std::uint32_t key_offset = 0;
  std::string key;   // in an object
  std::string text;  // a string's content; other scalars as they were written
  std::vector<JsonValue> items;
};

// JSON on one line, without comments.
std::string json_text(const JsonValue& value);

// Whether JSON could have exactly this as a number, and a double could hold it.
bool is_json_number(std::string_view text);

// Python writes NaN and Infinity, which JSON lacks. Only results may have them.
std::optional<double> parse_non_finite(std::string_view word);
std::string with_null_for_non_finite(std::string_view json);

// A fault at a place in the text. JsonDocument::explain turns the offset into a line and column.
class JsonError : public Error {
 public:
  JsonError(std::size_t offset, const std::string& message) : Error(message), offset_(offset) {}
  [[nodiscard]] std::size_t offset() const { return offset_; }

 private:
  std::size_t offset_;
};

// A JsonError whose message also names its document, and shows its line.
class DocumentError : public Error {
 public:
  DocumentError(const std::string& message, std::string reason)
      : Error(message), reason_(std::move(reason)) {}
  // What is wrong, without the place.
  [[nodiscard]] const std::string& reason() const { return reason_; }

 private:
  std::string reason_;
};

class JsonDocument {
 public:
  enum class NonFinite : bool { refused, allowed };

  // `text` is UTF-8; `name` is what errors call it. Refuses repeated keys and deep nesting.
  JsonDocument(std::string name, std::string text, NonFinite non_finite = NonFinite::refused);

  [[nodiscard]] const JsonValue& root() const { return root_; }
  // "jobs.json:3:14: …", followed by that line with a mark under the place.
  [[nodiscard]] DocumentError explain(const JsonError& error) const;

 private:
  std::string name_;
  std::string text_;
  JsonValue root_;
};

}  // namespace gpuherd
