gpuherd_library(gpuherd_nvml fault_watch.cpp nvml.cpp)
target_link_libraries(gpuherd_nvml PUBLIC gpuherd_model)

gpuherd_program(gpuherd-monitor main.cpp)
target_link_libraries(gpuherd-monitor PRIVATE gpuherd_nvml gpuherd_topology)

gpuherd_program(gpuherd-checkpoint checkpoint.cpp)
target_link_libraries(gpuherd-checkpoint PRIVATE gpuherd_nvml)
