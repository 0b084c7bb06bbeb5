#pragma once

#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

#include "gpuherd/model/jobs/report.hpp"

namespace gpuherd {

enum class Style : std::uint8_t { plain, bold, dim, green, yellow, red };

Style style_of(JobState state);

// Whether colour and animation belong on this stream.
bool is_terminal(std::FILE* stream);
// From now on no stream counts as one.
void distrust_terminals();
std::size_t terminal_width(std::FILE* stream);
// `text` as it is, unless the stream is a terminal and NO_COLOR is unset.
std::string styled(std::string_view text, Style style, std::FILE* stream);

// Results go to standard output, as they are.
void print(std::string_view text);
// The same, but to that file unless it is "-".
void print_to(const std::string& path, std::string_view text);
// Throws if anything that has been printed could not be written.
void flush_output();
// Messages go to standard error, made printable.
void tell(std::string_view message);

}  // namespace gpuherd
