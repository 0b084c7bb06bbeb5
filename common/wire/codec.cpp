#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/wire/codec_rules.hpp"

namespace gpuherd {

GPUHERD_ON_THE_WIRE(Environment);
GPUHERD_ON_THE_WIRE(ProbeReport);

}  // namespace gpuherd
