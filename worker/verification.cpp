#include "gpuherd/worker/verification.hpp"

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"

namespace gpuherd {
namespace {

double tolerance_for(const ArrayHome& written) {
  constexpr std::uint64_t kPiece = 4 * kMiB;
  double tolerance = 0;
  std::string piece;
  for (std::uint64_t at = 0; at < written.array.bytes(); at += kPiece) {
    piece.resize(std::min(kPiece, written.array.bytes() - at));
    written.read(at, writable_bytes_of(piece));
    tolerance = std::max(tolerance, tolerance_of(written.array.dtype, bytes_of(piece)));
  }
  return tolerance;
}

}  // namespace

void verify_array(Mover& mover, const DeviceRange& unsplit, const ArrayHome& written,
                  const std::string& name, bool may_be_off) {
  const double tolerance = may_be_off ? tolerance_for(written) : 0;
  mover.fetch(unsplit, [&written, name, tolerance](Bytes expected, std::uint64_t at) {
    const BoundArray& array = written.array;
    std::string got(expected.size(), '\0');
    written.read(at, writable_bytes_of(got));
    const auto difference = first_difference(array.dtype, bytes_of(got), expected, tolerance);
    if (!difference) return;
    const std::uint64_t element = (at / size_of(array.dtype)) + difference->element;
    const Planes planes = array.planes();
    const std::uint64_t row_elements = planes.row_bytes / size_of(array.dtype);
    fail(
        "\"verify\" found that {} differs first at row {}{}: it is {} when split, and {} when not. "
        "{}he kernel may need a \"halo\" or a \"whole\" array, read past an array's end, or have "
        "blocks that depend on each other",
        name,
        fmt::format("{}{}", element / row_elements % planes.rows,
                    planes.count > 1
                        ? fmt::format(" of plane {}", element / row_elements / planes.rows)
                        : ""),
        row_elements > 1 ? fmt::format(", {} {}", array.dtype == Dtype::record ? "byte" : "element",
                                       element % row_elements)
                         : "",
        difference->one, difference->other,
        array.role == Role::reduce ? "Its \"op\" may not be what the kernel does. Or t" : "T");
  });
}

}  // namespace gpuherd
