#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "gpuherd/common/arrays/layout.hpp"
#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd {

// Differs once the file has been written to.
using FileVersion = std::array<std::int64_t, 3>;

struct InputFile {
  Fd fd;
  ArrayLayout layout;
  FileVersion version{};
  Shape own_shape;  // before the job viewed it in another
};

// Opens a .npy or raw file and checks that all of it is there. A raw file takes `dtype` and `shape`
// from the job or its type from its name, and starts at `offset`. A .npy file must have that type
// and as many elements.
InputFile open_input(const std::string& path, std::optional<Dtype> dtype,
                     const std::optional<Shape>& shape, std::optional<std::uint64_t> offset = {},
                     std::optional<Dtype> raw_dtype = {});

bool has_npy_name(std::string_view path);
// Throws for names such as "x.csv".
void refuse_other_formats(std::string_view path);

// The type that a name ending in .f32 or .f64 states. Throws if `dtype` is another.
std::optional<Dtype> dtype_in_name(std::string_view path, std::optional<Dtype> dtype);
// `dtype`, or that of its name. Throws if neither says what a raw file holds.
Dtype type_of_raw_file(std::string_view path, std::optional<Dtype> dtype);
FileVersion version_of(int fd);

}  // namespace gpuherd
