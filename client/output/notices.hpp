#pragma once

#include "gpuherd/client/queue.hpp"

namespace gpuherd {

// The dispatcher's remarks on its devices, such as that it runs on the CPU.
void tell_notices(Queue& queue);
// A pause outlasts the dispatcher, and one that is forgotten looks like a hang.
void tell_if_paused(Queue& queue);

}  // namespace gpuherd
