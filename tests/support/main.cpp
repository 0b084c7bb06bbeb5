#include <cstdlib>

#include <gmock/gmock.h>

// Each is only a default, so that another seed or other devices can be tried.
int main(int argc, char** argv) {
  setenv("RC_PARAMS", "seed=20260101 max_success=200", 0);
  setenv("POCL_DEVICES", "pthread basic", 0);
  // Tests must keep away from this machine's own.
  setenv("GPUHERD_ARBITER", "/nonexistent", 1);
  setenv("PATH", (std::string(GPUHERD_PROGRAMS ":") + std::getenv("PATH")).c_str(), 1);
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
