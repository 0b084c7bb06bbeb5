#include "gpuherd/worker/tile.hpp"

#include "gpuherd/common/limits.hpp"

namespace gpuherd {

bool Tile::runs_in_place(HostAccess access) const {
  if (access != HostAccess::over_the_bus) return access == HostAccess::native;
  if (prefers_copies) return false;
  for (std::size_t i = 0; i < bindings.size(); ++i) {
    const auto* array = std::get_if<BoundArray>(&order.launch.arguments[i]);
    if (array == nullptr) continue;
    if (array->role == Role::whole) return false;
    if (array->storage == BoundArray::Storage::buffer && !bindings[i].source->is_registered())
      return false;
  }
  // The square root touches each byte once, which is all that a copy would do. A user's kernel may
  // cross the bus any number of times, so it does so only where two copies would double its
  // latency.
  constexpr std::uint64_t kSmall = 64 * kKiB;
  return order.launch.is_built_in() ||
         (!order.launch.uses_files() && order.launch.rows() * order.launch.row_bytes() <= kSmall);
}

std::uint64_t Tile::cut_down_to(std::uint64_t rows) const {
  const LaunchShape& shape = kernel->shape();
  if (rows >= shape.block_rows()) return rows - (rows % shape.block_rows());
  return shape.needs_whole_blocks() ? shape.block_rows() : rows;
}

std::span<std::byte> Tile::buffer_rows(std::size_t argument, std::uint64_t first,
                                       std::uint64_t count) const {
  const auto& array = std::get<BoundArray>(order.launch.arguments[argument]);
  return bindings[argument].source->bytes().subspan(array.offset + (first * array.row_bytes()),
                                                    count * array.row_bytes());
}

TileEnded failure_of(TileId tile, const std::exception_ptr& error) {
  constexpr std::size_t kLongestMessage = 16 * kKiB;
  const auto report = [&](TileOutcome outcome, const std::exception& cause) {
    return TileEnded{tile, outcome, {}, std::string(cause.what()).substr(0, kLongestMessage)};
  };
  try {
    std::rethrow_exception(error);
  } catch (const KernelFault& cause) {
    return report(TileOutcome::fault, cause);
  } catch (const DeviceUnusable& cause) {
    return report(TileOutcome::device_error, cause);
  } catch (const std::exception& cause) {
    return report(TileOutcome::job_error, cause);
  }
}

}  // namespace gpuherd
