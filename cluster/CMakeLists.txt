gpuherd_library(gpuherd_binding binding.cpp launcher.cpp rank_plan.cpp)
target_link_libraries(gpuherd_binding PUBLIC gpuherd_topology)
add_library(gpuherd::binding ALIAS gpuherd_binding)

# world.cpp is added by each program that links an MPI.
gpuherd_library(gpuherd_cluster batch.cpp coordinator.cpp head.cpp journal.cpp messages.cpp node.cpp)
target_link_libraries(gpuherd_cluster PUBLIC gpuherd_binding gpuherd_client)
