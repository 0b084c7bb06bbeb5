#include "gpuherd/common/version.hpp"

namespace gpuherd {

std::string version() {
  return GPUHERD_VERSION;
}

std::string built_in_back_ends() {
  return GPUHERD_BACK_ENDS;
}

}  // namespace gpuherd
