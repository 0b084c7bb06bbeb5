#include "gpuherd/worker/streaming_copy.hpp"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "gpuherd/kernels/grid.hpp"

namespace gpuherd {

void copy_streaming(Bytes from, std::span<std::byte> to) {
  std::size_t done = 0;
#ifdef __SSE2__
  if (from.size() >= kLeastStreamedBytes) {
    constexpr std::size_t kWord = sizeof(__m128i);
    const auto address = reinterpret_cast<std::uintptr_t>(to.data());
    done = round_up(address, kWord) - address;
    copy_bytes(from.first(done), to);
    for (; done + kWord <= from.size(); done += kWord) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(&to[done]),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(&from[done])));
    }
    // Such stores are not ordered with the later ones that tell a device or a client of them.
    _mm_sfence();
  }
#endif
  copy_bytes(from.subspan(done), to.subspan(done));
}

}  // namespace gpuherd
