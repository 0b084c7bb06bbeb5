// What the arbiter tells of the whole machine.

#pragma once

#include <optional>
#include <string>

#include "gpuherd/client/output/json_writer.hpp"
#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/model/protocols/arbiter_protocol.hpp"

namespace gpuherd {

// These throw if there is no arbiter, or if it refuses.
MachineStatus ask_arbiter(const GetMachine& request);
MachineStatus ask_arbiter(const PauseForAll& request);
UsageReport ask_arbiter(const GetUsage& request);

// The holders of each device, and the users in their order.
std::string machine_tables(const MachineStatus& machine, std::size_t columns);
// The members `holders` and `pause_reason`.
void write_holders(JsonWriter& json, const MachineStatus& machine, const Device& device);
void write_users(JsonWriter& json, const MachineStatus& machine);

}  // namespace gpuherd
