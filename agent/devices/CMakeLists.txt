gpuherd_library(gpuherd_devices footprint_meter.cpp masks.cpp sampler.cpp second_look.cpp setup.cpp usage.cpp)
target_link_libraries(gpuherd_devices PUBLIC gpuherd_io gpuherd_model)

add_subdirectory(monitor)
