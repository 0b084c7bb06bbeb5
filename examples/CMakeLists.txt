gpuherd_program(example-square-roots square_roots.cpp)
target_link_libraries(example-square-roots PRIVATE gpuherd::client)

gpuherd_program(example-queue queue.cpp)
target_link_libraries(example-queue PRIVATE gpuherd::client)

if(MPI_FOUND)
  gpuherd_program(example-mpi-ranks mpi_ranks.cpp)
  target_link_libraries(example-mpi-ranks PRIVATE gpuherd::binding MPI::MPI_C)
endif()
