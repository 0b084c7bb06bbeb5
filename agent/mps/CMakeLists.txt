gpuherd_library(gpuherd_mps_control control.cpp)
target_link_libraries(gpuherd_mps_control PUBLIC gpuherd_model)

gpuherd_program(gpuherd-warden main.cpp own_server.cpp server_watch.cpp warden.cpp)
target_link_libraries(gpuherd-warden PRIVATE gpuherd_mps_control)
