#pragma once

#include "gpuherd/common/sqlite/sqlite.hpp"

namespace gpuherd {

// Sets up the connection, and brings the queue to the current format. One in a newer format is
// refused and left as it is.
void prepare_queue(Database& database, bool fsync);

}  // namespace gpuherd
