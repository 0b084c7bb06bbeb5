#pragma once

#include <string>
#include <vector>

namespace gpuherd {

// The files that a manifest lists, as a table, a JSON file or plain lines do. A relative path
// counts from `folder` and from the manifest's own folder. A file whose start names none is no
// manifest.
std::vector<std::string> files_listed_in(const std::string& manifest, const std::string& folder);

}  // namespace gpuherd
