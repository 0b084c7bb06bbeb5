# Pure: no I/O and no clock.
gpuherd_library(gpuherd_queue
  alternatives.cpp attempts.cpp claims.cpp dependencies.cpp job_queue.cpp job_set.cpp job_table.cpp nested_waits.cpp outlook.cpp path_turns.cpp
  range_index.cpp suspensions.cpp sweep_limits.cpp waiting_jobs.cpp)
target_link_libraries(gpuherd_queue PUBLIC gpuherd_scheduler)
