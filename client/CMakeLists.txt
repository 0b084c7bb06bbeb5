gpuherd_library(gpuherd_client client.cpp connection.cpp exchange.cpp queue.cpp)
target_link_libraries(gpuherd_client PUBLIC gpuherd_common)
add_library(gpuherd::client ALIAS gpuherd_client)
