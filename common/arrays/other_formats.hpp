// Files that must not be taken for raw values.
#pragma once

#include <string_view>

namespace gpuherd {

inline constexpr std::size_t kTellingBytes = 512;

// Throws for names such as "x.csv".
void refuse_other_formats(std::string_view path);

// Throws if `start`, the first kTellingBytes of the file, shows it to be a TIFF image or the like.
void refuse_other_contents(std::string_view path, std::string_view start);

}  // namespace gpuherd
