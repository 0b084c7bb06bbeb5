gpuherd_library(gpuherd_process_runner
  keeper_orders.cpp keeper_records.cpp keepers.cpp move_orders.cpp orphans.cpp process_runner.cpp suspender.cpp
  wardens.cpp)
target_link_libraries(gpuherd_process_runner PUBLIC gpuherd_code gpuherd_mps_control gpuherd_scheduler gpuherd_warm_python)

add_subdirectory(keeper)
