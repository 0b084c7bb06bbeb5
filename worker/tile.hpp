#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "gpuherd/model/protocols/worker_protocol.hpp"
#include "gpuherd/worker/array_io.hpp"
#include "gpuherd/worker/backend.hpp"
#include "gpuherd/worker/shared_object.hpp"

namespace gpuherd {

// An order with everything that it names looked up, and kept alive until it is done.
struct Tile {
  struct Binding {
    ArrayHome source;
    ArrayHome destination;
    std::shared_ptr<const DeviceMemory> table;  // a `whole` array on the device
  };

  RunTile order;
  std::shared_ptr<const Kernel> kernel;
  std::shared_ptr<const KernelSource> source;  // null for a built-in kernel
  std::vector<bool> unprotected;               // see Signature::check
  std::vector<Binding> bindings;               // one per argument
  bool holds_all_inputs = false;               // see reach_probe.hpp

  [[nodiscard]] Interval rows() const { return {order.first, order.first + order.count}; }
  [[nodiscard]] bool is_watched(std::size_t argument) const {
    return !unprotected.empty() && unprotected[argument];
  }
  // With the scalars and tables in their places.
  [[nodiscard]] std::vector<KernelArgument> arguments() const;
  // The threads of a block may work together, so a launch begins at a multiple of this.
  [[nodiscard]] std::uint64_t block_rows() const;
  // Whether the kernel should use the host's memory where it lies, instead of copies.
  [[nodiscard]] bool runs_in_place(HostAccess access) const;
  // At most `rows`, but whole blocks. Where one block is more than that, it is a block if the
  // kernel needs it whole.
  [[nodiscard]] std::uint64_t cut_down_to(std::uint64_t rows) const;
};

using SharedObjects = std::unordered_map<ShareId, std::shared_ptr<SharedObject>>;

// One for each argument, without tables.
std::vector<Tile::Binding> bind_arrays(const KernelCall& call, const SharedObjects& objects,
                                       Backend& backend);

// With the call's scalars and local memory in their places.
std::vector<KernelArgument> arguments_without_arrays(const KernelCall& call);

// May be called from any thread.
using ReportTile = std::function<void(const TileEnded&)>;

// The report for a tile that ended in this exception.
TileEnded failure_of(TileId tile, const std::exception_ptr& error);

}  // namespace gpuherd
