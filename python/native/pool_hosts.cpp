#include "gpuherd/python/native/pool_hosts.hpp"

#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/hosts/host_protocol.hpp"
#include "gpuherd/model/scheduling/matching.hpp"

namespace gpuherd::python {
namespace {

// As many processes as the devices have room for, or the cores if a process needs no device.
std::size_t size_for(const CommandWork& work, std::size_t devices, std::uint32_t cpus) {
  return work.gpus > 0 ? devices / work.gpus
                       : std::max<std::size_t>(1, cpus / std::max(work.host.cpus, 1U));
}

std::size_t size_on(const HostOffer& offer, const JobSpec& job) try {
  const auto& work = std::get<CommandWork>(job.work);
  return size_for(
      work,
      work.gpus == 0
          ? 0
          : allowed_devices(offer.devices, {.devices = job.devices, .model = job.model}).size(),
      offer.cpus);
} catch (const Error&) {
  return 0;
}

}  // namespace

PoolHosts::PoolHosts(JobOrder& order) {
  std::vector<std::string> names = std::exchange(order.command.hosts, {});
  const auto& work = std::get<CommandWork>(order.command.work);
  const bool is_all = std::erase(names, kAllHosts) > 0;
  const bool names_local = std::erase(names, kLocalHost) > 0;
  const bool is_local_only = !is_all && names.empty();
  bool has_gpus = false;
  const bool reads_hosts = !is_local_only && file_exists(order.folder.hosts());
  for (const HostRecord& host :
       reads_hosts ? decode<HostRecords>(read_file(order.folder.hosts(), kMaxMessageBytes)).hosts
                   : std::vector<HostRecord>()) {
    if (host.entry.kind != HostEntry::Kind::ssh || host.is_draining || !host.offer ||
        (std::erase(names, host.entry.name) == 0 && !is_all))
      continue;
    if (const std::size_t size = size_on(*host.offer, order.command); size > 0)
      hosts_.push_back({host.entry.name, host.entry, size});
    has_gpus |= !std::ranges::all_of(host.offer->devices, &Device::is_cpu);
  }
  std::ranges::sort(hosts_, {}, &Host::name);
  if (!names.empty())
    fail("a pool can use only hosts that `gpuherd hosts add` has reached by ssh, and {} is none",
         names[0]);
  if (!is_all && !names_local && !is_local_only) {
    if (hosts_.empty()) fail("none of those hosts has devices for this pool");
    return;
  }
  try {
    Queue queue(order.folder);
    const std::size_t size =
        size_for(work, queue.count_devices(order.command), allowed_cpu_count());
    const auto is_own_gpu = [](const DeviceStatus& status) {
      return status.host.empty() && !status.device.is_cpu();
    };
    if (names_local || !has_gpus || work.gpus == 0 ||
        std::ranges::any_of(queue.overview({}, 0).devices, is_own_gpu))
      hosts_.insert(hosts_.begin(), {std::string(kLocalHost), std::nullopt, size});
  } catch (const Refusal&) {
    if (hosts_.empty() && !reads_hosts) throw;
  }
  if (hosts_.empty()) fail("no host has devices for this pool");
}

std::size_t PoolHosts::size() const {
  std::size_t all = 0;
  for (const Host& host : hosts_) all += host.size;
  return all;
}

double PoolHosts::load_of(const Host& host, const std::list<PoolProcess>& processes) {
  const auto count = std::ranges::count_if(processes, [&](const PoolProcess& process) {
    return !process.is_dismissed && process.job().host() == host.name;
  });
  return static_cast<double>(count) / static_cast<double>(std::max<std::size_t>(host.size, 1));
}

std::optional<HostEntry> PoolHosts::choose(const std::list<PoolProcess>& processes) const {
  const Clock::time_point now = Clock::now();
  return std::ranges::min(hosts_, {},
                          [&](const Host& host) {
                            return std::pair(host.avoided_until > now, load_of(host, processes));
                          })
      .entry;
}

bool PoolHosts::has_room(const std::list<PoolProcess>& processes) const {
  return std::ranges::any_of(hosts_, [&](const Host& host) {
    return host.avoided_until <= Clock::now() && load_of(host, processes) < 1;
  });
}

bool PoolHosts::is_avoiding() const {
  return std::ranges::any_of(hosts_,
                             [](const Host& host) { return host.avoided_until > Clock::now(); });
}

bool PoolHosts::avoid(const std::string& name, Clock::duration time) {
  std::ranges::find(hosts_, name, &Host::name)->avoided_until = Clock::now() + time;
  return std::ranges::any_of(hosts_,
                             [](const Host& host) { return host.avoided_until <= Clock::now(); });
}

}  // namespace gpuherd::python
