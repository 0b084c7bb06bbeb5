add_subdirectory(queue)
add_subdirectory(server)
add_subdirectory(store)
