// A process that waits for some time to pass may have its work still ahead of it.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>

namespace gpuherd {

// The time of a `sleep` command after which its parent shell goes on, as in
// `(sleep 30; python train.py) &`. Nothing if that is over ten minutes.
std::optional<std::chrono::seconds> delay_of_shell(pid_t sleep, pid_t shell);
// At most how long any other program still sleeps, as in Python's `time.sleep(30)`. Nothing if
// that is over a minute.
std::optional<std::chrono::seconds> delay_within(pid_t process);

}  // namespace gpuherd
