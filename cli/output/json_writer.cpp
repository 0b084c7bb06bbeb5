#include "gpuherd/cli/output/json_writer.hpp"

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

// It is not written anew where it can stay, since that would round very large integers.
void JsonWriter::embed(std::string_view json) {
  if (json.empty() || !nlohmann::json::accept(json)) return word("null");
  const auto is_plain = [](char letter) { return letter >= ' ' && letter <= '~'; };
  if (std::ranges::all_of(json, is_plain)) return word(json);
  word(nlohmann::ordered_json::parse(json).dump(-1, ' ', true));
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
