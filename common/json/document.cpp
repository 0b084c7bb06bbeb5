#include "gpuherd/common/json/document.hpp"

#include <algorithm>
#include <limits>
#include <tuple>
#include <unordered_set>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

using Kind = JsonValue::Kind;
constexpr std::string_view kBlank = " \t\r\n";

std::size_t end_of_string(std::string_view text, std::size_t opening_quote) {
  std::size_t at = opening_quote + 1;
  while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
  return std::min(at + 1, text.size());
}

// The length of the comment or no-break space at the front of `rest`, or 0.
std::size_t ignorable_bytes(std::string_view rest, std::size_t offset) {
  if (rest.starts_with("//") || rest.starts_with('#'))
    return std::min(rest.find('\n'), rest.size());
  if (rest.starts_with("\xc2\xa0")) return 2;
  if (!rest.starts_with("/*")) return 0;
  const std::size_t end = rest.find("*/", 2);
  if (end == std::string_view::npos) throw JsonError(offset, "this comment lacks its */");
  return end + 2;
}

// Strict JSON with every value at the offset it had: blanks replace comments and trailing commas.
std::string to_strict(std::string text) {
  char previous = '[';
  std::size_t comma = std::string::npos;
  std::size_t values = 0;
  for (std::size_t at = 0; at < text.size();) {
    if (const std::size_t bytes = ignorable_bytes(std::string_view(text).substr(at), at)) {
      std::fill_n(&text[at], bytes, ' ');
      at += bytes;
      continue;
    }
    const char letter = text[at];
    if (letter == '\0') throw JsonError(at, "this is not a text file: it holds a zero byte");
    // Counted here, before each costs a hundred bytes in the tree.
    if ((letter == ',' || letter == '[' || letter == '{') && ++values > kMaxJsonValues) {
      throw JsonError(at, fmt::format("the file has more than the limit of {} values",
                                      with_commas(kMaxJsonValues)));
    }
    if (kBlank.find(letter) == std::string_view::npos) {
      if ((letter == ']' || letter == '}') && comma != std::string::npos) text[comma] = ' ';
      comma = letter == ',' && previous != '[' && previous != '{' ? at : std::string::npos;
      previous = letter;
    }
    at = letter == '"' ? end_of_string(text, at) : at + 1;
  }
  return text;
}

// `replacement` gives what goes in the place of each NaN and Infinity outside strings.
std::string replace_non_finite(std::string_view json,
                               std::string (*replacement)(std::string_view)) {
  std::string plain;
  for (std::string_view rest = json; !rest.empty();) {
    const std::size_t word = std::max<std::size_t>(rest.find_first_of("\"[]{},: \t\r\n"), 1);
    const std::string_view token = rest.substr(0, rest[0] == '"' ? end_of_string(rest, 0) : word);
    plain += parse_non_finite(token) ? replacement(token) : std::string(token);
    rest.remove_prefix(token.size());
  }
  return plain;
}

// Of the same length, so that every value keeps its offset.
std::string finite_stand_in(std::string_view word) {
  return "0." + std::string(word.size() - 2, '0');
}

std::string likely_fix(std::string_view rest, std::string_view complaint) {
  const auto mentions = [&](std::string_view part) {
    return complaint.find(part) != std::string_view::npos;
  };
  if (rest.starts_with('\'') || rest.starts_with("“") || rest.starts_with("”")) {
    return "strings need straight double quotes";
  }
  if (rest.starts_with("True") || rest.starts_with("False") || rest.starts_with("None")) {
    return "write true, false or null in lower case";
  }
  if (mentions("; expected end of input"))
    return "the file holds one value, and this comes after it";
  if (mentions("end of input")) return "the file ends too early: a ] or } is missing";
  if (mentions("UTF-8")) return "this is not UTF-8; save the file as UTF-8";
  if (mentions("backslash")) return "a backslash in a string must be doubled";
  if (mentions("control character U+000A") || mentions("missing closing quote")) {
    return "this string lacks its closing quote";
  }
  if (mentions("parsing object key")) return "a key in double quotes belongs here";
  if (mentions("parsing object separator")) return "a colon belongs after the key";
  if (mentions("expected '}'")) return "a comma or } belongs before this";
  if (mentions("expected ']'")) return "a comma or ] belongs before this";
  if (mentions("invalid literal")) return "this is no JSON value; text needs double quotes";
  const std::size_t detail = complaint.find(" - ");
  return shortened(
      complaint.substr(detail == std::string_view::npos ? complaint.find(' ') + 1 : detail + 3),
      200);
}

// Builds the tree from the parser's events. The parser gives no positions, so a cursor follows it
// through the text, one token per event.
class TreeBuilder final : public nlohmann::json::json_sax_t {
 public:
  TreeBuilder(std::string_view text, std::string_view as_written)
      : text_(text), as_written_(as_written) {}

  JsonValue take() { return std::move(root_); }

  bool null() override { return add_word(Kind::null); }
  bool boolean(bool /*value*/) override { return add_word(Kind::boolean); }
  bool number_integer(number_integer_t /*value*/) override { return add_word(Kind::number); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return add_word(Kind::number); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override {
    return add_word(Kind::number);
  }
  bool binary(binary_t& /*value*/) override { return false; }
  bool string(string_t& value) override {
    JsonValue& added = add(Kind::string);
    added.text = pass_string(value);
    return true;
  }
  bool key(string_t& value) override {
    key_offset_ = next_token();
    key_ = pass_string(value);
    if (!open_.back().keys.insert(key_).second) {
      throw JsonError(key_offset_, fmt::format("the key \"{}\" is repeated; keep only one", key_));
    }
    return true;
  }
  bool start_object(std::size_t /*size*/) override { return open(Kind::object); }
  bool start_array(std::size_t /*size*/) override { return open(Kind::list); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    const std::size_t at = next_token();
    throw JsonError(at, "not valid JSON: " + likely_fix(text_.substr(at), error.what()));
  }

 private:
  struct OpenValue {
    JsonValue* value;
    std::unordered_set<std::string> keys;
  };

  std::uint32_t next_token() {
    cursor_ = std::min(text_.find_first_not_of(" \t\r\n,:", cursor_), text_.size());
    return static_cast<std::uint32_t>(cursor_);
  }

  std::string pass_string(const std::string& value) {
    if (value.find('\0') != std::string::npos) {
      throw JsonError(cursor_, "a string cannot hold \\u0000");
    }
    cursor_ = end_of_string(text_, cursor_);
    return value;
  }

  JsonValue& add(Kind kind) {
    JsonValue& value = open_.empty() ? root_ : open_.back().value->items.emplace_back();
    value = {kind, next_token(), key_offset_, std::exchange(key_, {})};
    return value;
  }

  bool add_word(Kind kind) {
    JsonValue& value = add(kind);
    const char* letters = kind == Kind::number ? "0123456789+-.eE" : "truefalsn";
    cursor_ = std::min(text_.find_first_not_of(letters, cursor_), text_.size());
    value.text = as_written_.substr(value.offset, cursor_ - value.offset);
    return true;
  }

  bool open(Kind kind) {
    open_.push_back({&add(kind), {}});
    if (open_.size() > kMaxJsonDepth) {
      throw JsonError(cursor_, fmt::format("nested deeper than the limit of {}", kMaxJsonDepth));
    }
    ++cursor_;
    return true;
  }

  bool close() {
    cursor_ = next_token() + 1;
    open_.back().value->items.shrink_to_fit();
    open_.pop_back();
    return true;
  }

  std::string_view text_;
  std::string_view as_written_;
  std::size_t cursor_ = 0;

  JsonValue root_;
  std::vector<OpenValue> open_;
  std::string key_;
  std::uint32_t key_offset_ = 0;
};

}  // namespace

std::string json_text(const JsonValue& value) {
  using Kind = JsonValue::Kind;
  const auto quoted = [](const std::string& text) {
    return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  };
  if (value.kind == Kind::null) return "null";
  if (value.kind == Kind::string) return quoted(value.text);
  if (value.kind != Kind::list && value.kind != Kind::object) return value.text;
  const bool is_object = value.kind == Kind::object;
  std::string text = is_object ? "{" : "[";
  for (const JsonValue& item : value.items) {
    if (text.size() > 1) text += ", ";
    if (is_object) text += quoted(item.key) + ": ";
    text += json_text(item);
  }
  return text + (is_object ? "}" : "]");
}

bool is_json_number(std::string_view text) {
  return text.find_first_not_of("0123456789+-.eE") == std::string_view::npos &&
         nlohmann::json::accept(text);
}

std::optional<double> parse_non_finite(std::string_view word) {
  using Limits = std::numeric_limits<double>;
  if (word == "NaN") return Limits::quiet_NaN();
  if (word == "Infinity") return Limits::infinity();
  if (word == "-Infinity") return -Limits::infinity();
  return std::nullopt;
}

std::string with_null_for_non_finite(std::string_view json) {
  return replace_non_finite(json, [](std::string_view /*word*/) { return std::string("null"); });
}

JsonDocument::JsonDocument(std::string name, std::string text, NonFinite non_finite)
    : name_(std::move(name)), text_(std::move(text)) {
  try {
    std::string strict = to_strict(text_);
    if (non_finite == NonFinite::allowed) strict = replace_non_finite(strict, finite_stand_in);
    if (trim(strict).empty()) throw Error(name_ + " is empty");
    TreeBuilder builder(strict, text_);
    nlohmann::json::sax_parse(strict, &builder);
    root_ = builder.take();
  } catch (const JsonError& error) {
    throw explain(error);
  }
}

DocumentError JsonDocument::explain(const JsonError& error) const {
  constexpr std::size_t kContextBytes = 70;
  const std::string_view before = std::string_view(text_).substr(0, error.offset());
  const std::string_view line_start = before.substr(before.rfind('\n') + 1);
  const std::string_view after = std::string_view(text_).substr(before.size(), kContextBytes);

  const auto shown = [](std::string_view part) {
    std::string flat(part);
    std::ranges::replace(flat, '\t', ' ');
    return printable(flat);
  };
  const std::string left =
      shown(line_start.substr(line_start.size() - std::min(line_start.size(), kContextBytes)));
  return {fmt::format("{}:{}:{}: {}\n  {}{}\n  {}^", name_, std::ranges::count(before, '\n') + 1,
                      count_characters(line_start) + 1, error.what(), left,
                      shown(after.substr(0, after.find('\n'))),
                      std::string(count_characters(left), ' ')),
          error.what()};
}

}  // namespace gpuherd
