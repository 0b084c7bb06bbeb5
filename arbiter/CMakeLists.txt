# Pure: no I/O and no clock.
gpuherd_library(gpuherd_sharing arbiter.cpp decision.cpp fair_shares.cpp reports.cpp)
target_link_libraries(gpuherd_sharing PUBLIC gpuherd_devices)

gpuherd_program(gpuherd-arbiter grant_pipes.cpp main.cpp records.cpp server.cpp)
target_link_libraries(gpuherd-arbiter PRIVATE gpuherd_cli gpuherd_io gpuherd_sharing gpuherd_sqlite)
