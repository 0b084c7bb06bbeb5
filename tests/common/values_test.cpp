#include "gpuherd/common/arrays/values.hpp"

#include "support/testing.hpp"

namespace gpuherd {
namespace {

TEST(Bytes, OneOtherByteAnywhereSpoilsAFilling) {
  const std::string guard(70, 'x');
  EXPECT_TRUE(is_filled_with({}, std::byte{'x'}));
  EXPECT_TRUE(is_filled_with(bytes_of(guard), std::byte{'x'}));
  EXPECT_FALSE(is_filled_with(bytes_of(guard), std::byte{'y'}));
  for (std::size_t at = 0; at < guard.size(); ++at) {
    std::string damaged = guard;
    damaged[at] = 'y';
    EXPECT_FALSE(is_filled_with(bytes_of(damaged), std::byte{'x'})) << at;
  }
}

}  // namespace
}  // namespace gpuherd
