#pragma once

#include <compare>
#include <cstdint>
#include <tuple>

#include "gpuherd/common/devices/device_index.hpp"
#include "gpuherd/common/id.hpp"

namespace gpuherd {

using JobId = Id<struct JobTag>;
// A job for as long as one dispatcher has it unfinished, whether it is stored or not.
using WorkId = Id<struct WorkTag>;
using TileId = Id<struct TileTag>;
// A worker reports on a lease as on a tile, so the two are numbered together.
using LeaseId = TileId;
// A file or buffer whose descriptor has been passed to another process.
using ShareId = Id<struct ShareTag>;
// A client's own number for one of its jobs on buffers.
using Ticket = Id<struct TicketTag>;
// The same for a form; see small_job.hpp.
using FormId = Id<struct FormTag>;

// The arbiter's leave to use some devices, or a part of their memory.
using GrantId = Id<struct GrantTag>;

// Both ends are included.
struct JobRange {
  JobId first;
  JobId last;

  [[nodiscard]] bool contains(JobId job) const { return first <= job && job <= last; }
  [[nodiscard]] std::uint64_t size() const { return last.value + 1 - first.value; }
  auto operator<=>(const JobRange&) const = default;
  static auto fields(auto& self) { return std::tie(self.first, self.last); }
};

}  // namespace gpuherd
