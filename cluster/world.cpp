#include "gpuherd/cluster/world.hpp"

#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>

#include <algorithm>
#include <list>
#include <ranges>
#include <thread>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/wire/codec.hpp"

namespace gpuherd {

struct World::Mail {
  struct Parcel {
    std::string bytes;
    int from = 0;
    MPI_Request request = MPI_REQUEST_NULL;

    bool is_through() {
      int done = 0;
      MPI_Test(&request, &done, MPI_STATUS_IGNORE);
      return done != 0;
    }
  };

  std::list<Parcel> outgoing;
  std::list<Parcel> incoming;
};

World::World() : mail_(std::make_unique<Mail>()) {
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

void World::send(int to, const AgentMessage& message) {
  Mail::Parcel& parcel = mail_->outgoing.emplace_back(Mail::Parcel{encode(message)});
  MPI_Isend(parcel.bytes.data(), static_cast<int>(parcel.bytes.size()), MPI_BYTE, to, 0,
            MPI_COMM_WORLD, &parcel.request);
}

// A rank that has died in the middle of a message holds up only its own.
std::optional<World::Received> World::take_arrived() {
  std::set<int> behind;
  for (auto parcel = mail_->incoming.begin(); parcel != mail_->incoming.end(); ++parcel) {
    if (!behind.insert(parcel->from).second || !parcel->is_through()) continue;
    Received received{parcel->from, decode<AgentMessage>(parcel->bytes)};
    mail_->incoming.erase(parcel);
    return received;
  }
  return std::nullopt;
}

std::optional<World::Received> World::try_receive() {
  mail_->outgoing.remove_if([](Mail::Parcel& parcel) { return parcel.is_through(); });
  int arrived = 0;
  MPI_Status status;
  // A probe that finds nothing is what makes MPI read its sockets, so the second may find more.
  for (int probes = 0; probes < 2 && arrived == 0; ++probes)
    MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &arrived, &status);
  if (arrived != 0) {
    int size = 0;
    MPI_Get_count(&status, MPI_BYTE, &size);
    Mail::Parcel& parcel =
        mail_->incoming.emplace_back(Mail::Parcel{std::string(size, '\0'), status.MPI_SOURCE});
    MPI_Irecv(parcel.bytes.data(), size, MPI_BYTE, parcel.from, 0, MPI_COMM_WORLD, &parcel.request);
  }
  std::optional<Received> received = take_arrived();
  if (const auto* goodbye = received ? std::get_if<Goodbye>(&received->message) : nullptr) {
    said_goodbye_.insert(received->from);
    other_failures_ += goodbye->other_failures;
    is_whole_ = goodbye->is_from_all;
  }
  return received;
}

std::vector<int> World::vanished() const {
  std::vector<int> ranks;
  for (int rank = 0; rank < size_; ++rank) {
    if (!said_goodbye_.contains(rank) && !lost_.contains(rank)) ranks.push_back(rank);
  }
  return ranks;
}

// A large message leaves only when it is received, and a node may have sent one while the end of
// the batch was on its way there. So rank 0 reads on until every rank has said goodbye.
std::uint64_t World::finish(std::uint64_t other_failures,
                            const std::function<void(const AgentMessage&)>& on_message) {
  send(0, Goodbye{other_failures});

  // A rank that still waits for jobs on its node goes on telling its status.
  constexpr std::chrono::seconds kLongestSilence{15};
  auto heard_at = std::chrono::steady_clock::now();
  while (rank_ == 0 ? !vanished().empty() : !said_goodbye_.contains(0)) {
    const auto now = std::chrono::steady_clock::now();
    if (const std::optional<Received> received = try_receive()) {
      on_message(received->message);
      heard_at = now;
      continue;
    }
    if (rank_ == 0 && now > heard_at + kLongestSilence) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  if (rank_ == 0) is_whole_ = std::ssize(said_goodbye_) == size_;
  for (int other = 1; rank_ == 0 && other < size_; ++other) {
    if (said_goodbye_.contains(other)) send(other, Goodbye{.is_from_all = is_whole_});
  }
  // MPI_Finalize would wait for the missing ranks for ever.
  if (!is_whole_) {
    std::this_thread::sleep_for(std::chrono::seconds(rank_ == 0 ? 0 : 3));
    try_receive();
    return other_failures_;
  }
  for (Mail::Parcel& parcel : mail_->outgoing) MPI_Wait(&parcel.request, MPI_STATUS_IGNORE);
#ifdef MPICH
  // Over UCX and TCP, MPI_Finalize hangs in a rank that calls it after another is through with it.
  // So all stop talking a while before, and to nobody but rank 0: MPI_Ibarrier brings the hang
  // back.
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
#endif
  MPI_Finalize();
  return other_failures_;
}

}  // namespace gpuherd
