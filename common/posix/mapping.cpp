#include "gpuherd/common/posix/mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kFenceBytes = 2 * kMiB;

}  // namespace

std::uint64_t machine_memory_bytes() {
  return static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

Fd create_shared_memory(std::size_t bytes) {
  // Shared memory is handed out unchecked, and would bring the OOM killer at first touch instead.
  if (bytes > machine_memory_bytes()) {
    fail("a buffer of {} is larger than this machine's {} of memory", format_size(bytes),
         format_size(machine_memory_bytes()));
  }
  Fd memfd(memfd_create("gpuherd-buffer", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memfd || ftruncate(memfd.get(), static_cast<off_t>(bytes)) != 0 ||
      fcntl(memfd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    fail_errno("cannot allocate a buffer of {}", format_size(bytes));
  }
  return memfd;
}

Mapping::Mapping(int fd, std::size_t bytes, std::uint64_t offset, bool is_private,
                 std::size_t least_fence)
    : fence_(((least_fence / kFenceBytes) + 1) * kFenceBytes) {
  void* fenced = mmap(nullptr, bytes + (2 * fence_), PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (fenced == MAP_FAILED) fail_errno("cannot map {} of memory", format_size(bytes));
  bytes_ = {static_cast<std::byte*>(fenced) + fence_, bytes};
  const int flags =
      MAP_FIXED | (fd < 0 ? MAP_ANONYMOUS : 0) | (fd < 0 || is_private ? MAP_PRIVATE : MAP_SHARED);
  if (bytes > 0 && mmap(bytes_.data(), bytes, PROT_READ | PROT_WRITE, flags, fd,
                        static_cast<off_t>(offset)) == MAP_FAILED) {
    const int cause = errno;
    munmap(fenced, bytes + (2 * fence_));
    fail("cannot map {} of memory: {}", format_size(bytes), errno_text(cause));
  }
  madvise(bytes_.data(), bytes, MADV_HUGEPAGE);
}

Mapping Mapping::sparse(const Intervals& parts, std::size_t least_fence) {
  Mapping mapping = anonymous(parts.back().end, least_fence);
  for (const Interval& gap : without({{0, parts.back().end}}, parts)) {
    if (mprotect(&mapping.bytes_[gap.begin], gap.size(), PROT_NONE) != 0)
      fail_errno("cannot map {} of memory", format_size(total_size(parts)));
  }
  return mapping;
}

Mapping::~Mapping() {
  if (bytes_.data() != nullptr) {
    munmap(bytes_.data() - fence_, bytes_.size() + (2 * fence_));
  }
}

}  // namespace gpuherd
