# Jobs as people and programs read them, for the command line and the Python package.
gpuherd_library(gpuherd_output
  columns.cpp job_request.cpp job_table.cpp json_reports.cpp json_writer.cpp live.cpp log_reader.cpp notices.cpp
  progress_line.cpp redaction.cpp result_table.cpp table.cpp terminal.cpp)
target_include_directories(gpuherd_output SYSTEM PRIVATE ${BOOST_HEADERS})
target_link_libraries(gpuherd_output PUBLIC gpuherd_client PRIVATE nlohmann_json::nlohmann_json)
