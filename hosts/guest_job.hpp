// A job of one queue, as another node's queue gets it.
#pragma once

#include "gpuherd/model/protocols/runner_protocol.hpp"
#include "gpuherd/model/scheduling/node_spec.hpp"

namespace gpuherd {

// What its own queue sees to, such as retries, is left out.
Submission as_guest(const JobDescription& job, const Start& order, const Slot& slot,
                    const NodeSpec& node, BatchIdentity identity);

// What says where a process is comes from the node, and all else from the submitter.
Environment as_on_node(Environment submitters, const Environment& nodes);

// For a host that has software and paths of its own: its login's variables, with the submitter's
// settings.
Environment as_in_login(const Environment& submitters, Environment login);

}  // namespace gpuherd
