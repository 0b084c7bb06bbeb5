add_subdirectory(tiles)

gpuherd_library(gpuherd_kernel_runner
  buffer_jobs.cpp file_runner.cpp job_order.cpp kernel_runner.cpp leased_rings.cpp workers.cpp)
target_link_libraries(gpuherd_kernel_runner PUBLIC gpuherd_devices gpuherd_tiles)
