#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gpuherd/common/json/document.hpp"

namespace gpuherd {

// Writes JSON as it goes, so that a million jobs need no tree in memory. The text is plain ASCII:
// no byte of a name or a log can reach a terminal through it.
class JsonWriter {
 public:
  // Strict JSON has null for NaN and infinity. Python reads them as they are.
  explicit JsonWriter(JsonDocument::NonFinite non_finite = JsonDocument::NonFinite::refused)
      : non_finite_(non_finite) {}

  JsonWriter& key(std::string_view name);

  template <class Body>
  void object(Body body) {
    open('{');
    body();
    close('}');
  }
  template <class Body>
  void list(Body body) {
    open('[');
    body();
    close(']');
  }

  void value(std::string_view text);
  void value(const char* text) { value(std::string_view(text)); }
  void value(double number);
  void value(std::same_as<bool> auto flag) { word(flag ? "true" : "false"); }
  template <std::integral Number>
    requires(!std::same_as<Number, bool>)
  void value(Number number) {
    word(std::to_string(number));
  }
  template <class T>
  void value(const std::optional<T>& maybe) {
    maybe ? value(*maybe) : word("null");
  }
  template <class T>
  void value(const std::vector<T>& items) {
    list([&] {
      for (const T& item : items) value(item);
    });
  }

  // A value that is JSON already. Anything else, such as an empty text, becomes null.
  void embed(std::string_view json);

  template <class T>
  void member(std::string_view name, const T& content) {
    key(name).value(content);
  }

  // What has been written since the last call.
  std::string take() { return std::exchange(text_, {}); }

 private:
  void word(std::string_view text);
  void open(char bracket);
  void close(char bracket);

  JsonDocument::NonFinite non_finite_;
  std::string text_;
  int depth_ = 0;
  bool needs_comma_ = false;
  bool after_key_ = false;
};

// Nothing for an empty string, which is null in JSON.
inline std::optional<std::string> unless_empty(const std::string& text) {
  return text.empty() ? std::nullopt : std::optional(text);
}

}  // namespace gpuherd
