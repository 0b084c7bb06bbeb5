gpuherd_library(gpuherd_code
  code_store.cpp copy_manifest.cpp frozen_copy.cpp git.cpp outputs.cpp project_watch.cpp source_files.cpp)
target_link_libraries(gpuherd_code PUBLIC gpuherd_model)
