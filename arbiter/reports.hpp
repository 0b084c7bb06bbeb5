// What dispatchers and users are told. `scheduler` is that of the last decision.
#pragma once

#include "gpuherd/arbiter/state.hpp"
#include "gpuherd/scheduler/scheduler.hpp"

namespace gpuherd {

ArbiterNews news_for(ArbiterState& state, const Scheduler& scheduler, ClientId id);
MachineStatus machine_status(ArbiterState& state, const Scheduler& scheduler);

}  // namespace gpuherd
