# All that the simulation of crashes runs.
gpuherd_library(gpuherd_job_loop admission.cpp history.cpp job_edits.cpp job_lookup.cpp job_loop.cpp terms_builder.cpp)
target_link_libraries(gpuherd_job_loop PUBLIC gpuherd_devices gpuherd_queue gpuherd_store gpuherd_tiles)

gpuherd_library(gpuherd_dispatcher
  code_recorder.cpp dispatcher.cpp end_hooks.cpp pauses.cpp pinner.cpp projects.cpp reports.cpp)
target_link_libraries(gpuherd_dispatcher PUBLIC gpuherd_agent gpuherd_hosts gpuherd_job_loop)

gpuherd_program(gpuherd-dispatcher folder_lock.cpp main.cpp request_reader.cpp server.cpp session.cpp)
target_link_libraries(gpuherd-dispatcher PRIVATE gpuherd_dispatcher)
