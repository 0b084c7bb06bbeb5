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
  // A `whole` array on the device.
  struct Table {
    std::unique_ptr<DeviceMemory> memory;
    std::vector<std::byte> start;  // as it was sent, if the kernel could write to it
  };

  struct Binding {
    std::shared_ptr<SharedObject> source;  // null for a scalar or a sequence
    std::shared_ptr<const Table> table;
    bool watched = false;  // an input whose parameter is not const
  };

  RunTile order;
  std::shared_ptr<const Kernel> kernel;
  std::vector<Binding> bindings;  // one per argument
  bool prefers_copies = false;

  // Whether the kernel should use the host's memory where it lies, instead of copies.
  [[nodiscard]] bool runs_in_place(HostAccess access) const;
  // At most `rows`, but whole blocks. Where one block is more than that, it is a block if the
  // kernel needs it whole.
  [[nodiscard]] std::uint64_t cut_down_to(std::uint64_t rows) const;

  // Some rows of an argument that lies in a buffer.
  [[nodiscard]] std::span<std::byte> buffer_rows(std::size_t argument, std::uint64_t first,
                                                 std::uint64_t count) const;
};

// The report for a tile that ended in this exception.
TileEnded failure_of(TileId tile, const std::exception_ptr& error);

}  // namespace gpuherd
