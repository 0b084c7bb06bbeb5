#include "gpuherd/cluster/agent_protocol.hpp"

#include "gpuherd/model/protocols/wire_enums.hpp"

namespace gpuherd {

GPUHERD_ON_THE_WIRE(AgentMessage);

}  // namespace gpuherd
