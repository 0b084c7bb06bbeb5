# Pure: no I/O and no clock.
gpuherd_library(gpuherd_sharing arbiter.cpp fair_shares.cpp grant_round.cpp reports.cpp state.cpp)
target_link_libraries(gpuherd_sharing PUBLIC gpuherd_devices gpuherd_scheduler)

gpuherd_program(gpuherd-arbiter grant_pipes.cpp main.cpp records.cpp server.cpp)
target_link_libraries(gpuherd-arbiter PRIVATE gpuherd_cli gpuherd_io gpuherd_sharing gpuherd_sqlite)
