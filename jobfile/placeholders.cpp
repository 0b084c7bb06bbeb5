#include "gpuherd/jobfile/placeholders.hpp"

#include <algorithm>
#include <filesystem>

#include <fmt/format.h>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kForIntegers = "dxXob";
constexpr std::string_view kForFloats = "feEg";

bool is_part_of_path(std::string_view format) {
  return is_among(format, {"name", "stem", "folder"});
}

// As in Python: [[0]<>^][+][0][width][.precision][type], but never a bare number such as `3`.
bool is_format(std::string_view format) {
  if (is_part_of_path(format)) return true;
  const auto take = [&](std::string_view letters, std::size_t most) {
    const std::size_t count = std::min({format.find_first_not_of(letters), format.size(), most});
    format.remove_prefix(count);
    return count > 0;
  };
  const bool has_zero = take("0", 1);
  const bool is_aligned = take("<>^", 1);
  take("+", 1);
  const bool has_width = take(kDigits, 3);
  if (take(".", 1) && !take(kDigits, 2)) return false;
  const bool has_type = take(kForIntegers, 1) || take(kForFloats, 1) || take("s", 1);
  return format.empty() && (has_type || (has_width && (has_zero || is_aligned)));
}

std::string part_of_path(std::string_view part, std::filesystem::path path) {
  if (!path.has_filename()) path = path.parent_path();
  if (part == "name") return path.filename();
  if (part == "stem") return path.stem();
  return path.has_parent_path() ? path.parent_path() : ".";
}

}  // namespace

Placeholder Placeholder::of(std::string_view braced) {
  const std::size_t colon = braced.rfind(':');
  if (colon == std::string_view::npos || !is_format(braced.substr(colon + 1))) return {braced};
  return {braced.substr(0, colon), braced.substr(colon + 1)};
}

std::string Placeholder::filled_with(const std::string& value) const try {
  if (format.empty()) return value;
  if (is_part_of_path(format)) return part_of_path(format, value);
  const std::string pattern = fmt::format("{{:{}}}", format);
  const char type = format.back();
  if (type == 's' || (kDigits.find(type) != std::string_view::npos &&
                      format.find_first_of("<>^") != std::string_view::npos))
    return fmt::format(fmt::runtime(pattern), value);
  const std::optional<std::int64_t> whole = parse_integer_within(value, INT64_MIN, INT64_MAX);
  if (whole && kForFloats.find(type) == std::string_view::npos)
    return fmt::format(fmt::runtime(pattern), *whole);
  const bool needs_integer = kForIntegers.find(type) != std::string_view::npos;
  if (const std::optional<double> number = parse_number(value); number && !needs_integer)
    return fmt::format(fmt::runtime(pattern), *number);
  fail("{{{}:{}}} needs a {}number, and one of its values is \"{}\"", name, format,
       needs_integer ? "whole " : "", shortened(value, 40));
} catch (const fmt::format_error& error) {
  fail("{{{}:{}}} cannot format \"{}\": {}", name, format, shortened(value, 40), error.what());
}

std::optional<std::string_view> braced_at(std::string_view text, std::size_t at) {
  if (text[at] != '{' || (at > 0 && text[at - 1] == '$')) return std::nullopt;
  const std::size_t close = text.find_first_of("{}", at + 1);
  if (close == std::string_view::npos || text[close] != '}') return std::nullopt;
  return text.substr(at + 1, close - at - 1);
}

void collect_braced(const JsonValue& value, std::set<std::string>& texts) {
  for (const JsonValue& item : value.items) collect_braced(item, texts);
  for (std::size_t at = 0; (at = value.text.find('{', at)) != std::string::npos; ++at) {
    if (const std::optional<std::string_view> braced = braced_at(value.text, at))
      texts.emplace(*braced);
  }
}

void collect_placeholders(const JsonValue& value, std::set<std::string>& names) {
  for (const JsonValue& item : value.items) collect_placeholders(item, names);
  const std::string_view text = value.text;
  for (std::size_t at = 0; (at = text.find('{', at)) != std::string_view::npos; ++at) {
    if (const std::optional<std::string_view> braced = braced_at(text.substr(at), 0))
      names.insert((at > 0 && text[at - 1] == '$' ? "$" : "") +
                   std::string(Placeholder::of(*braced).name));
  }
}

bool is_identifier(std::string_view name) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter >= 0x80;
  };
  return !name.empty() && kDigits.find(name[0]) == std::string_view::npos &&
         std::ranges::all_of(name, is_plain);
}

}  // namespace gpuherd
