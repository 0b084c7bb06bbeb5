#include "gpuherd/arbiter/server.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

#include "gpuherd/common/devices/selection.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/io/log.hpp"
#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/model/jobs/report.hpp"

namespace gpuherd {
namespace {

constexpr Seconds kTick{0.1};
constexpr Seconds kSamplePeriod{0.5};
constexpr Seconds kStorePeriod{1};
constexpr Seconds kMessageTime{1.0 / kMaxMessagesPerSecond};
constexpr Seconds kLongestBurst{0.2};
constexpr std::size_t kMostUnsentBytes = 2 * kMiB;
constexpr std::size_t kLongestReason = 200;

Time wall_clock() {
  return std::chrono::microseconds(microseconds_now());
}

User look_up_user(UserId uid, const ArbiterSettings& settings) {
  User user{name_of_user(uid), 1, uid == 0 || uid == geteuid()};
  for (const std::string& word : {std::to_string(uid), user.name}) {
    if (settings.weights.contains(word)) user.weight = settings.weights.at(word);
    user.is_admin = user.is_admin || std::ranges::count(settings.admins, word) > 0;
  }
  return user;
}

}  // namespace

ArbiterServer::ArbiterServer(const std::string& folder, const ArbiterSettings& settings,
                             std::vector<Device> devices, Environment environment, Fd listener)
    : devices_(std::move(devices)),
      environment_(std::move(environment)),
      records_(folder + "/arbiter.db", devices_),
      pipes_(folder + "/grants", loop_,
             [this](GrantId grant) {
               note_event();
               arbiter_.end_grant(grant);
             }),
      arbiter_(
          devices_, settings, [settings](UserId uid) { return look_up_user(uid, settings); },
          recall()),
      sampler_(loop_, devices_, environment_,
               [this](const Sample* sample) {
                 note_event();
                 arbiter_.end_sample(sample);
                 has_sample_ = true;
                 sample_at_ = EventLoop::now() +
                              (sample != nullptr ? kSamplePeriod : Sampler::kRestAfterFailure);
               }),
      listener_(std::move(listener)),
      has_sample_(!sampler_.is_useful()) {
  for (GrantId ended : std::exchange(ended_unseen_, {})) arbiter_.end_grant(ended);
}

Arbiter::Memory ArbiterServer::recall() {
  Arbiter::Memory memory = records_.read();
  for (const HeldGrant& grant : memory.grants) {
    if (grant.devices.empty() || !pipes_.inherit(grant.grant)) ended_unseen_.push_back(grant.grant);
  }
  pipes_.remove_the_rest();
  return memory;
}

void ArbiterServer::run() {
  loop_.on_termination([this] {
    note_event();
    records_.write_use(arbiter_);
    loop_.stop();
  });
  tick();
  accept_clients();
  loop_.run([this] { end_turn(); });
}

// The time between two arbiters is known only from the wall clock. After that, it is not believed.
void ArbiterServer::advance_clock() {
  const Time now = EventLoop::now();
  const Time wall = wall_clock();
  if (advanced_at_) arbiter_.set_clock(wall - (now - *advanced_at_));
  arbiter_.advance(wall);
  advanced_at_ = now;
}

void ArbiterServer::note_event() {
  advance_clock();
  is_decision_due_ = true;
}

// A few in each turn, so that a flood of them holds nobody up.
void ArbiterServer::accept_clients() {
  for (int count = 0; count < 16; ++count) {
    Fd socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket && (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED)) break;
    if (!socket) return accept_timer_.set(kTick, [this] { accept_clients(); });
    admit(std::move(socket));
  }
  listener_watch_.when_readable([this] { accept_clients(); });
}

void ArbiterServer::admit(Fd socket) {
  const std::optional<uid_t> uid = user_of_peer(socket.get());
  if (!uid) return;
  const auto is_theirs = [&](const auto& entry) { return entry.second.uid == *uid; };
  const bool has_room =
      std::cmp_less(std::ranges::count_if(connections_, is_theirs), kMaxConnectionsPerUser);
  const ClientId client = ++last_client_;
  Connection& connection = connections_[client];
  connection.uid = *uid;
  connection.link.emplace(loop_, std::move(socket),
                          each<ArbiterRequest>([this, client](ArbiterRequest& request, Channel&) {
                            on_request(client, request);
                          }),
                          [this, client](const std::string& fault) { drop(client, fault); });
  connection.link->channel().accept_at_most(kMaxArbiterMessageBytes);
  if (!has_room)
    return drop(client,
                fmt::format("a user may have {} connections at a time", kMaxConnectionsPerUser));
  spend(client, 10 * kMessageTime);
}

void ArbiterServer::spend(ClientId client, Seconds time) {
  Connection& connection = connections_.at(client);
  Time& until = busy_until_[connection.uid];
  const Time now = EventLoop::now();
  until = std::max(until, now) + time;
  if (until <= now + kLongestBurst) return;
  connection.is_held_back = true;
  connection.link->hold();
}

// A request that takes long counts as many, so no user has more than a quarter of the time.
void ArbiterServer::on_request(ClientId client, ArbiterRequest& request) {
  const Time start = EventLoop::now();
  advance_clock();
  if (connections_.at(client).link->channel().unsent_bytes() > kMostUnsentBytes)
    fail("it does not read its replies");
  std::visit([&](auto& held) { this->handle(client, held); }, request);
  spend(client, std::max(kMessageTime, 4 * (EventLoop::now() - start)));
}

void ArbiterServer::send(ClientId client, const ArbiterReply& reply,
                         std::span<const int> descriptors) {
  connections_.at(client).link->send(reply, descriptors);
}

void ArbiterServer::drop(ClientId client, const std::string& reason) {
  if (!connections_.contains(client)) return;
  if (!reason.empty()) {
    send(client, ArbiterRefusal{reason});
    connections_.at(client).link->flush();
  }
  take_back_offers(client);
  if (!connections_.extract(client).mapped().has_joined) return;
  note_event();
  arbiter_.leave(client);
}

void ArbiterServer::handle(ClientId client, const Join& request) {
  if (request.protocol != kArbiterProtocol)
    fail(
        "it is of another version than this dispatcher; upgrade the older one, and run `gpuherd "
        "stop`");
  Connection& connection = connections_.at(client);
  if (std::exchange(connection.has_joined, true)) fail("it has joined already");
  arbiter_.join(client, connection.uid);
  ArbiterWelcome welcome{.protocol = kArbiterProtocol};
  for (const Device& device : devices_) welcome.devices.push_back(device.identity());
  send(client, welcome);
  is_decision_due_ = true;
}

void ArbiterServer::handle(ClientId client, QueueState& request) {
  if (!connections_.at(client).has_joined) fail("it has not joined");
  arbiter_.update(client, std::move(request));
  askers_.insert(connections_.at(client).uid);
  is_decision_due_ = true;
}

void ArbiterServer::handle(ClientId client, const GetMachine& /*request*/) {
  MachineStatus status = arbiter_.status();
  for (DeviceIndex device = 0; device < devices_.size(); ++device)
    status.devices[device].identity = devices_[device].identity();
  send(client, status);
}

void ArbiterServer::handle(ClientId client, const GetUsage& request) {
  records_.write_use(arbiter_);
  UsageReport report{records_.usage_since(std::chrono::microseconds(request.since))};
  for (UsageRow& row : report.rows) row.user = arbiter_.shares().user(row.uid).name;
  send(client, report);
}

void ArbiterServer::handle(ClientId client, const PauseForAll& request) {
  const User& user = arbiter_.shares().user(connections_.at(client).uid);
  if (!user.is_admin)
    fail(
        "only root and the users in the arbiter's setting \"admins\" may do that, and {} is none "
        "of them",
        user.name);
  const std::string reason = shortened(request.reason, kLongestReason);
  for (const DeviceIndex device : find_devices(
           devices_, request.devices.empty() ? std::vector<std::string>{"all"} : request.devices)) {
    arbiter_.set_paused(device, request.paused ? std::optional(reason) : std::nullopt);
    log("{} has {} {}", user.name, request.paused ? "paused" : "resumed", devices_[device].id);
  }
  records_.write_pauses(arbiter_);
  is_decision_due_ = true;
  handle(client, GetMachine{});
}

void ArbiterServer::handle(ClientId client, const TakeGrants& request) {
  const std::set<GrantId> taken(request.grants.begin(), request.grants.end());
  std::erase_if(offers_, [&](const Offer& offer) {
    return offer.client == client && taken.contains(offer.grant);
  });
}

// Once its socket is shut, the client can take no more. What it took before is still to be read.
void ArbiterServer::take_back_offers(ClientId client) {
  if (std::ranges::count(offers_, client, &Offer::client) == 0) return;
  Channel& channel = connections_.at(client).link->channel();
  shutdown(channel.fd(), SHUT_RD);
  try {
    do {
      while (const std::optional<ArbiterRequest> request = channel.next<ArbiterRequest>()) {
        if (const auto* taking = std::get_if<TakeGrants>(&*request)) handle(client, *taking);
      }
    } while (channel.fill(Channel::Wait::no));
  } catch (const Error&) {
    // That is the end of the stream.
    is_decision_due_ = true;
  }
  note_event();
  for (const Offer& offer : offers_) {
    if (offer.client != client || !arbiter_.grants().contains(offer.grant)) continue;
    if (offer.is_return) {
      arbiter_.suspend_again(offer.grant);
    } else {
      arbiter_.end_grant(offer.grant);
    }
  }
  std::erase_if(offers_, [&](const Offer& offer) { return offer.client == client; });
}

void ArbiterServer::store_use() try {
  records_.write_use(arbiter_);
  is_disk_full_ = false;
} catch (const Error& error) {
  if (!std::exchange(is_disk_full_, true)) log("usage is kept in memory for now: {}", error.what());
}

void ArbiterServer::tick() {
  const Time now = EventLoop::now();
  while (!offers_.empty() && offers_.front().take_by <= now)
    drop(offers_.front().client, "it did not take a grant in time");
  for (auto& [id, connection] : connections_) {
    if (busy_until_[connection.uid] < now + kTick && std::exchange(connection.is_held_back, false))
      connection.link->resume();
  }
  if (sampler_.is_useful() && !sampler_.is_asking() && now >= sample_at_) {
    arbiter_.begin_sample();
    sampler_.ask();
  }
  if (now >= store_at_) {
    // Fair-share factors change with time, so someone may now have to give way.
    note_event();
    store_use();
    store_at_ = now + kStorePeriod;
  }
  tick_timer_.set(kTick, [this] { tick(); });
}

void ArbiterServer::end_turn() {
  if (!has_sample_ || !std::exchange(is_decision_due_, false)) return;
  const Time start = EventLoop::now();
  const std::vector<GrantId> made = arbiter_.decide();
  for (const UserId uid : askers_)
    busy_until_[uid] += 4 * (EventLoop::now() - start) / askers_.size();
  askers_.clear();

  for (const GrantId grant : made) {
    const HeldGrant& granted = arbiter_.grants().at(grant);
    // An earlier offer's time would cut this one's short.
    std::erase_if(offers_, [&](const Offer& offer) { return offer.grant == grant; });
    offers_.push_back(
        {grant, granted.client, pipes_.contains(grant), EventLoop::now() + kMaxTimeToTakeGrant});
  }
  // Stored first, so that the next arbiter knows of every grant that anyone has.
  const std::set<GrantId> changed = arbiter_.take_changed();
  records_.write_grants(arbiter_, changed);
  for (const GrantId grant : changed) {
    if (!arbiter_.grants().contains(grant)) pipes_.remove(grant);
  }
  for (const GrantId grant : made) {
    const HeldGrant& granted = arbiter_.grants().at(grant);
    const Fd outlet = pipes_.offer(grant);
    send(granted.client, static_cast<const Granted&>(granted), std::array{outlet.get()});
    connections_.at(granted.client).told.reset();
  }
  for (auto& [id, connection] : connections_) {
    // One that does not read is told the latest once it does.
    if (!connection.has_joined ||
        (connection.told && connection.link->channel().unsent_bytes() > kKiB))
      continue;
    if (ArbiterNews news = arbiter_.news_for(id); news != connection.told)
      send(id, *(connection.told = std::move(news)));
  }
}

}  // namespace gpuherd
