#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpuherd {

std::string to_lower(std::string_view text);
std::string_view trim(std::string_view text);
bool is_among(std::string_view word, std::initializer_list<std::string_view> words);
std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& parts, std::string_view separator);

// Nothing unless all of `text` is digits of that base.
std::optional<std::uint64_t> parse_digits(std::string_view text, int base = 10);

// "1 job", "1,200 jobs".
std::string counted(std::uint64_t count, std::string_view noun);
std::string with_commas(std::uint64_t number);

// Whether they differ only in case, or by one letter that is added, dropped, changed or moved.
bool is_one_slip_from(std::string_view word, std::string_view meant);
// The end of an error message: the choice that `word` is a likely slip for. Empty if there is none.
std::string did_you_mean(std::string_view word, const std::vector<std::string>& choices);
// The same, or else all choices.
std::string suggest(std::string_view word, const std::vector<std::string>& choices);

// The same for any two equal texts, and in practice for no two others.
std::string digest(std::string_view text);
std::string random_token();

}  // namespace gpuherd
