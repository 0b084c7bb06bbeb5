// An MPI program that maps its ranks to GPUs itself, as `gpuherd bind` would.
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <iostream>
#include <string>

#include "gpuherd/cluster/binding.hpp"

int main(int argc, char** argv) try {
  // Before MPI starts, so that its threads and buffers land on the right cores too.
  const gpuherd::Device device = gpuherd::bind_this_rank().placement.devices.front();
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  // With CUDA, pass the id to cudaDeviceGetByPCIBusId, and the result to cudaSetDevice.
  std::cout << R"({"rank": )" + std::to_string(rank) + R"(, "device": ")" + device.id + "\"}\n";
  MPI_Finalize();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
