gpuherd_library(gpuherd_client
  batch_jobs.cpp batch_link.cpp batch_record.cpp batch_view.cpp client.cpp connection.cpp exchange.cpp
  leases.cpp overlaps.cpp queue.cpp rerun.cpp resume.cpp)
target_include_directories(gpuherd_client SYSTEM PRIVATE ${BOOST_HEADERS})
target_link_libraries(gpuherd_client PUBLIC gpuherd_jobfile)
add_library(gpuherd::client ALIAS gpuherd_client)

file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/gpuherd.hpp"
     "${PROJECT_BINARY_DIR}/include/client/gpuherd/gpuherd.hpp" SYMBOLIC)
target_include_directories(gpuherd_client INTERFACE "$<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include/cluster>")

add_subdirectory(output)
