#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace gpuherd {

// Text as editors save it becomes UTF-8 with LF. UTF-16 and UTF-32 need their byte-order mark.
std::string normalize_text(std::string bytes);

// The position of the first byte that is not UTF-8, if there is one.
std::optional<std::size_t> find_invalid_utf8(std::string_view text);

// Reads and normalizes a file, or standard input for "-".
std::string read_text_file(const std::string& path, std::size_t most_bytes);

}  // namespace gpuherd
