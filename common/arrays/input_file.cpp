#include "gpuherd/common/arrays/input_file.hpp"

#include <fcntl.h>

#include <bit>

#include "gpuherd/common/arrays/npy.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

static_assert(std::endian::native == std::endian::little, "raw files are read as they lie");

// Enough to tell the length of a .npy header.
constexpr std::size_t kTellingBytes = 16;

ArrayLayout npy_layout(int fd, std::string_view start, std::uint64_t file_bytes) {
  ArrayLayout layout = parse_npy_header(read_text_at(fd, npy_header_bytes(start), 0, "its header"));
  const std::uint64_t present = file_bytes - layout.data_offset;
  if (present < layout.bytes()) {
    fail("the file is truncated: shape {} needs {} of data, but it holds {}",
         format_shape(layout.shape), counted(layout.bytes(), "byte"), with_commas(present));
  }
  if (read_text_at(fd, kNpyMagic.size(), layout.data_offset + layout.bytes(), "it") == kNpyMagic) {
    fail("it holds several arrays, one after another; save each in a file of its own");
  }
  return layout;
}

ArrayLayout raw_layout(Dtype dtype, const std::optional<Shape>& shape,
                       std::optional<std::uint64_t> offset, std::uint64_t file_bytes) {
  if (offset > file_bytes)
    fail("\"offset\" is {}, but it holds {}", with_commas(offset.value_or(0)),
         counted(file_bytes, "byte"));
  file_bytes -= offset.value_or(0);
  ArrayLayout layout{dtype, shape.value_or(Shape{file_bytes / size_of(dtype)})};
  layout.data_offset = offset.value_or(0);
  // With both, the job has picked a part of the file.
  if (layout.bytes() == file_bytes || (shape && offset && layout.bytes() < file_bytes))
    return layout;
  if (shape) {
    fail("shape {} of {} needs {}, but the file holds {}", format_shape(*shape), name_of(dtype),
         counted(layout.bytes(), "byte"), with_commas(file_bytes));
  }
  fail("its {} are not a whole number of {} values; it is truncated, or \"dtype\" is wrong",
       counted(file_bytes, "byte"), name_of(dtype));
}

ArrayLayout read_layout(int fd, const std::string& path, std::optional<Dtype> dtype,
                        const std::optional<Shape>& shape, std::optional<std::uint64_t> offset,
                        std::optional<Dtype> raw_dtype) {
  const struct stat status = inspect(fd);
  if (!S_ISREG(status.st_mode)) {
    fail("it is {}, not a file", S_ISDIR(status.st_mode) ? "a folder" : "a pipe or device");
  }
  const std::string start = read_text_at(fd, kTellingBytes, 0, "it");
  if (!start.starts_with(kNpyMagic)) {
    if (!has_npy_name(path))
      return raw_layout(raw_dtype ? *raw_dtype : type_of_raw_file(path, dtype), shape, offset,
                        status.st_size);
    if (kNpyMagic.starts_with(start)) fail("the file is truncated: it has no .npy header");
    fail("it is not in .npy format; write it with numpy.save, or rename it if it is raw values");
  }
  if (offset.value_or(0) != 0)
    fail("\"offset\" is for raw files; a .npy file says where its data begin");
  ArrayLayout layout = npy_layout(fd, start, status.st_size);
  if (dtype && *dtype != layout.dtype) {
    fail("it holds {}, but the job says {}; leave \"dtype\" out, a .npy file names its own",
         name_of(layout.dtype), name_of(*dtype));
  }
  if (shape && ArrayLayout{layout.dtype, *shape}.elements() != layout.elements()) {
    fail("its shape is {}, but the job says {}", format_shape(layout.shape), format_shape(*shape));
  }
  return layout;
}

}  // namespace

InputFile open_input(const std::string& path, std::optional<Dtype> dtype,
                     const std::optional<Shape>& shape, std::optional<std::uint64_t> offset,
                     std::optional<Dtype> raw_dtype) {
  if (!offset) refuse_other_formats(path);
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  InputFile input{open_file(path, O_RDONLY | O_NONBLOCK)};
  try {
    input.version = version_of(input.fd.get());
    input.layout = read_layout(input.fd.get(), path, dtype, shape, offset, raw_dtype);
    input.own_shape = input.layout.shape;
    input.layout.shape = shape.value_or(input.own_shape);
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
  return input;
}

bool has_npy_name(std::string_view path) {
  return to_lower(path).ends_with(".npy");
}

void refuse_other_formats(std::string_view path) {
  const std::string lower = to_lower(path);
  for (const char* ending : {".npz", ".csv", ".tsv", ".txt", ".json", ".h5", ".hdf5", ".mat", ".pt",
                             ".pkl", ".parquet", ".safetensors", ".gz", ".zip", ".xlsx", ".png"}) {
    if (lower.ends_with(ending)) {
      fail("{}: {} files are not supported; use .npy, or a name such as .bin for raw values", path,
           ending);
    }
  }
}

std::optional<Dtype> dtype_in_name(std::string_view path, std::optional<Dtype> dtype) {
  const std::string lower = to_lower(path);
  if (!lower.ends_with(".f32") && !lower.ends_with(".f64")) return std::nullopt;
  const Dtype named = lower.ends_with(".f32") ? Dtype::float32 : Dtype::float64;
  if (dtype && part_of(*dtype) != named && *dtype != Dtype::record)
    fail("its name says {}, but the job has {}", name_of(named), name_of(*dtype));
  return named;
}

Dtype type_of_raw_file(std::string_view path, std::optional<Dtype> dtype) {
  const std::optional<Dtype> named = dtype_in_name(path, dtype);
  if (dtype) return *dtype;
  if (named) return *named;
  fail(
      R"(it is not in .npy format. If it holds raw values, give their "dtype", such as "float32", )"
      "or end its name in .f32 or .f64. If it has another format, load it, and save it with "
      "numpy.save");
}

FileVersion version_of(int fd) {
  const struct stat status = inspect(fd);
  return {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

}  // namespace gpuherd
