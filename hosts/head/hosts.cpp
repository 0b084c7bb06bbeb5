#include "gpuherd/hosts/head/hosts.hpp"

#include <unistd.h>

#include <filesystem>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/io/log.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/hosts/remote_program.hpp"

namespace gpuherd {
namespace {

using Kind = HostEntry::Kind;

bool has_gpu(const Node& node) {
  const NodeSpec& spec = node.spec();
  return spec.unseen_devices > 0 || !std::ranges::all_of(spec.devices, &Device::is_cpu);
}

}  // namespace

Hosts::Hosts(const StateFolder& folder, const Settings& settings, EventLoop& loop,
             EventSink& events, Scheduler& scheduler, Surroundings around)
    : folder_(folder),
      loop_(loop),
      scheduler_(scheduler),
      on_change_(std::move(around.on_change)),
      queue_(random_token()),
      hooks_{
          .greeting =
              [this](const Host& host) { return Greeting{queue_, runner_.guests_on(host.id())}; },
          .check_offer = [this](Host& host, HostOffer& offer) { check_offer(host, offer); },
          .on_up = [this](Host& host, bool has_forgotten) { on_up(host, has_forgotten); },
          .on_down = [this](Host& host) { answer_adders(host, host.status()); },
          .on_message = [this](Host& host,
                               FromAgent& message) { runner_.on_message(host, message); }},
      runner_(folder, settings, loop, events, scheduler,
              {.host = [this](NodeId node) -> Host& { return *hosts_.at(node); },
               .local_runner = std::move(around.local_runner),
               .request_of = std::move(around.request_of),
               .usual_time = std::move(around.usual_time),
               .on_lack = [this](Host& host, std::uint64_t needs,
                                 const std::string& reason) { note_lack(host, needs, reason); }}) {
  if (!file_exists(folder.hosts())) return;
  try {
    auto stored = decode<HostRecords>(read_file(folder.hosts(), kMaxMessageBytes));
    queue_ = stored.queue;
    for (HostRecord& record : stored.hosts) make(std::move(record));
  } catch (const DecodeError& error) {
    fail("{} is damaged ({}); remove it, and add the hosts again", folder.hosts(), error.what());
  }
  prefer_gpus();
}

void Hosts::connect() {
  for (const auto& [id, host] : hosts_) start(*host);
  if (!hosts_.empty()) tick();
}

Host& Hosts::make(HostRecord record) {
  const NodeId id = ++last_id_;
  Host& host =
      *(hosts_[id] = std::make_unique<Host>(loop_, scheduler_, id, std::move(record), hooks_));
  host.reach_by(
      {}, host.record().entry.kind == Kind::ssh ? "gpuherd is logging in" : "it waits for Slurm");
  return host;
}

void Hosts::start(Host& host) {
  const HostEntry& entry = host.record().entry;
  if (entry.kind == Kind::ssh) host.reach_by(ssh_to_agent(entry));
  if (entry.kind != Kind::slurm) return;
  SlurmPool::Hooks hooks{.add = [this](HostEntry allocation) -> Host& {
                           Host* known = find(allocation.name);
                           Host& added = known != nullptr ? *known : make({std::move(allocation)});
                           save();
                           return added;
                         },
                         .drop = [this](Host& allocation) { drop(allocation); },
                         .allocations = [this, name = entry.name] { return allocations_of(name); }};
  pools_.erase(host.id());
  pools_.try_emplace(host.id(), loop_, scheduler_, host,
                     SlurmCalls(entry, queue_, folder_.allocations()), std::move(hooks));
}

Host* Hosts::find(const std::string& name) const {
  const auto found = std::ranges::find_if(hosts_, [&](const auto& entry) {
    return entry.second->name() == name && !refused_.contains(entry.first);
  });
  return found != hosts_.end() ? found->second.get() : nullptr;
}

std::vector<Host*> Hosts::allocations_of(const std::string& pool) const {
  std::vector<Host*> found;
  for (const auto& [id, host] : hosts_) {
    if (host->record().entry.pool == pool) found.push_back(host.get());
  }
  return found;
}

void Hosts::add(HostEntry entry, std::function<void(const HostStatus&)> done) {
  check_host(entry);
  if (hosts_.size() >= kMaxHosts) fail("a queue has at most {} hosts", kMaxHosts);
  if (entry.kind == Kind::slurm)
    entry.environment = outside_allocation(std::move(entry.environment));
  Host* host = find(entry.name);
  if (host != nullptr && (host->record().entry.kind == Kind::slurm || entry.kind == Kind::slurm))
    fail("there is a host {0} already; `gpuherd hosts remove {0}` makes room for this one",
         entry.name);
  make_folder(folder_.incoming(), 0700);
  if (host == nullptr) {
    host = &make({std::move(entry)});
    unproven_.insert(host->id());
  } else {
    host->record() = {std::move(entry), host->record().offer};
    save();
  }
  adders_.emplace(host->id(), std::move(done));
  start(*host);
  if (host->record().entry.kind == Kind::slurm) {
    pools_.at(host->id()).check([this, host](const std::string& problem) {
      answer_adders(
          *host,
          {host->name(), problem.empty() ? HostStatus::State::up : HostStatus::State::unreachable,
           problem});
    });
  }
  tick();
}

void Hosts::answer_adders(Host& host, const HostStatus& status) {
  const bool is_new = unproven_.erase(host.id()) > 0;
  // Its own callbacks are still under way, so it is dropped at the next tick.
  if (is_new && status.state == HostStatus::State::unreachable) refused_.insert(host.id());
  if (status.state != HostStatus::State::unreachable) save();
  prefer_gpus();
  on_change_();
  while (const auto adder = adders_.extract(host.id())) adder.mapped()(status);
}

void Hosts::remove(const std::string& name, bool now) {
  Host* host = find(name);
  if (host == nullptr || host->record().entry.kind == Kind::allocation) {
    std::vector<std::string> names;
    for (const auto& [id, other] : hosts_) {
      if (other->record().entry.kind != Kind::allocation) names.push_back(other->name());
    }
    fail("there is no host \"{}\"{}", name, names.empty() ? "" : suggest(name, names));
  }
  std::vector<Host*> leaving = allocations_of(name);
  leaving.push_back(host);
  for (Host* one : leaving) {
    one->record().is_draining = true;
    one->record().is_leaving_now |= now;
  }
  save();
  tick();
}

void Hosts::drop(Host& host) {
  const NodeId id = host.id();
  while (const auto adder = adders_.extract(id))
    adder.mapped()({host.name(), HostStatus::State::unreachable, "it has been removed"});
  std::error_code ignored;
  std::filesystem::remove_all(path_under(folder_.incoming(), "from-" + digest(host.name())),
                              ignored);
  unproven_.erase(id);
  refused_.erase(id);
  pools_.erase(id);
  hosts_.erase(id);
  scheduler_.remove_node(id);
  save();
}

void Hosts::save() const try {
  HostRecords records{queue_};
  for (const auto& [id, host] : hosts_) {
    if (!unproven_.contains(id) && !refused_.contains(id)) records.hosts.push_back(host->record());
  }
  if (records.hosts.empty()) unlink(folder_.hosts().c_str());
  if (!records.hosts.empty()) replace_file(folder_.hosts(), encode(records), Flush::yes, 0600);
} catch (const Error& error) {
  log("cannot store the hosts: {}", error.what());
}

void Hosts::check_offer(Host& host, HostOffer& offer) const {
  if (host.record().entry.kind != Kind::ssh) return;
  const auto leave_out = [&](const Node& other, const std::string& name) {
    const std::size_t removed = std::erase_if(offer.devices, [&](const Device& device) {
      return std::ranges::count(other.spec().devices, device.identity(), &Device::identity) > 0;
    });
    if (removed > 0 && offer.devices.empty())
      fail("that is {}, whose devices this queue has already", name);
  };
  if (offer.machine == machine_name()) leave_out(scheduler_.node(kLocalNode), "this machine");
  for (const auto& [id, other] : hosts_) {
    const std::optional<HostOffer>& known = other->record().offer;
    if (id == host.id() || !known || other->record().entry.kind != Kind::ssh) continue;
    if (known->instance == offer.instance) fail("that is the same host as {}", other->name());
    if (known->machine == offer.machine)
      leave_out(other->node(), "the same machine as " + other->name());
  }
}

void Hosts::on_up(Host& host, bool has_forgotten) {
  runner_.on_up(host, has_forgotten);
  if (Host* pattern = find(host.record().entry.pool);
      pattern != nullptr && host.node().access().closed.empty())
    pattern->set_pattern(*host.record().offer);
  answer_adders(host, host.status());
}

void Hosts::note_lack(Host& host, std::uint64_t needs, const std::string& reason) {
  host.note_lack(needs, reason, std::chrono::minutes(1));
  // To find out again would cost an allocation.
  if (Host* pattern = find(host.record().entry.pool))
    pattern->note_lack(needs, reason, std::chrono::hours(1));
}

// A laptop's or a login node's CPU is not what a job that asks for a GPU wants.
void Hosts::prefer_gpus() {
  const bool has_any = std::ranges::any_of(scheduler_.nodes(),
                                           [](const auto& entry) { return has_gpu(entry.second); });
  for (const auto& [id, node] : scheduler_.nodes())
    scheduler_.node(id).access().last_resort =
        has_any && !has_gpu(node)
            ? "there is no GPU, so only jobs that name it in --hosts run there"
            : "";
}

void Hosts::tick() {
  constexpr Seconds kPeriod{0.25};
  for (auto& [id, pool] : pools_) {
    if (!unproven_.contains(id) && !refused_.contains(id)) pool.tick();
  }
  runner_.tick();
  for (auto next = hosts_.begin(); next != hosts_.end();) {
    Host& host = *(next++)->second;
    host.refresh();
    const bool is_over = host.record().is_draining && host.is_idle() &&
                         host.record().entry.kind != Kind::allocation &&
                         allocations_of(host.name()).empty() &&
                         !(pools_.contains(host.id()) && pools_.at(host.id()).is_calling());
    if (is_over || refused_.contains(host.id())) drop(host);
  }
  prefer_gpus();
  if (!hosts_.empty()) timer_.set(kPeriod, [this] { tick(); });
}

std::vector<HostStatus> Hosts::statuses() const {
  std::vector<HostStatus> all;
  for (const auto& [id, host] : hosts_) {
    if (refused_.contains(id)) continue;
    HostStatus& status = all.emplace_back(host->status());
    if (host->record().entry.kind != Kind::slurm) continue;
    const std::vector<Host*> allocations = allocations_of(host->name());
    if (status.state == HostStatus::State::pending &&
        std::ranges::any_of(allocations, &Host::is_up))
      status.state = HostStatus::State::up;
    status.devices.clear();
  }
  std::ranges::sort(all, {}, &HostStatus::name);
  return all;
}

void Hosts::describe(NodeId node, DeviceStatus& status) const {
  if (const auto host = hosts_.find(node); host != hosts_.end()) host->second->describe(status);
}

bool Hosts::is_idle() const {
  return std::ranges::none_of(hosts_, [](const auto& entry) {
    const HostEntry& host = entry.second->record().entry;
    return host.kind == Kind::allocation && host.slurm_node.empty();
  });
}

}  // namespace gpuherd
