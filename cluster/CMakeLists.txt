gpuherd_library(gpuherd_binding binding.cpp launcher.cpp rank_plan.cpp)
target_link_libraries(gpuherd_binding PUBLIC gpuherd_model gpuherd_topology)
# For <gpuherd/gpuherd.hpp>.
foreach(folder client jobfile)
  target_include_directories(gpuherd_binding INTERFACE "$<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include/${folder}>")
endforeach()
add_library(gpuherd::binding ALIAS gpuherd_binding)

# world.cpp is added by each program that links an MPI.
gpuherd_library(gpuherd_cluster
  agent_protocol.cpp batch.cpp batch_admission.cpp batch_recorder.cpp batch_server.cpp head.cpp
  journal.cpp offspring.cpp record_desk.cpp remote_agent.cpp remote_runner.cpp temporary_queue.cpp)
target_link_libraries(gpuherd_cluster PUBLIC gpuherd_binding gpuherd_client gpuherd_dispatcher)
