gpuherd_library(gpuherd_host_agent
  guest_folder.cpp guests.cpp holder.cpp host_agent.cpp preparation.cpp queue_link.cpp)
target_link_libraries(gpuherd_host_agent PUBLIC gpuherd_client gpuherd_host_links gpuherd_io)

gpuherd_program(gpuherd-meet meet.cpp)
target_link_libraries(gpuherd-meet PRIVATE gpuherd_common)
