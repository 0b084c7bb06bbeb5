#include "gpuherd/cluster/messages.hpp"

#include "gpuherd/common/wire/codec_rules.hpp"

namespace gpuherd {

GPUHERD_ON_THE_WIRE(ClusterMessage);

}  // namespace gpuherd
