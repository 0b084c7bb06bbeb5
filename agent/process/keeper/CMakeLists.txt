gpuherd_program(gpuherd-keeper
  call_process.cpp calls.cpp children.cpp command.cpp end_hook_runner.cpp job_log.cpp keeper.cpp leftovers.cpp
  main.cpp moves.cpp result_file.cpp)
target_link_libraries(gpuherd-keeper PRIVATE gpuherd_model)
gpuherd_publish_headers(gpuherd-keeper)
