#pragma once

#include <string>

namespace gpuherd {

// Text as editors save it (a byte-order mark, UTF-16 or UTF-32, CRLF or CR) becomes UTF-8 with LF.
std::string normalize_text(std::string bytes);

// Reads and normalizes a file, or standard input for "-".
std::string read_text_file(const std::string& path, std::size_t most_bytes);

}  // namespace gpuherd
