// What the dispatcher and a worker say to each other. On a second socket, the pulse, a worker
// echoes every byte for as long as it is not stuck.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <tuple>
#include <variant>

#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/wire/helper_descriptors.hpp"
#include "gpuherd/model/jobs/launch.hpp"
#include "gpuherd/model/protocols/client_protocol.hpp"

namespace gpuherd {

// The first order.
struct AssignDevice {
  Device device;
  std::string cache_folder;
  std::chrono::milliseconds hang_timeout{};

  static auto fields(auto& self) {
    return std::tie(self.device, self.cache_folder, self.hang_timeout);
  }
};

// Comes with a descriptor: a buffer's memfd, or the file at `path`.
struct AddShare {
  ShareId share;
  std::string path;

  static auto fields(auto& self) { return std::tie(self.share, self.path); }
};

struct RemoveShare {
  ShareId share;

  static auto fields(auto& self) { return std::tie(self.share); }
};

struct RemoveKernel {
  std::string kernel;

  static auto fields(auto& self) { return std::tie(self.kernel); }
};

// One of the workers that run a job of steps together.
struct TeamMember {
  std::uint64_t speed = 1;  // on paper, in any unit
  std::uint64_t room = 0;   // the device memory that is booked for it

  static auto fields(auto& self) { return std::tie(self.speed, self.room); }
};

// The memfd through which a team talks has this much for each member.
inline constexpr std::uint64_t kTeamSeatBytes = (8 * kMiB) + (64 * kKiB);

struct TeamPlace {
  std::vector<TeamMember> members;
  std::uint32_t member = 0;
  ShareId table;  // that memfd; a team of one has none

  bool may_copy_directly = true;

  static auto fields(auto& self) {
    return std::tie(self.members, self.member, self.table, self.may_copy_directly);
  }
};

// With no rows, it only gets the kernel ready.
struct RunTile {
  TileId tile;
  WorkId job;
  Api api = Api::cuda;
  std::uint64_t first = 0;
  std::uint64_t count = 0;
  Launch launch;
  TeamPlace team;                 // for steps
  std::optional<Totals> closing;  // for the tile that follows all others
  bool is_short = false;          // so that it may be run and reported together with others

  static auto fields(auto& self) {
    return std::tie(self.tile, self.job, self.api, self.first, self.count, self.launch, self.team,
                    self.closing, self.is_short);
  }
};

// The job's tiles end as soon as they can, and its `whole` arrays leave the device.
struct ForgetJob {
  WorkId job;

  static auto fields(auto& self) { return std::tie(self.job); }
};

// Comes with the memory of a Ring, and the worker's end of its bell. When the worker has left the
// ring for good, asked or not, it sends a TileEnded with this id.
struct BeginLease {
  LeaseId lease;
  bool may_spin = false;

  static auto fields(auto& self) { return std::tie(self.lease, self.may_spin); }
};

// These two are for the latest lease, which may have ended.
struct AddForm {
  FormId form;
  Api api = Api::cuda;
  Launch launch;

  static auto fields(auto& self) { return std::tie(self.form, self.api, self.launch); }
};

struct EndLease {};

using WorkerOrder = std::variant<AssignDevice, AddShare, RemoveShare, DefineKernel, RemoveKernel,
                                 RunTile, ForgetJob, BeginLease, AddForm, EndLease>;

enum class TileOutcome : std::uint8_t {
  done,
  dropped,
  job_error,     // the job's own fault; the worker is fine
  fault,         // some kernel has damaged the worker, which must be replaced
  device_error,  // the device cannot be used
  under_way,     // no end yet, only news of how far its steps have come
};

struct TileEnded {
  TileId tile;
  TileOutcome outcome = TileOutcome::done;
  std::chrono::nanoseconds busy{};
  std::string message;
  std::uint64_t block = 1;  // after getting a kernel ready: its tiles begin at multiples of this
  Totals totals;
  std::uint64_t rows_done = 0;          // of steps, since its last report
  std::optional<StepsSummary> summary;  // from one of their team
  std::vector<std::string> warnings;
  bool names_cause = false;  // of a fault, in its message

  static auto fields(auto& self) {
    return std::tie(self.tile, self.outcome, self.busy, self.message, self.block, self.totals,
                    self.rows_done, self.summary, self.warnings, self.names_cause);
  }
};

}  // namespace gpuherd
