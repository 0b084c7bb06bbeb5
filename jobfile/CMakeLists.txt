gpuherd_library(gpuherd_jobfile
  argument_reader.cpp axis.cpp command_checks.cpp command_mistakes.cpp typed_containers.cpp csv_records.cpp delimited_table.cpp
  file_checks.cpp id_placeholder.cpp
  job_defaults.cpp job_file.cpp job_options.cpp job_reader.cpp job_terms.cpp kernel_reader.cpp
  lines_file.cpp lost_variables.cpp path_pattern.cpp placeholders.cpp setting_lines.cpp sibling_names.cpp sweep.cpp table.cpp)
target_include_directories(gpuherd_jobfile SYSTEM PRIVATE ${CSV_HEADERS})
target_link_libraries(gpuherd_jobfile PUBLIC gpuherd_model PRIVATE ${CSV_LIBRARY})
