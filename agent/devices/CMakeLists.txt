gpuherd_library(gpuherd_devices sampler.cpp usage.cpp)
target_link_libraries(gpuherd_devices PUBLIC gpuherd_io gpuherd_queue)

add_subdirectory(monitor)
