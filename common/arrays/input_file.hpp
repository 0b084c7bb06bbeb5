#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "gpuherd/common/arrays/layout.hpp"
#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd {

struct InputFile {
  Fd fd;
  ArrayLayout layout;
};

// Opens a .npy or raw file and checks that all of it is there. A raw file takes `dtype` and `shape`
// from the job; a .npy file must agree with them.
InputFile open_input(const std::string& path, std::optional<Dtype> dtype,
                     const std::optional<Shape>& shape);

bool has_npy_name(std::string_view path);
// Throws for names such as "x.csv", whose content must not be taken for raw values.
void refuse_other_formats(std::string_view path);

}  // namespace gpuherd
