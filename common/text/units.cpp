#include "gpuherd/common/text/units.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

constexpr double kMinute = 60;
constexpr double kHour = 60 * kMinute;
constexpr double kDay = 24 * kHour;

struct Quantity {
  double number = 0;
  std::string unit;
};

// Takes a number and the word after it off the front of `text`.
std::optional<Quantity> take_quantity(std::string_view& text) {
  Quantity quantity;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), quantity.number);
  if (error != std::errc{} || !std::isfinite(quantity.number) || quantity.number < 0) return {};
  text = trim({end, text.end()});
  const std::size_t letters = std::min(text.find_first_of("0123456789 "), text.size());
  quantity.unit = to_lower(text.substr(0, letters));
  text = trim(text.substr(letters));
  return quantity;
}

std::optional<double> bytes_per(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "bytes") return 1;
  const std::size_t prefix = std::string_view("kmgtp").find(unit[0]);
  if (prefix == std::string_view::npos) return std::nullopt;
  const std::string_view rest = unit.substr(1);
  if (rest == "b") return std::pow(1000.0, prefix + 1);
  if (rest.empty() || rest == "i" || rest == "ib") return std::pow(1024.0, prefix + 1);
  return std::nullopt;
}

std::optional<double> seconds_per(std::string_view unit) {
  constexpr std::array<std::pair<std::string_view, double>, 5> kUnits{{
      {" ms msec ", 0.001},
      {" s sec secs second seconds ", 1},
      {" m min mins minute minutes ", kMinute},
      {" h hr hrs hour hours ", kHour},
      {" d day days ", kDay},
  }};
  for (const auto& [spellings, seconds] : kUnits) {
    if (spellings.find(fmt::format(" {} ", unit)) != std::string_view::npos) return seconds;
  }
  return std::nullopt;
}

// Only the form with three parts: "1:30" is minutes to some and hours to others.
std::optional<double> clock_seconds(std::string_view text) {
  const std::vector<std::string> parts = split(text, ':');
  if (parts.size() != 3) return std::nullopt;
  double seconds = 0;
  for (const std::string& part : parts) {
    const auto number = parse_digits(part);
    if (!number) return std::nullopt;
    seconds = (seconds * kMinute) + static_cast<double>(*number);
  }
  return seconds;
}

std::optional<double> spelled_seconds(std::string_view text) {
  double seconds = 0;
  for (bool first = true; first || !text.empty(); first = false) {
    const auto quantity = take_quantity(text);
    if (!quantity) return std::nullopt;
    if (first && text.empty() && quantity->unit.empty()) return quantity->number;
    const auto unit = seconds_per(quantity->unit);
    if (!unit) return std::nullopt;
    seconds += quantity->number * *unit;
  }
  return seconds;
}

}  // namespace

std::optional<Integer> parse_integer(std::string_view text) {
  constexpr std::uint64_t kLargestExponent = 400;
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.remove_prefix(1);

  std::int64_t exponent = 0;
  if (const std::size_t mark = text.find_first_of("eE"); mark != std::string_view::npos) {
    std::string_view power = text.substr(mark + 1);
    const bool shrinks = power.starts_with('-');
    if (shrinks || power.starts_with('+')) power.remove_prefix(1);
    const auto size = parse_digits(power);
    if (!size || *size > kLargestExponent) return std::nullopt;
    exponent = static_cast<std::int64_t>(*size) * (shrinks ? -1 : 1);
    text = text.substr(0, mark);
  }
  std::string digits(text);
  if (const std::size_t point = digits.find('.'); point != std::string::npos) {
    digits.erase(point, 1);
    exponent -= static_cast<std::int64_t>(digits.size() - point);
  }
  if (digits.empty()) return std::nullopt;
  for (; exponent < 0 && digits.size() > 1 && digits.back() == '0'; ++exponent) digits.pop_back();
  if (exponent < 0 && digits != "0") return std::nullopt;
  digits.append(std::max<std::int64_t>(exponent, 0), '0');
  const auto magnitude = parse_digits(digits);
  if (!magnitude) return std::nullopt;
  return Integer{negative && *magnitude != 0, *magnitude};
}

std::optional<std::int64_t> parse_integer_within(std::string_view text, std::int64_t least,
                                                 std::int64_t most) {
  const std::optional<Integer> integer = parse_integer(text);
  if (!integer || integer->magnitude > INT64_MAX) return std::nullopt;
  const std::int64_t number =
      static_cast<std::int64_t>(integer->magnitude) * (integer->negative ? -1 : 1);
  return least <= number && number <= most ? std::optional(number) : std::nullopt;
}

std::optional<double> parse_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double number = 0;
  const auto [end, fault] = std::from_chars(text.begin(), text.end(), number);
  return fault == std::errc() && end == text.end() && std::isfinite(number) ? std::optional(number)
                                                                            : std::nullopt;
}

std::uint64_t parse_size(std::string_view text) {
  std::string_view rest = trim(text);
  const auto quantity = take_quantity(rest);
  const auto unit = quantity && rest.empty() ? bytes_per(quantity->unit) : std::nullopt;
  if (!quantity || !unit || quantity->number * *unit > static_cast<double>(kMaxArrayBytes)) {
    fail("\"{}\" is not a size; write it like 512MiB, 20GiB or 1.5GB", text);
  }
  return std::llround(quantity->number * *unit);
}

std::chrono::milliseconds parse_duration(std::string_view text) {
  const bool on_a_clock = text.find(':') != std::string_view::npos;
  const auto seconds = on_a_clock ? clock_seconds(trim(text)) : spelled_seconds(trim(text));
  if (!seconds) fail("\"{}\" is not a duration; write it like 90s, 15m, 1h30m or 01:30:00", text);
  if (*seconds <= 0 || std::chrono::duration<double>(*seconds) > kMaxDuration) {
    fail("the duration \"{}\" must be above zero and at most ten years", text);
  }
  return std::chrono::milliseconds(std::max(1LL, std::llround(*seconds * 1000)));
}

std::string format_size(std::uint64_t bytes) {
  if (bytes < kKiB) return counted(bytes, "byte");
  double amount = static_cast<double>(bytes) / kKiB;
  std::string_view prefixes = "KMGTPE";
  for (; amount >= kKiB; prefixes.remove_prefix(1)) amount /= kKiB;
  std::string number = fmt::format("{:.1f}", amount);
  if (number.ends_with(".0")) number.resize(number.size() - 2);
  return fmt::format("{} {}iB", number, prefixes[0]);
}

std::string format_duration(std::chrono::duration<double> duration) {
  const double seconds = duration.count();
  if (seconds < 1) return fmt::format("{:.0f} ms", seconds * 1000);
  if (seconds < kMinute) return fmt::format("{:.1f} s", seconds);
  const auto whole = static_cast<std::int64_t>(seconds);
  if (seconds < kHour) return fmt::format("{}m {:02}s", whole / 60, whole % 60);
  return fmt::format("{}h {:02}m", whole / 3600, whole / 60 % 60);
}

}  // namespace gpuherd
