#include "gpuherd/common/arrays/layout.hpp"

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {

std::string format_shape(const Shape& shape) {
  std::vector<std::string> lengths;
  for (const std::uint64_t length : shape) lengths.push_back(std::to_string(length));
  return fmt::format("({}{})", join(lengths, ", "), shape.size() == 1 ? "," : "");
}

std::uint64_t ArrayLayout::elements() const {
  if (std::ranges::find(shape, 0) != shape.end()) return 0;
  std::uint64_t product = 1;
  for (const std::uint64_t length : shape) {
    if (length > kMaxArrayBytes / element_bytes() / product) {
      fail("an array of shape {} is larger than the limit of {}", format_shape(shape),
           format_size(kMaxArrayBytes));
    }
    product *= length;
  }
  return product;
}

}  // namespace gpuherd
