#include "gpuherd/common/text/strings.hpp"

#include <sys/random.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>
#include <tuple>

#include <boost/uuid/name_generator_sha1.hpp>
#include <boost/uuid/uuid_io.hpp>

#include "gpuherd/common/fail.hpp"

namespace gpuherd {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= to.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

// As "cmd" is of "command".
bool is_abbreviation(std::string_view word, std::string_view of) {
  if (word.size() < 3 || !of.starts_with(word[0])) return false;
  for (const char letter : of) {
    if (word.starts_with(letter)) word.remove_prefix(1);
  }
  return word.empty();
}

}  // namespace

std::string to_lower(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlank = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kBlank);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlank) - first + 1);
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (true) {
    const std::size_t end = text.find(separator);
    parts.emplace_back(text.substr(0, end));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + 1);
  }
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part;
  }
  return text;
}

std::optional<std::uint64_t> parse_digits(std::string_view text, int base) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  if (error != std::errc{} || end != text.end()) return std::nullopt;
  return number;
}

std::string with_commas(std::uint64_t number) {
  std::string text = std::to_string(number);
  for (std::size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, 1, ',');
  return text;
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", with_commas(count), noun, count == 1 ? "" : "s");
}

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool is_one_slip_from(std::string_view word, std::string_view meant) {
  constexpr std::size_t kLongestCompared = 64;
  const std::string one = to_lower(word);
  const std::string other = to_lower(meant);
  // Among short names, every other one is a slip away.
  const std::size_t longer = std::max(one.size(), other.size());
  if (longer < 3 || longer > kLongestCompared) return one == other;
  const std::size_t distance = edit_distance(one, other);
  return distance <= 1 || (distance == 2 && std::ranges::is_permutation(one, other));
}

std::string did_you_mean(std::string_view word, const std::vector<std::string>& choices) {
  constexpr std::size_t kLongestCompared = 64;
  const std::string lower = to_lower(word.substr(0, kLongestCompared));
  const std::string* closest = nullptr;
  // In half edits, so that an abbreviation comes before a slip of one letter.
  std::size_t least = 2 * std::min<std::size_t>(lower.size(), 3);
  for (const std::string& choice : choices) {
    const std::string other = to_lower(choice.substr(0, kLongestCompared));
    const std::size_t distance =
        lower != other && is_abbreviation(lower, other) ? 1 : 2 * edit_distance(lower, other);
    if (distance < least) std::tie(closest, least) = std::pair{&choice, distance};
  }
  return closest != nullptr ? fmt::format("; did you mean \"{}\"?", *closest) : "";
}

std::string suggest(std::string_view word, const std::vector<std::string>& choices) {
  constexpr std::size_t kMostListed = 64;
  if (std::string guess = did_you_mean(word, choices); !guess.empty()) return guess;
  if (choices.empty() || choices.size() > kMostListed) return "";
  return "; use one of: " + join(choices, ", ");
}

std::string digest(std::string_view text) {
  const boost::uuids::name_generator_sha1 hash(boost::uuids::uuid{});
  return to_string(hash(text.begin(), text.size()));
}

std::string random_token() {
  std::array<std::uint64_t, 2> bits{};
  if (getrandom(bits.data(), sizeof bits, 0) != sizeof bits) fail_errno("cannot get random bytes");
  return fmt::format("{:016x}{:016x}", bits[0], bits[1]);
}

}  // namespace gpuherd
