#include "gpuherd/cluster/world.hpp"

#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>

#include <list>
#include <thread>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/wire/codec.hpp"

namespace gpuherd {

struct World::Outbox {
  struct Parcel {
    std::string bytes;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  std::list<Parcel> parcels;
};

World::World() : outbox_(std::make_unique<Outbox>()) {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size_);
  // Under a launcher that this MPI cannot talk to, every rank is alone and would run every job.
  for (const char* name :
       {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "PALS_LOCAL_SIZE"}) {
    const auto launched = parse_digits(environment_variable(name).value_or(""));
    if (size_ == 1 && launched > 1) {
      fail(
          "{} says that there are several ranks, but MPI sees one; use the launcher of the MPI "
          "that gpuherd was built with, or srun --mpi=pmix",
          name);
    }
    if (launched) break;
  }
}

World::~World() = default;

void World::send(int to, const ClusterMessage& message) {
  Outbox::Parcel& parcel = outbox_->parcels.emplace_back(Outbox::Parcel{encode(message)});
  MPI_Isend(parcel.bytes.data(), static_cast<int>(parcel.bytes.size()), MPI_BYTE, to, 0,
            MPI_COMM_WORLD, &parcel.request);
}

std::optional<World::Received> World::try_receive() {
  for (int sent = 1; sent != 0 && !outbox_->parcels.empty();) {
    MPI_Test(&outbox_->parcels.front().request, &sent, MPI_STATUS_IGNORE);
    if (sent != 0) outbox_->parcels.pop_front();
  }
  int arrived = 0;
  MPI_Status status;
  // A probe that finds nothing is what makes MPI read its sockets, so the second may find more.
  for (int probes = 0; probes < 2 && arrived == 0; ++probes)
    MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &arrived, &status);
  if (arrived == 0) return std::nullopt;
  int size = 0;
  MPI_Get_count(&status, MPI_BYTE, &size);
  std::string bytes(size, '\0');
  MPI_Recv(bytes.data(), size, MPI_BYTE, status.MPI_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  Received received{status.MPI_SOURCE, decode<ClusterMessage>(bytes)};
  if (std::holds_alternative<Goodbye>(received.message)) ++goodbyes_;
  return received;
}

// A large message leaves only when it is received, and a node may have sent one while the end of
// the batch was on its way there. So rank 0 reads on until every rank has said goodbye.
void World::finish() {
  send(0, Goodbye{});
  while (goodbyes_ < (rank_ == 0 ? size_ : 1)) {
    if (!try_receive()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  for (int other = 1; rank_ == 0 && other < size_; ++other) send(other, Goodbye{});
  for (Outbox::Parcel& parcel : outbox_->parcels) MPI_Wait(&parcel.request, MPI_STATUS_IGNORE);
#ifdef MPICH
  // Over UCX and TCP, MPI_Finalize hangs in a rank that calls it after another is through with it.
  // So all stop talking a while before, and to nobody but rank 0: MPI_Ibarrier brings the hang
  // back.
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
#endif
  MPI_Finalize();
}

}  // namespace gpuherd
