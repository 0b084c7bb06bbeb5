# Pure: no I/O and no clock.
gpuherd_library(gpuherd_tiles
  crew.cpp kernel_jobs.cpp kernel_queue.cpp kernel_requests.cpp lease_policy.cpp rate_book.cpp team_handout.cpp
  tile_handout.cpp tile_outcomes.cpp tile_scheduler.cpp tile_sizing.cpp worker_allocations.cpp worker_track.cpp)
target_link_libraries(gpuherd_tiles PUBLIC gpuherd_scheduler)
