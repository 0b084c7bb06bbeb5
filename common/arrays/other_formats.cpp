#include "gpuherd/common/arrays/other_formats.hpp"

#include <algorithm>
#include <array>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

using namespace std::string_view_literals;

struct Format {
  std::string_view name;
  std::string_view magic;
  std::size_t offset = 0;
};

// Raw values never begin with a magic number of this length by chance.
constexpr std::size_t kCertainBytes = 6;

constexpr auto kFormats = std::to_array<Format>({
    {"a TIFF image", "II*\0"sv},
    {"a TIFF image", "MM\0*"sv},
    {"a TIFF image", "II+\0\x08\0"sv},
    {"a TIFF image", "MM\0+\0\x08"sv},
    {"a JPEG image", "\xff\xd8\xff\xdb"},
    {"a JPEG image", "\xff\xd8\xff\xe0"},
    {"a JPEG image", "\xff\xd8\xff\xe1"},
    {"a JPEG image", "\xff\xd8\xff\xe2"},
    {"a JPEG image", "\xff\xd8\xff\xee"},
    {"a JPEG image", "\xff\xd8\xff\xfe"},
    {"a JPEG 2000 image", "jP  \r\n", 4},
    {"a PNG image", "\x89PNG\r\n"},
    {"a GIF image", "GIF87a"},
    {"a GIF image", "GIF89a"},
    {"an OpenEXR image", "v/1\x01"},
    {"a PGM image", "P5\n"},
    {"a PPM image", "P6\n"},
    {"a PFM image", "Pf\n"},
    {"a PFM image", "PF\n"},
    {"a GGUF model", "GGUF"},
    {"a DICOM image", "DICM", 128},
    {"a NIfTI image", "n+1\0"sv, 344},
    {"an MRC image", "MAP ", 208},
    {"an NRRD file", "NRRD000"},
    {"a FITS file", "SIMPLE  ="},
    {"a NetCDF file", "CDF\x01"},
    {"a NetCDF file", "CDF\x02"},
    {"a NetCDF file", "CDF\x05"},
    {"an HDF5 or NetCDF file", "\x89HDF\r\n"},
    {"an HDF4 file", "\x0e\x03\x13\x01"},
    {"a GRIB file", "GRIB"},
    {"a MATLAB file", "MATLAB "},
    {"a Parquet file", "PAR1"},
    {"an Arrow file", "ARROW1"},
    {"an SQLite database", "SQLite format"},
    {"a WAV, AVI or WebP file", "RIFF"},
    {"a FLAC recording", "fLaC"},
    {"an MP4 video", "ftyp", 4},
    {"a PDF document", "%PDF-1"},
    {"a ZIP archive, such as .npz or .pt", "PK\x03\x04"},
    {"a tar archive", "ustar", 257},
    {"compressed with gzip", "\x1f\x8b\x08\0"sv},
    {"compressed with gzip", "\x1f\x8b\x08\x08"},
    {"compressed with bzip2", "1AY&SY", 4},
    {"compressed with xz",
     "\xfd"
     "7zXZ\0"sv},
    {"compressed with zstd", "\x28\xb5\x2f\xfd"},
    {"a Git LFS pointer", "version https://git-lfs"},
});

bool has_raw_name(std::string_view path) {
  const std::string lower = to_lower(path);
  return std::ranges::any_of(std::array{".bin", ".raw", ".dat", ".f32", ".f64"},
                             [&](const char* ending) { return lower.ends_with(ending); });
}

bool is_numbers_as_text(std::string_view start) {
  constexpr std::size_t kFewestBytes = 32;
  const auto is_text = [](char letter) {
    return (letter >= ' ' && letter <= '~') || letter == '\t' || letter == '\r' || letter == '\n';
  };
  // One raw value over and over may look like text.
  const bool repeats = start.size() >= 8 && start.starts_with(start.substr(8));
  return start.size() >= kFewestBytes && std::ranges::all_of(start, is_text) &&
         (!repeats || start.find('\n') != std::string::npos) &&
         start.find_first_of("0123456789") != std::string::npos &&
         start.find_first_of(",; \t\n") != std::string::npos;
}

}  // namespace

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

void refuse_other_contents(std::string_view path, std::string_view start) {
  constexpr std::string_view kAdvice = "not raw values; load it, and save it with numpy.save";
  for (const Format& format : kFormats) {
    if (!start.substr(std::min(format.offset, start.size())).starts_with(format.magic)) continue;
    if (format.magic.size() >= kCertainBytes) fail("it is {}, {}", format.name, kAdvice);
    // The shortest need a size in digits after them.
    if (format.magic.size() < 4 &&
        start.find_first_of("#123456789", format.magic.size()) != format.magic.size())
      continue;
    if (!has_raw_name(path))
      fail("it is {}, {}. If it only looks like one, end its name in .bin", format.name, kAdvice);
  }
  if (is_numbers_as_text(start)) fail("it is text, {}", kAdvice);
}

}  // namespace gpuherd
