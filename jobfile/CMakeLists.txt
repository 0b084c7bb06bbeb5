gpuherd_library(gpuherd_jobfile
  argument_reader.cpp command_checks.cpp file_checks.cpp job_file.cpp job_reader.cpp
  kernel_reader.cpp lines_file.cpp sweep.cpp)
target_link_libraries(gpuherd_jobfile PUBLIC gpuherd_common)

# Programs written for 0.1.0 include it from there.
set(old_place "${PROJECT_BINARY_DIR}/include/jobfile/gpuherd/common/jobfile/job_file.hpp")
file(CONFIGURE OUTPUT "${old_place}" CONTENT "#include \"gpuherd/jobfile/job_file.hpp\"\n")
