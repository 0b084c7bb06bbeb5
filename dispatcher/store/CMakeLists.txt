gpuherd_library(gpuherd_store
  codes.cpp failures.cpp format_5.cpp group_queries.cpp job_queries.cpp job_rows.cpp ledger.cpp schema.cpp store.cpp)
target_link_libraries(gpuherd_store PUBLIC gpuherd_model gpuherd_sqlite)
