// An output appears whole or not at all. It is written without a name (or, where the file system
// cannot do that, under a hidden one), then sealed under the hidden name, then published. The
// hidden name follows from the path and a tag, so a successor can finish or remove a leftover.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "gpuherd/common/arrays/layout.hpp"
#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd {

// Throws if `path` could not be written: a folder, a device, or a place without permission.
void check_output_path(const std::string& path);

// Creates missing folders, writes the header and reserves all the space, so that a full disk shows
// now. Sets `layout.data_offset`.
Fd create_draft(const std::string& path, std::string_view tag, ArrayLayout& layout, mode_t umask);
void seal_draft(int draft, const std::string& path, std::string_view tag, bool sync);
// Does nothing if the draft has been published already.
void publish_draft(const std::string& path, std::string_view tag, bool sync);
void discard_draft(const std::string& path, std::string_view tag);

}  // namespace gpuherd
