# Pure: no I/O and no clock.
gpuherd_library(gpuherd_sharing arbiter.cpp fair_shares.cpp grant_round.cpp reports.cpp state.cpp)
target_link_libraries(gpuherd_sharing PUBLIC gpuherd_devices gpuherd_scheduler)

gpuherd_library(gpuherd_arbiter grant_pipes.cpp records.cpp server.cpp service.cpp)
target_link_libraries(gpuherd_arbiter PUBLIC gpuherd_io gpuherd_sharing gpuherd_sqlite)
