gpuherd_library(gpuherd_output
  output/job_table.cpp output/json_reports.cpp output/json_writer.cpp output/progress_line.cpp
  output/table.cpp output/terminal.cpp)
target_link_libraries(gpuherd_output PUBLIC gpuherd_client PRIVATE nlohmann_json::nlohmann_json)

gpuherd_program(gpuherd
  command_line.cpp interrupts.cpp log_reader.cpp main.cpp outcome.cpp submission.cpp
  cancel.cpp check.cpp clean.cpp devices.cpp logs.cpp pause.cpp retry.cpp run.cpp serve.cpp
  status.cpp stop.cpp submit.cpp wait.cpp)
target_link_libraries(gpuherd PRIVATE gpuherd_output CLI11::CLI11)
add_dependencies(gpuherd gpuherd-dispatcher gpuherd-keeper gpuherd-monitor gpuherd-worker)
