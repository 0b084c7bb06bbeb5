#include "gpuherd/worker/tile.hpp"

#include "gpuherd/common/limits.hpp"

namespace gpuherd {

bool Tile::runs_in_place(HostAccess access) const {
  if (!order.launch.is_plain()) return false;
  if (access != HostAccess::over_the_bus) return access == HostAccess::native;
  for (std::size_t i = 0; i < bindings.size(); ++i) {
    const auto* array = std::get_if<BoundArray>(&order.launch.arguments[i]);
    if (array == nullptr) continue;
    if (array->role == Role::whole) return false;
    if (bindings[i].source.is_buffer() && !bindings[i].source.is_within_reach(access)) return false;
  }
  // The square root touches each byte once, which is all that a copy would do. A user's kernel may
  // cross the bus any number of times, so it does so only where two copies would double its
  // latency.
  return order.launch.is_built_in() ||
         (!order.launch.uses_files() && order.launch.bytes() <= kMaxSmallJobBytes);
}

std::uint64_t Tile::block_rows() const {
  const Geometry& geometry = order.launch.geometry;
  return geometry.has_grid() ? geometry.block.back() : kernel->shape().block_rows();
}

std::uint64_t Tile::cut_down_to(std::uint64_t rows) const {
  const Launch& launch = order.launch;
  if (!launch.geometry.is_split()) return order.count;
  if (rows >= block_rows()) return rows - (rows % block_rows());
  return kernel->shape().needs_whole_blocks() || !launch.is_plain() ? block_rows() : rows;
}

std::vector<KernelArgument> Tile::arguments() const {
  std::vector<KernelArgument> all = arguments_without_arrays(order.launch);
  for (std::size_t i = 0; i < bindings.size(); ++i) {
    if (bindings[i].table)
      all[i] = DeviceArray{bindings[i].table.get(), 0, bindings[i].source.array.bytes()};
  }
  return all;
}

std::vector<KernelArgument> arguments_without_arrays(const KernelCall& call) {
  std::vector<KernelArgument> arguments(call.arguments.size());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (const auto* scalar = std::get_if<Scalar>(&call.arguments[i])) arguments[i] = *scalar;
    if (const auto* local = std::get_if<LocalMemory>(&call.arguments[i])) arguments[i] = *local;
  }
  return arguments;
}

std::vector<Tile::Binding> bind_arrays(const KernelCall& call, const SharedObjects& objects,
                                       Backend& backend) {
  const auto home_of = [&](const BoundArray& array) {
    ArrayHome home{array, array.is_shared() ? objects.at(array.share) : nullptr};
    if (home.is_buffer()) home.object->prepare_buffer(backend);
    return home;
  };
  std::vector<Tile::Binding> bindings(call.arguments.size());
  call.for_each_array_at([&](std::size_t i, const BoundArray& array) {
    bindings[i].source = home_of(array);
    if (is_written(array.role)) bindings[i].destination = home_of(array.as_written());
  });
  return bindings;
}

TileEnded failure_of(TileId tile, const std::exception_ptr& error) {
  constexpr std::size_t kLongestMessage = 16 * kKiB;
  const auto report = [&](TileOutcome outcome, const std::exception& cause) {
    return TileEnded{tile, outcome, {}, std::string(cause.what()).substr(0, kLongestMessage)};
  };
  try {
    std::rethrow_exception(error);
  } catch (const StrayWrite& cause) {
    TileEnded ended = report(TileOutcome::fault, cause);
    ended.names_cause = true;
    return ended;
  } catch (const KernelFault& cause) {
    return report(TileOutcome::fault, cause);
  } catch (const DeviceUnusable& cause) {
    return report(TileOutcome::device_error, cause);
  } catch (const std::exception& cause) {
    return report(TileOutcome::job_error, cause);
  }
}

}  // namespace gpuherd
