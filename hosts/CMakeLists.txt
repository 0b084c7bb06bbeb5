# What both ends of a link need.
gpuherd_library(gpuherd_host_links
  allocation_folder.cpp file_pieces.cpp guest_job.cpp host_protocol.cpp login.cpp own_data.cpp remote_program.cpp slurm_allocation.cpp)
target_link_libraries(gpuherd_host_links PUBLIC gpuherd_code)

add_subdirectory(agent)
add_subdirectory(head)
