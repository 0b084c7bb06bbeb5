gpuherd_program(gpuherd-keeper
  call_process.cpp call_runner.cpp children.cpp command.cpp command_runner.cpp end_hook_runner.cpp job_log.cpp
  keeper.cpp leftovers.cpp main.cpp result_file.cpp supervisor.cpp checkpointer.cpp container.cpp port.cpp stage.cpp
  delays.cpp file_watch.cpp mps_membership.cpp)
target_link_libraries(gpuherd-keeper PRIVATE gpuherd_code gpuherd_mps_control)
gpuherd_publish_headers(gpuherd-keeper)
# It includes the codec's rules, which the other files would then instantiate for their own messages.
set_source_files_properties(call_process.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
