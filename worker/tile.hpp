#pragma once

#include <exception>
#include <memory>
#include <span>
#include <vector>

#include "gpuherd/common/wire/worker_protocol.hpp"
#include "gpuherd/worker/backend.hpp"
#include "gpuherd/worker/shared_object.hpp"

namespace gpuherd {

// An order with everything that it names looked up, and kept alive until it is done.
struct Tile {
  struct Binding {
    std::shared_ptr<SharedObject> source;       // null for a scalar or a sequence
    std::shared_ptr<const DeviceMemory> table;  // for a `whole` array
  };

  RunTile order;
  std::shared_ptr<const Kernel> kernel;
  std::vector<Binding> bindings;  // one per argument
  bool prefers_copies = false;

  // Whether the kernel should use the host's memory where it lies, instead of copies.
  [[nodiscard]] bool runs_in_place(HostAccess access) const;
  // Some rows of an argument that lies in a buffer.
  [[nodiscard]] std::span<std::byte> buffer_rows(std::size_t argument, std::uint64_t first,
                                                 std::uint64_t count) const;
};

// The report for a tile that ended in this exception.
TileEnded failure_of(TileId tile, const std::exception_ptr& error);

}  // namespace gpuherd
