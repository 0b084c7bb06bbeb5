#include "gpuherd/common/posix/mapping.hpp"

#include <sys/mman.h>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kFenceBytes = 2 * kMiB;

}  // namespace

Mapping::Mapping(int fd, std::size_t bytes) {
  void* fenced = mmap(nullptr, bytes + (2 * kFenceBytes), PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (fenced == MAP_FAILED) fail_errno("cannot map {} of memory", format_size(bytes));
  bytes_ = {static_cast<std::byte*>(fenced) + kFenceBytes, bytes};
  const int flags = MAP_FIXED | (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED);
  if (bytes > 0 && mmap(bytes_.data(), bytes, PROT_READ | PROT_WRITE, flags, fd, 0) == MAP_FAILED) {
    const int cause = errno;
    munmap(fenced, bytes + (2 * kFenceBytes));
    fail("cannot map {} of memory: {}", format_size(bytes), errno_text(cause));
  }
  madvise(bytes_.data(), bytes, MADV_HUGEPAGE);
}

Mapping::~Mapping() {
  if (bytes_.data() != nullptr) {
    munmap(bytes_.data() - kFenceBytes, bytes_.size() + (2 * kFenceBytes));
  }
}

}  // namespace gpuherd
