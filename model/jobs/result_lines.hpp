// A result file that grows by a line of JSON at a time.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpuherd {

// On one line. Throws unless it is JSON.
std::string as_result(std::string_view text);
bool is_result(std::string_view text);

// The last whole line, while the file may still be written to. Empty if there is none.
std::string latest_result_in(const std::string& path);
// All its whole lines.
std::vector<std::string> curve_in(const std::string& path);

std::string result_file_beside(std::string_view log);

}  // namespace gpuherd
