#include "gpuherd/worker/streaming_copy.hpp"

#include "support/testing.hpp"

namespace gpuherd {
namespace {

TEST(StreamingCopy, CopiesExactlyItsBytesAtAnyAlignment) {
  constexpr std::size_t kSlack = 64;
  std::string source(kLeastStreamedBytes + kSlack, 0);
  for (std::size_t i = 0; i < source.size(); ++i) source[i] = static_cast<char>(1 + (i % 251));
  for (const std::size_t size :
       {std::size_t{0}, kLeastStreamedBytes - 1, kLeastStreamedBytes, kLeastStreamedBytes + 21}) {
    for (std::size_t offset = 0; offset <= 16; ++offset) {
      std::string copy(source.size(), 0);
      copy_streaming(bytes_of(source).subspan(3, size), writable_bytes_of(copy).subspan(offset));
      const std::string expected =
          std::string(source.size(), 0).replace(offset, size, source, 3, size);
      ASSERT_TRUE(copy == expected) << size << " bytes at " << offset;
    }
  }
}

}  // namespace
}  // namespace gpuherd
