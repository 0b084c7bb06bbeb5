// Users' text stays text, in a terminal and in a shell.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpuherd {

// Spells out control characters and bytes that are no UTF-8, such as \x1b.
std::string printable(std::string_view text);
// The same, but line breaks and tabs stay.
std::string printable_lines(std::string_view text);

// At most `most` characters, the last being an ellipsis if any were cut.
std::string shortened(std::string_view text, std::size_t most);
std::size_t count_characters(std::string_view text);

// One word of /bin/sh that stands for exactly `text`.
std::string shell_word(std::string_view text);
std::string shell_line(const std::vector<std::string>& words);

}  // namespace gpuherd
