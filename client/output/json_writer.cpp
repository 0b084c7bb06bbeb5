#include "gpuherd/client/output/json_writer.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace gpuherd {

JsonWriter& JsonWriter::key(std::string_view name) {
  value(name);
  text_ += ": ";
  after_key_ = true;
  return *this;
}

void JsonWriter::value(std::string_view text) {
  word(nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace));
}

// It is not written anew, since that would round very large integers.
void JsonWriter::embed(std::string_view json) {
  const std::string strict = json.empty() ? "" : with_null_for_non_finite(json);
  if (strict.empty() || !nlohmann::json::accept(strict)) return word("null");
  if (non_finite_ == JsonDocument::NonFinite::refused) json = strict;

  const auto is_ascii = [](unsigned char letter) { return letter < 0x7f; };
  std::string ascii;
  while (!json.empty()) {
    const bool is_plain = is_ascii(json.front());
    const auto* end = std::ranges::find(json, !is_plain, is_ascii);
    const std::string_view run = json.substr(0, end - json.begin());
    const std::string quoted = is_plain ? "" : nlohmann::json(run).dump(-1, ' ', true);
    ascii += is_plain ? run : std::string_view(quoted).substr(1, quoted.size() - 2);
    json.remove_prefix(run.size());
  }
  word(ascii);
}

void JsonWriter::value(double number) {
  word(fmt::format("{}", number));
}

// The members of the outer object, and their items, get a line each.
void JsonWriter::word(std::string_view text) {
  if (!std::exchange(after_key_, false) && depth_ > 0) {
    if (needs_comma_) text_ += depth_ <= 2 ? "," : ", ";
    if (depth_ <= 2) text_.append("\n").append(2 * static_cast<std::size_t>(depth_), ' ');
  }
  text_ += text;
  needs_comma_ = true;
}

void JsonWriter::open(char bracket) {
  word({&bracket, 1});
  ++depth_;
  needs_comma_ = false;
}

void JsonWriter::close(char bracket) {
  --depth_;
  if (depth_ < 2 && needs_comma_)
    text_.append("\n").append(2 * static_cast<std::size_t>(depth_), ' ');
  text_ += bracket;
  needs_comma_ = true;
  if (depth_ == 0) text_ += '\n';
}

}  // namespace gpuherd
