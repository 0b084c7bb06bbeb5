// Preloaded, it denies a process the file that FAKE_DENIED_NODE names, as a device cgroup does.
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

extern "C" int access(const char* name, int type) noexcept {
  const char* denied = std::getenv("FAKE_DENIED_NODE");
  if (denied == nullptr || std::strcmp(name, denied) != 0)
    return faccessat(AT_FDCWD, name, type, 0);
  errno = EPERM;
  return -1;
}
