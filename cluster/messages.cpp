#include "gpuherd/cluster/messages.hpp"

#include "gpuherd/model/protocols/wire_enums.hpp"

namespace gpuherd {

GPUHERD_ON_THE_WIRE(ClusterMessage);

}  // namespace gpuherd
