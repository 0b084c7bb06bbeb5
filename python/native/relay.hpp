#pragma once

namespace gpuherd::python {

// Runs one process of another host's pool, as a job of this host's own queue. The pool is at the
// other end of standard input and output.
void run_relay();

}  // namespace gpuherd::python
