// Preloaded, it sets the wall clock forward by the seconds in the file that FAKE_CLOCK names.
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <ctime>
#include <fstream>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved names
extern "C" int clock_gettime(clockid_t clock, timespec* time) noexcept {
  const auto result = static_cast<int>(syscall(SYS_clock_gettime, clock, time));
  const char* path = std::getenv("FAKE_CLOCK");
  if (time_t shift = 0; clock == CLOCK_REALTIME && path != nullptr && std::ifstream(path) >> shift)
    time->tv_sec += shift;
  return result;
}
