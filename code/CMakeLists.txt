gpuherd_library(gpuherd_code
  arrivals.cpp outbox.cpp stand_ins.cpp ways_out.cpp code_store.cpp copy_manifest.cpp data_links.cpp frozen_copy.cpp git.cpp link_walks.cpp moving.cpp outputs.cpp project_watch.cpp
  snapshot_plan.cpp source_files.cpp written_code.cpp)
target_link_libraries(gpuherd_code PUBLIC gpuherd_model)
