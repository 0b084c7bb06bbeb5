// Printable text as a terminal lays it out, where a character takes none, one or two columns.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpuherd {

std::size_t columns_of(std::string_view text);
// The longest start of `text` that fits.
std::string_view first_columns(std::string_view text, std::size_t columns);
// Ends in an ellipsis if anything was cut.
std::string cut_to(std::string_view text, std::size_t columns);

// The same, but what is cut is the middle: the jobs of a sweep differ at their ends.
std::string cut_middle_to(std::string_view text, std::size_t columns);

// Broken at spaces where it can be.
std::vector<std::string_view> wrapped(std::string_view text, std::size_t columns);

}  // namespace gpuherd
